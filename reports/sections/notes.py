"""The notes under the matrix: what was not run, and what to know about a cell or an encoder."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from latent_probes.errors import listed
from latent_probes.reports.section import Details, Items, Output, Section
from latent_probes.reports.sections.changes import margin_lines
from latent_probes.reports.sections.twins import caution_note
from latent_probes.results.results import Results

#: The notes that only say what was read. Any other note on the photos may be a doubt, and is always shown.
_ROUTINE = re.compile(r"Read |Passed over: |Each photo's file is found|The files of |The folders .* not as classes\.$")


def section(results: Results) -> Section:
    """What may make a figure mislead is shown everywhere, and the rest on the page and with -v."""
    notes = _not_run(results)
    if any(info.stand_in for info in results.encoders.values()):
        notes.append("var is the study's stand-in, k-means on pixel patches. It is not a trained VAR.")
    notes += doubts(results.data_notes) + _unlabelled(results) + results.run.notes + _of_cells_and_encoders(results)
    routine = [note for note in results.data_notes if _ROUTINE.match(note)]
    details = routine + caution_note(results) + margin_lines(results) + _counterexamples(results)
    blocks = [
        Items([note for note in routine if note.startswith("Read ")], shown_in=Output.MARKDOWN),
        Items(notes, quiet=True),
        Details([Items(details)], title="More notes", shown_in=Output.DETAIL),
    ]
    return Section("notes", "", 100, blocks)


def doubts(data_notes: Iterable[str]) -> list[str]:
    return [note for note in data_notes if not _ROUTINE.match(note)]


def _unlabelled(results: Results) -> list[str]:
    """A warning that finding a photo's own original may need no model at all."""
    unlabelled = [result for result in results.results if result.gallery and not result.gallery.labelled]
    if not unlabelled:
        return []
    pixels = {r.probe: f"{r.controls['pixels']:.2f} on {r.probe}" for r in unlabelled if "pixels" in r.controls}
    scores = f": raw pixels score {listed(pixels.values(), 3)}" if pixels else ""
    return [f"Without labels, a changed query's target is its own original, which is the easier task{scores}."]


def _not_run(results: Results) -> list[str]:
    """What is missing from the matrix: one line for each cause, unless the verdict's reasons give that cause."""
    unavailable = {name: info.reason or "" for name, info in results.encoders.items() if info.status == "unavailable"}
    cells = [(gap.probe, gap.encoder, gap.reason) for gap in results.gaps if gap.status == "not-run"]
    for claim in results.claims + results.extensions:
        if claim.status == "not-run" and not claim.error:
            cells.append((claim.claim, claim.encoder, claim.reason or ""))

    by_cause = defaultdict(list)
    for name, cause in unavailable.items():
        by_cause[cause].append(results.label(name))
    for row, name, cause in cells:
        if cause != unavailable.get(name):
            by_cause[cause].append(f"{row} of {results.label(name)}")
    gate_reasons = results.gate.reasons if results.gate else []
    return [
        f"Not run: {listed(dict.fromkeys(names), 4)}. {cause}"
        for cause, names in by_cause.items()
        if not any(cause.rstrip(".") in reason for reason in gate_reasons)
    ]


def _of_cells_and_encoders(results: Results) -> list[str]:
    """Each note once, after the names of all that it is about."""
    subjects = defaultdict(list)
    for result in results.results:
        for note in result.notes:
            whole_row = all(note in other.notes for other in results.results if other.probe == result.probe)
            subjects[note].append(result.probe if whole_row else f"{result.probe} of {results.label(result.encoder)}")
    for name, info in results.encoders.items():
        for note in info.notes:
            if info.parent not in subjects[note]:
                subjects[note].append(results.label(name))
    return [f"{listed(dict.fromkeys(names), 3)}: {note}" for note, names in subjects.items()]


def _counterexamples(results: Results) -> list[str]:
    count = sum(search.counterexample is not None for search in results.searches)
    if not count:
        return []
    return [f"{count} of {len(results.searches)} searches found a counterexample; the page has each under Evidence."]
