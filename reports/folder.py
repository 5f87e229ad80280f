"""The report folder."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from latent_probes.encoders.cache import Cache
from latent_probes.errors import ProbeError, one_line
from latent_probes.reports import html, markdown, spreadsheet
from latent_probes.reports.figure_set import CAPTIONS, draw_all
from latent_probes.results.model import Results
from latent_probes.results.storage import write_atomically, write_results

#: Each file, and something near its start that shows it to be ours.
_FILES = {
    "results.json": b'"schema"',
    "index.html": b"latent-probes",
    "summary.md": b"latent-probes",
    "matrix.csv": b"kind,probe",
}


def check_folder(folder: Path) -> None:
    """Fail before the work is done if the report could not be saved, or would replace someone's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for name, mark in _FILES.items():
            if (file := folder / name).exists() and file.stat().st_size and mark not in file.read_bytes():
                raise ProbeError(f"{file} is not part of a report, and would be overwritten. Choose another folder.")
    except OSError as error:
        raise ProbeError(f"Cannot write the report to {folder} ({one_line(error)}). Choose another folder.") from error


def write_report(results: Results, folder: Path, store: Cache | None = None, *, keep_results: bool = False) -> None:
    """`results.json` comes first, since all the rest can be made again from it."""
    if not keep_results:
        write_results(results, folder / "results.json")
    for stale in ["index.html", *(f"figures/{name}.png" for name in CAPTIONS)]:
        (folder / stale).unlink(missing_ok=True)
    write_atomically(folder / "summary.md", summary := markdown.render(results))
    write_atomically(folder / "matrix.csv", spreadsheet.render(results))
    figures = draw_all(results, store or Cache(None))
    for name, png in figures.items():
        write_atomically(folder / "figures" / f"{name}.png", png)
    write_atomically(folder / "index.html", html.render(results, figures))
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(step_summary).open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"\n{summary}")
        except OSError as error:
            raise ProbeError(f"Cannot append to GITHUB_STEP_SUMMARY ({one_line(error)}). Fix or unset it.") from error
