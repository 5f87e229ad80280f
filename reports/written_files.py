"""Which files in a report folder a report wrote, and may therefore replace.

A report records the digest of each of its files, in a hidden file and again at the end of its page, since CI artifacts
drop hidden files. Only a file that still has its digest is ever overwritten.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from latent_probes.errors import ProbeError
from latent_probes.reports.benchmark import BENCHMARK
from latent_probes.reports.sections.study import CAPTIONS
from latent_probes.results.baseline import is_baseline
from latent_probes.results.io import read_file, starts_like_results

RESULTS, PAGE, SUMMARY, MATRIX = "results.json", "index.html", "summary.md", "matrix.csv"
RECORD = ".latent-probes.json"
#: These figures are checked for before any run, and releases up to 0.3 wrote them with no record.
#: A new figure need not be added.
_USUAL_FIGURES = [f"figures/{name}.png" for name in (*CAPTIONS, "sweep", "profiles", "depth")]
#: The paths that `Figure.file` and `Table.file` can have. No other is believed of a record.
_SECTION_FILE = re.compile(r"figures/[a-z0-9_][a-z0-9._-]*\.png|[a-z0-9_][a-z0-9._-]*\.csv")
#: What every release has written at the start of its files.
_STARTS = {
    PAGE: re.compile(r"\s*<!doctype html>.{0,1000}<title>Bias report · latent-probes</title>".encode(), re.DOTALL),
    SUMMARY: re.compile(rb"## latent-probes(: | bias matrix)"),
    MATRIX: re.compile(rb"kind,probe,encoder,verdict,score,low,high,"),
    BENCHMARK: re.compile(rb'\[(\]|\s+\{\s+"name": .*,\s+"unit": )'),
}
_COMMENT_START, _COMMENT_END = b"\n<!-- latent-probes ", b" -->\n"


class _Record(BaseModel):
    #: By the file's path in the folder.
    sha256: dict[str, str] = {}


@dataclass(frozen=True)
class UnrecordedFiles:
    """The files that a report would replace or delete, and that no record shows to be unedited."""

    #: Those that look like a report's, with no record to check them by. They may have been edited, or not.
    unverified: list[str]
    #: Those that are someone else's, or are known to have been edited.
    foreign: list[str]


def report_names(folder: Path, new: Collection[str] = ()) -> list[str]:
    """The paths that belong to a report: the usual ones, those of the report that is in the folder, and `new`."""
    earlier = [name for record in _records(folder) for name in record if _SECTION_FILE.fullmatch(name)]
    return list(dict.fromkeys([RESULTS, PAGE, SUMMARY, MATRIX, BENCHMARK, *_USUAL_FIGURES, *earlier, *new]))


def record_of(files: Mapping[str, bytes]) -> bytes:
    return json.dumps({"sha256": {name: _digest(content) for name, content in files.items()}}).encode()


def with_record(page: bytes, other_files: Mapping[str, bytes]) -> bytes:
    """The page, followed by a comment that holds the record of it and of the other files."""
    return page + _COMMENT_START + record_of({**other_files, PAGE: page}) + _COMMENT_END


def unrecorded_files(folder: Path, new: Collection[str] = ()) -> UnrecordedFiles:
    contents = {name: (folder / name).read_bytes() for name in report_names(folder, new) if (folder / name).exists()}
    recorded = {entry for record in _records(folder) for entry in record.items()}
    unknown = [name for name, content in contents.items() if content and (name, _digest(content)) not in recorded]
    if contents.get(RESULTS) and RESULTS not in unknown:  # the record is this report's, so the rest were changed
        return UnrecordedFiles([], unknown)

    def looks_ours(name: str) -> bool:
        if name == RESULTS:
            return _holds_a_run(folder / RESULTS)
        return name in _STARTS and bool(_STARTS[name].match(contents[name]))

    # A page embeds each of its figures, which shows that one is unedited.
    page = contents[PAGE] if PAGE in contents and looks_ours(PAGE) else b""
    unknown = [name for name in unknown if b';base64,%s"' % base64.b64encode(contents[name]) not in page]
    unverified = list(filter(looks_ours, unknown))
    return UnrecordedFiles(unverified, [name for name in unknown if name not in unverified])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _records(folder: Path) -> list[dict[str, str]]:
    """The digests in the hidden file and in the page. Either is empty if it is missing or damaged."""
    page = _read(folder / PAGE)
    body, _, comment = page.rpartition(_COMMENT_START)
    record, _, appended = comment.partition(_COMMENT_END)
    in_page = _parse(record)
    if in_page.pop(PAGE, None) == _digest(body) and not appended:
        in_page[PAGE] = _digest(page)
    return [_parse(_read(folder / RECORD)), in_page]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _parse(record: bytes) -> dict[str, str]:
    try:
        return _Record.model_validate_json(record).sha256
    except ValueError:
        return {}


def _holds_a_run(file: Path) -> bool:
    """Whether it is a run's results, even damaged ones, and not a baseline."""
    try:
        return not is_baseline(read_file(file))
    except ProbeError:
        return starts_like_results(file)
