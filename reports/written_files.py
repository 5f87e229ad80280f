"""Which files in a report folder a report wrote, and may therefore replace."""

from __future__ import annotations

import base64
import hashlib
import json
from pathlib import Path

from pydantic import BaseModel

from latent_probes.errors import ProbeError
from latent_probes.reports.figure_set import CAPTIONS
from latent_probes.results.baseline import is_baseline
from latent_probes.results.storage import read_file, starts_like_results, write_atomically

RECORD, RESULTS = ".latent-probes.json", "results.json"
FIGURES = [f"figures/{name}.png" for name in CAPTIONS]
FILES = [RESULTS, "index.html", "summary.md", "matrix.csv", *FIGURES]
#: What every release has written at the start of its files.
_PAGE_TITLE = "<title>Bias report · latent-probes</title>".encode()
_SUMMARY_STARTS = (b"## latent-probes: ", b"## latent-probes bias matrix")
_CSV_START = b"kind,probe,encoder,verdict,score,low,high,"


class _Record(BaseModel):
    #: By the file's name.
    sha256: dict[str, str] = {}


def _contents(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_record(folder: Path) -> None:
    record = _Record(sha256={name: _digest(content) for name, content in _contents(folder).items()})
    write_atomically(folder / RECORD, json.dumps(record.model_dump(), indent=1) + "\n")


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return _Record.model_validate_json((folder / RECORD).read_bytes()).sha256
    except (FileNotFoundError, ValueError):
        return {}


def _holds_a_run(file: Path) -> bool:
    try:
        return not is_baseline(read_file(file))
    except ProbeError:
        return starts_like_results(file)


def _known_by_content(folder: Path, contents: dict[str, bytes]) -> set[str]:
    """For a folder without its record: one of an earlier release, or a CI artifact that has lost its hidden files."""
    page, has_results = contents.get("index.html", b""), _holds_a_run(folder / RESULTS)
    has_page = page.lstrip().startswith(b"<!doctype html>") and _PAGE_TITLE in page[:1000]
    known = {
        RESULTS: has_results,
        "index.html": has_page,
        "summary.md": (has_results or has_page) and contents.get("summary.md", b"").startswith(_SUMMARY_STARTS),
        "matrix.csv": contents.get("matrix.csv", b"").startswith(_CSV_START),
    }
    known |= {name: has_page and base64.b64encode(contents[name]) in page for name in FIGURES if name in contents}
    return {name for name, is_ours in known.items() if is_ours}


def foreign_files(folder: Path) -> list[str]:
    """The files that have the name of one of a report's, and hold something else than a report wrote."""
    contents, recorded = _contents(folder), _recorded(folder)
    ours = {name for name, content in contents.items() if not content or recorded.get(name) == _digest(content)}
    if not (RESULTS in ours and RESULTS in recorded):  # there is no record, or it is that of an earlier report
        ours |= _known_by_content(folder, contents)
    return [name for name in contents if name not in ours]
