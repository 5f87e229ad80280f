"""Signs that the classes, groups or splits are not what the user meant. Each is a note, since it may be right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from latent_probes.common.photo_rules import NO_LABEL_WORDS
from latent_probes.errors import listed
from latent_probes.stimuli.folders import PARQUET
from latent_probes.stimuli.split_columns import is_true_or_false
from latent_probes.stimuli.splits import kind_of
from latent_probes.stimuli.tables import MISSING, Table, as_text, folded, meaning, one_spelling

#: These may stand for a missing value, but may as well be a name, and so are kept.
_DOUBTFUL = {"none", "unknown", "missing", "?", "-", "--", ".", "-1", *map(folded, MISSING)}


def value_notes(kind: str, cells: Iterable[str]) -> list[str]:
    """`kind` is what one value makes, such as a class or a group."""
    counts = Counter(one_spelling(list(cells)))
    notes = [
        f"{cell!r} is read as one {kind}, with {count:,} photo(s). If it marks a missing value, remove those photos."
        for cell, count in counts.items()
        if meaning(cell) in _DOUBTFUL and not (kind == "class" and meaning(cell) in NO_LABEL_WORDS)
    ]
    # A group's name may be a person's, and stays out of reports.
    if kind != "group" and (several := next((cell for cell in counts if _is_a_list(cell, counts)), None)):
        notes.append(
            f"{several[:60]!r} looks like a list, but is read as one {kind}. Two photos match only if all of it does."
        )
    if rounded := next((cell for cell in counts if re.fullmatch(r"\d([.,]\d{1,5})?E\+[1-9]\d", cell)), None):
        notes.append(
            f"{rounded!r} looks like a long number that a spreadsheet has rounded, which makes one {kind} of several. "
            "Export the column again as text."
        )
    return notes


def _is_a_list(cell: str, values: Counter[str]) -> bool:
    """In brackets, or made of other values, as `rust scab` is beside `rust` and `scab`."""
    parts = re.split(r"\s*[|;,]\s*|\s+", cell)
    return bool(re.fullmatch(r"\[.+[, ].+\]", cell)) or (len(parts) > 1 and all(part in values for part in parts))


def class_notes(labels: Sequence[str]) -> list[str]:
    notes, names = value_notes("class", labels), sorted(set(labels))
    like_splits = [name for name in names if kind_of(name)]
    if len(set(map(kind_of, like_splits))) > 1 and 2 * len(like_splits) >= len(names):
        notes.append(
            f"{listed(map(repr, like_splits))} are named like splits, but are read as classes. If they are splits, "
            "the score means nothing: give a table with the columns path, label and split."
        )
    return notes


def unused_split_notes(table: Table, unused: Iterable[str]) -> list[str]:
    """Columns that hold the names of splits, or that mark one split as true or false."""
    if not table.path or table.path.suffix.lower() in PARQUET:  # where an unused column may be most of the data
        return []
    notes = []
    for heading in unused:
        cells = set(map(as_text, table.read(heading))) - {""}
        names_splits = len(cells) < 10 and all(map(kind_of, cells)) and len(set(map(kind_of, cells))) > 1
        if names_splits or (kind_of(heading) and len(cells) > 1 and is_true_or_false(cells)):
            notes.append(
                f"The column {heading!r} looks like a split, but is not used, so all the photos search each other. "
                "To use it, name it with --probe-column split=HEADING."
            )
    return notes[:1]
