"""Writing the report folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from latent_probes.common.progress import print_to_stderr
from latent_probes.encoders.cache import Cache
from latent_probes.errors import ProbeError, listed, one_line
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
    UnrecordedFiles,
    record_of,
    report_names,
    unrecorded_files,
    with_record,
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


def check_folder(folder: Path, new: Collection[str] = (), kept: Collection[str] = ()) -> UnrecordedFiles:
    """Fail if the report could not be saved, or would replace a file that no report wrote. Call it before the run.

    `kept` names the files that this report will leave as they are.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        found = unrecorded_files(folder, new)
    except OSError as error:
        raise ProbeError(f"Cannot write the report to {folder} ({one_line(error)}). Choose another folder.") from error
    if foreign := [name for name in found.foreign if name not in kept]:
        raise ProbeError(
            f"{folder / foreign[0]} was not written by a report, or has been edited since, and would be overwritten. "
            "Move it, or choose another folder."
        )
    return found


def _back_up(folder: Path, names: Collection[str]) -> None:
    """The copies are hidden, and have another suffix, so that they are neither published nor taken for results."""
    backups = []
    for file in (folder / name for name in names):
        backups.append(free_name(file.with_name(f".{file.name}.bak")))
        write_atomically(backups[-1], file.read_bytes())
    if backups:
        kept = listed((backup.relative_to(folder) for backup in backups), 4)
        print_to_stderr([f"The earlier report in {folder} cannot be checked for edits, so it is kept as {kept}."])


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
    kept = [RESULTS] if keep_results else []
    found = check_folder(folder, new, kept)
    _back_up(folder, [name for name in found.unverified if name not in kept])

    if not keep_results:
        write_results(results, folder / RESULTS)
    for name in [*reversed(report_names(folder)), RECORD]:  # the records go last
        if name != RESULTS:
            (folder / name).unlink(missing_ok=True)
    summary, embedded = markdown.render(results, sections), draw_all(sections, store or Cache(None))
    embedded |= spreadsheet.table_files(sections)
    texts = {SUMMARY: summary, MATRIX: spreadsheet.render(results), BENCHMARK: benchmark.render(results)}
    files = {name: text.encode(errors="replace") for name, text in texts.items()} | embedded
    results_are_ours = not keep_results or RESULTS not in found.unverified + found.foreign
    recorded = files | ({RESULTS: (folder / RESULTS).read_bytes()} if results_are_ours else {})
    page = with_record(html.render(results, embedded, sections).encode(errors="replace"), recorded)
    # The page comes first, since it holds the record: if the process dies, the files after it are still known as ours.
    for name, content in {PAGE: page, **files, RECORD: record_of(recorded | {PAGE: page})}.items():
        write_atomically(folder / name, content)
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
