"""Which files in a report folder a report wrote, and may therefore replace."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from pydantic import BaseModel

from latent_probes.errors import ProbeError
from latent_probes.reports import benchmark
from latent_probes.reports.benchmark import BENCHMARK
from latent_probes.reports.sections.study import CAPTIONS
from latent_probes.results.baseline import is_baseline
from latent_probes.results.io import read_file, starts_like_results, write_atomically
from latent_probes.results.publishing import published

RESULTS, PAGE, SUMMARY, MATRIX = "results.json", "index.html", "summary.md", "matrix.csv"
#: Holds the digest of each file as it was written.
RECORD = ".latent-probes.json"
#: These figures are checked for before any run, and pages up to release 0.3 hold them without naming their files.
#: A new figure need not be added.
_USUAL_FIGURES = [f"figures/{name}.png" for name in (*CAPTIONS, "sweep", "profiles", "depth")]
#: The paths that `Figure.file` and `Table.file` can have. No other is believed of a record or a page.
_SECTION_FILE = re.compile(r"figures/[a-z0-9_][a-z0-9._-]*\.png|[a-z0-9_][a-z0-9._-]*\.csv")
#: What every release has written at the start of its files.
_PAGE_TITLE = "<title>Bias report · latent-probes</title>".encode()
_SUMMARY_STARTS = (b"## latent-probes: ", b"## latent-probes bias matrix")
_MATRIX_START = b"kind,probe,encoder,verdict,score,low,high,"


class _Record(BaseModel):
    #: By the file's path in the folder.
    sha256: dict[str, str] = {}


def report_names(folder: Path, new: Collection[str] = ()) -> list[str]:
    """The paths that belong to a report: the usual ones, those of the report that is in the folder, and `new`."""
    in_page = [name.decode(errors="replace") for name in re.findall(rb'data-file="([^"]+)"', _our_page(folder))]
    earlier = [name for name in [*_recorded_digests(folder), *in_page] if _SECTION_FILE.fullmatch(name)]
    return list(dict.fromkeys([RESULTS, PAGE, SUMMARY, MATRIX, BENCHMARK, *_USUAL_FIGURES, *earlier, *new]))


def write_record(folder: Path, section_files: Iterable[str]) -> None:
    contents = _contents(folder, [RESULTS, PAGE, SUMMARY, MATRIX, BENCHMARK, *section_files])
    record = _Record(sha256={name: _digest(content) for name, content in contents.items()})
    write_atomically(folder / RECORD, json.dumps(record.model_dump(), indent=1) + "\n")


def foreign_files(folder: Path, new: Collection[str] = ()) -> list[str]:
    """The files that a report would replace or delete, though they do not hold what a report wrote."""
    contents, recorded = _contents(folder, report_names(folder, new)), _recorded_digests(folder)
    ours = {name for name, content in contents.items() if not content or recorded.get(name) == _digest(content)}
    record_is_current = RESULTS in ours and RESULTS in recorded
    if not record_is_current:
        ours |= _recognised_by_content(folder, contents)
    return [name for name in contents if name not in ours]


def _contents(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _recorded_digests(folder: Path) -> dict[str, str]:
    """Empty if the record is missing or damaged."""
    try:
        return _Record.model_validate_json((folder / RECORD).read_bytes()).sha256
    except (OSError, ValueError):
        return {}


def _our_page(folder: Path) -> bytes:
    """The folder's page if a report wrote it, or else nothing."""
    try:
        page = (folder / PAGE).read_bytes()
    except OSError:
        return b""
    return page if page.lstrip().startswith(b"<!doctype html>") and _PAGE_TITLE in page[:1000] else b""


def _holds_a_run(file: Path) -> bool:
    """Whether it is a run's results, even damaged ones, and not a baseline."""
    try:
        return not is_baseline(read_file(file))
    except ProbeError:
        return starts_like_results(file)


def _is_benchmark_of(results_file: Path, content: bytes) -> bool:
    try:
        return content == benchmark.render(published(read_file(results_file))).encode()
    except ProbeError:
        return False


def _recognised_by_content(folder: Path, contents: dict[str, bytes]) -> set[str]:
    """A report's files in a folder without its record: an earlier release's, or a CI artifact without hidden files.

    The page embeds each figure and table, which is how those are recognised.
    """
    page, has_results = _our_page(folder), _holds_a_run(folder / RESULTS)
    recognised = {
        RESULTS: has_results,
        PAGE: bool(page),
        SUMMARY: (has_results or bool(page)) and contents.get(SUMMARY, b"").startswith(_SUMMARY_STARTS),
        MATRIX: contents.get(MATRIX, b"").startswith(_MATRIX_START),
        BENCHMARK: BENCHMARK in contents and _is_benchmark_of(folder / RESULTS, contents[BENCHMARK]),
    }
    for name in contents.keys() - recognised.keys():
        recognised[name] = b";base64," + base64.b64encode(contents[name]) + b'"' in page
    return {name for name, is_ours in recognised.items() if is_ours}
