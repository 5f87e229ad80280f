"""Reports, made from saved results alone.

Each file in `sections/` turns results into a `Section` (see `section.py`), `summary.py` gathers the opening, and
`terminal.py`, `markdown.py`, `html.py` and `spreadsheet.py` render them. `folder.py` writes the files.
"""
