site_name: latent-probes
site_description: A pytest plugin and probe suite for the biases of vision encoders
strict: true
# Links end in .html, so that the built site also opens from disk. Only its search needs a server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /repository/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra_css: [site/style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [docs/site/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/attribute_comments.py]
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            line_length: 80
            merge_init_into_class: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Choose an encoder: guides/choose.md
      - Gate a checkpoint: guides/gate.md
      - Check an export: guides/export.md
      - Search your photos: guides/search.md
      - Find hidden biases: guides/scan.md
      - Watch training: guides/training.md
      - Fix a bias: guides/fix.md
      - Write a probe: guides/probe.md
  - Glossary: glossary.md
  - Reference:
      - The probes: reference/probes.md
      - Method: reference/method.md
      - The study: reference/study.md
      - Drawings and photographs: reference/twins.md
      - Patch features: reference/patches.md
      - Recorded encoders: reference/recorded.md
      - Models: reference/models.md
      - Exports and servers: reference/exports.md
      - Tokenizers: reference/tokenizers.md
      - The gate: reference/gate.md
      - Your photos and pairs: reference/own-data.md
      - Photo search: reference/search.md
      - The scan: reference/scan.md
      - Breaking points: reference/curves.md
      - Fixes: reference/fix.md
      - Training: reference/training.md
      - Your own probes: reference/own-probes.md
      - Reports: reference/reports.md
      - History and CI: reference/history.md
      - Commands and options: reference/options.md
      - Python API: reference/python.md
      - The results format: reference/results.md
      - Scale and faults: reference/scale.md
      - Performance: reference/performance.md
  - Development: development.md
