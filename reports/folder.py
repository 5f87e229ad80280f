"""Writing the report folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from latent_probes.encoders.cache import Cache
from latent_probes.errors import ProbeError, one_line
from latent_probes.reports import benchmark, html, markdown, spreadsheet
from latent_probes.reports.benchmark import BENCHMARK
from latent_probes.reports.figures import draw_all
from latent_probes.reports.sections import all_sections
from latent_probes.reports.written_files import (
    MATRIX,
    PAGE,
    RECORD,
    RESULTS,
    SUMMARY,
    foreign_files,
    report_names,
    write_record,
)
from latent_probes.results.io import write_atomically, write_results
from latent_probes.results.outputs import InputFiles, free_name, require_not_input
from latent_probes.results.publishing import published
from latent_probes.results.results import Results


def report_files(folder: Path, new: Collection[str] = ()) -> list[Path]:
    """The files that a report in this folder may write or delete.

    `new` names the figures and tables that it is about to write. Those are known only after the run.
    """
    return [folder / name for name in (*report_names(folder, new), RECORD)]


def require_apart(folder: Path, inputs: InputFiles, new: Collection[str] = ()) -> None:
    """Fail if a report in the folder would replace an input."""
    other_folder = f"Choose another folder for the report, such as {free_name(Path('probe-report'))}"
    keep = f"To keep results as a baseline, run `latent-probes accept {folder / RESULTS} probe-baseline.json`."
    require_not_input(report_files(folder, new), inputs, f"{other_folder}. {keep}")


def check_folder(folder: Path, new: Collection[str] = (), *, keep_results: bool = False) -> None:
    """Fail if the report could not be saved, or would replace a file that no report wrote. Call it before the run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        foreign = [name for name in foreign_files(folder, new) if not (keep_results and name == RESULTS)]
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
    """Write every file of the report, and return its Markdown.

    The Markdown is also added to GitHub's job summary, in place of `replaces`, which an earlier call returned.
    `results.json` is written first, since all the rest can be made again from it.
    """
    inputs = results.local.inputs
    results = published(results)
    sections = all_sections(results)
    new = [name for section in sections for name in section.files]
    require_apart(folder, inputs, new)
    check_folder(folder, new, keep_results=keep_results)

    if not keep_results:
        write_results(results, folder / RESULTS)
    stale = [name for name in report_names(folder) if name not in (RESULTS, SUMMARY, MATRIX, PAGE)]
    for name in [*stale, PAGE, RECORD]:
        (folder / name).unlink(missing_ok=True)
    summary = markdown.render(results, sections)
    write_atomically(folder / SUMMARY, summary)
    write_atomically(folder / MATRIX, spreadsheet.render(results))
    write_atomically(folder / BENCHMARK, benchmark.render(results))
    files = draw_all(sections, store or Cache(None)) | spreadsheet.table_files(sections)
    # The page comes before its files: if the process dies before the record is written, it shows that they are ours.
    write_atomically(folder / PAGE, html.render(results, files, sections))
    for name, content in files.items():
        write_atomically(folder / name, content)
    write_record(folder, files)
    if job_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _add_to_job_summary(Path(job_summary), summary, replaces)
    return summary


def _add_to_job_summary(path: Path, summary: str, replaces: str) -> None:
    new, old = (f"\n{text}".encode(errors="replace") for text in (summary, replaces))
    try:
        content = path.read_bytes() if replaces and path.is_file() else b""
        if old in content:
            before, _, after = content.rpartition(old)
            path.write_bytes(before + new + after)
        else:
            with path.open("ab") as file:
                file.write(new)
    except OSError as error:
        raise ProbeError(f"Cannot append to GITHUB_STEP_SUMMARY ({one_line(error)}). Fix or unset it.") from error
