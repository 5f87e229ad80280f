"""MkDocs hooks, which let one Markdown file read well both in the repository and on the site."""

import posixpath
import re
import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+")
#: mkdocstrings' instructions stand in comments, so that the repository does not show them.
API_COMMENT = re.compile(r"^<!--\n(:::.*?)\n-->$", re.MULTILINE | re.DOTALL)
INSTALLED = tempfile.TemporaryDirectory()


def outside_docs(page: File, link: str) -> Path | None:
    """A broken link is left as it is, for MkDocs to report."""
    target = (DOCS / page.src_uri).parent.joinpath(link).resolve()
    return target if target.exists() and target.is_relative_to(ROOT) and not target.is_relative_to(DOCS) else None


def listing_uri(target: Path) -> str:
    return f"repository/{target.relative_to(ROOT).as_posix().lstrip('.')}.md"


def listing(target: Path) -> str:
    files = sorted(filter(Path.is_file, target.iterdir())) if target.is_dir() else [target]
    parts = [
        f"# {file.relative_to(ROOT).as_posix()}\n\n````{file.suffix[1:]}\n{file.read_text(encoding='utf-8')}````"
        for file in files
    ]
    return "---\nsearch: {exclude: true}\n---\n" + "\n\n".join(parts)


def on_startup(**_: object) -> None:
    sys.path.insert(0, INSTALLED.name)  # where mkdocstrings looks first


def on_pre_build(**_: object) -> None:
    """Lay the source out as it is installed, so that mkdocstrings finds each name under its public path."""
    package = Path(INSTALLED.name) / "latent_probes"
    shutil.copytree(ROOT / "src/latent_probes", package, dirs_exist_ok=True)
    for folder in ("fixtures", "probes", "reports", "stimuli"):
        shutil.copytree(ROOT / folder, package / folder, dirs_exist_ok=True)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Give a page to each file or folder outside docs/ that the manual links to."""
    pages = files.documentation_pages()
    targets = {outside_docs(page, link) for page in pages for link in UPWARD_LINK.findall(page.content_string)}
    for target in sorted(filter(None, targets)):
        files.append(File.generated(config, listing_uri(target), content=listing(target)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def on_site(link: re.Match[str]) -> str:
        target = outside_docs(page.file, link[0])
        return (
            posixpath.relpath(listing_uri(target), posixpath.dirname(page.file.src_uri) or ".") if target else link[0]
        )

    return UPWARD_LINK.sub(on_site, API_COMMENT.sub(r"\1", markdown))
