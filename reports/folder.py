"""Writing the report folder."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from latent_probes.encoders.cache import Cache
from latent_probes.errors import ProbeError, one_line
from latent_probes.reports import html, markdown, spreadsheet
from latent_probes.reports.figure_set import draw_all
from latent_probes.reports.written_files import FIGURES, FILES, RECORD, RESULTS, foreign_files, write_record
from latent_probes.results.model import Results
from latent_probes.results.outputs import InputFiles, free_name, require_not_input
from latent_probes.results.publishing import published
from latent_probes.results.storage import write_atomically, write_results


def report_files(folder: Path) -> list[Path]:
    """Every file that a report may write or delete."""
    return [folder / name for name in (*FILES, RECORD)]


def require_apart(folder: Path, inputs: InputFiles) -> None:
    """Fail if a report in the folder would replace an input."""
    other_folder = f"Choose another folder for the report, such as {free_name(Path('probe-report'))}"
    keep = f"To keep results as a baseline, run `latent-probes accept {folder / RESULTS} probe-baseline.json`."
    require_not_input(report_files(folder), inputs, f"{other_folder}. {keep}")


def check_folder(folder: Path, *, keep_results: bool = False) -> None:
    """Fail before the work is done if the report could not be saved, or would replace someone's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        foreign = [name for name in foreign_files(folder) if not (keep_results and name == RESULTS)]
    except OSError as error:
        raise ProbeError(f"Cannot write the report to {folder} ({one_line(error)}). Choose another folder.") from error
    if foreign:
        raise ProbeError(
            f"{folder / foreign[0]} was not written by a report, or has been edited since, and would be overwritten. "
            "Move it, or choose another folder."
        )


def write_report(
    results: Results, folder: Path, store: Cache | None = None, *, keep_results: bool = False, replaces: str = ""
) -> str:
    """Returns the summary. In the CI job's summary it takes the place of `replaces`, an earlier call's.

    `results.json` comes first, since all the rest can be made again from it.
    """
    require_apart(folder, results.local.inputs)
    check_folder(folder, keep_results=keep_results)
    results = published(results)
    if not keep_results:
        write_results(results, folder / RESULTS)
    for stale in [*FIGURES, "index.html"]:
        (folder / stale).unlink(missing_ok=True)
    (folder / RECORD).unlink(missing_ok=True)
    write_atomically(folder / "summary.md", summary := markdown.render(results))
    write_atomically(folder / "matrix.csv", spreadsheet.render(results))
    figures = draw_all(results, store or Cache(None))
    write_atomically(folder / "index.html", html.render(results, figures))  # it lists the figures until the record does
    for name, png in figures.items():
        write_atomically(folder / "figures" / f"{name}.png", png)
    write_record(folder)
    if job_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _add_to_job_summary(Path(job_summary), summary, replaces)
    return summary


def _add_to_job_summary(path: Path, summary: str, replaces: str) -> None:
    new, old = (f"\n{text}".encode(errors="replace") for text in (summary, replaces))
    try:
        if replaces and path.is_file() and old in (content := path.read_bytes()):
            before, _, after = content.rpartition(old)
            path.write_bytes(before + new + after)
        else:
            with path.open("ab") as file:
                file.write(new)
    except OSError as error:
        raise ProbeError(f"Cannot append to GITHUB_STEP_SUMMARY ({one_line(error)}). Fix or unset it.") from error
