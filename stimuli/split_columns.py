"""Each row's split, from a column of names or from columns of true and false."""

from __future__ import annotations

from collections.abc import Iterable

from latent_probes.errors import DataError
from latent_probes.stimuli.roles import Roles
from latent_probes.stimuli.splits import BOTH_SIDES, NEITHER_SIDE, kind_of, other_side
from latent_probes.stimuli.tables import MISSING, Table, meaning

_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_SIDES = {(True, True): BOTH_SIDES, (True, False): "query", (False, True): "gallery", (False, False): NEITHER_SIDE}


def splits_of(table: Table, roles: Roles) -> list[str]:
    """`is_query` and `is_gallery` come before a split's name, unless they are empty throughout."""
    asks, is_searched = (_flags(table, heading) if heading else [] for heading in (roles.is_query, roles.is_gallery))
    if all(flag is None for flag in asks + is_searched):
        return _named(table, roles.split) if roles.split else [table.split] * len(table.rows)
    pairs = zip(asks or _the_rest(is_searched), is_searched or _the_rest(asks), strict=True)
    return [_SIDES[bool(query), bool(gallery)] for query, gallery in pairs]


def is_true_or_false(cells: Iterable[str]) -> bool:
    return all(meaning(cell) in _TRUTH for cell in set(cells))


def _named(table: Table, heading: str) -> list[str]:
    cells = table.column(heading, blanks=True)
    if (kind := kind_of(heading)) and is_true_or_false(cells):  # such as is_valid
        return [kind if flag else other_side(kind) for flag in _flags(table, heading)]
    names = table.names(heading)
    return [names.get(cell, cell) for cell in cells]


def _the_rest(flags: list[bool | None]) -> list[bool | None]:
    """The rows that are false. Where none is, the empty ones stand for false."""
    unmarked = False if False in flags else None
    return [flag is unmarked for flag in flags]


def _flags(table: Table, heading: str) -> list[bool | None]:
    cells = table.column(heading, blanks=True)
    flags = {cell: _TRUTH.get(meaning(cell)) for cell in dict.fromkeys(cells)}
    for cell, flag in flags.items():
        if flag is None and cell and cell not in MISSING:
            raise DataError(f"{table.where(cells.index(cell))} has {cell!r} under {heading}. Write true or false.")
    return [flags[cell] for cell in cells]
