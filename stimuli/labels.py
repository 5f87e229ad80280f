"""Leaving out the photos whose label says that they have none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from latent_probes.common.photo_rules import NO_LABEL_WORDS
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.entries import Album
from latent_probes.stimuli.tables import MISSING, meaning


def no_labels(labels: Iterable[str], kept: Collection[str]) -> set[str]:
    """Those that mean no label, other than the `kept` words. Where the only other label is 1, -1 is its opposite."""
    meanings = {label: meaning(label) for label in set(labels) - MISSING}
    words = set(NO_LABEL_WORDS) - set(kept)
    if set(meanings.values()) - (words - {"-1"}) in ({"-1", "1"}, {"-1", "+1"}, {"-1", "+1.0"}):
        words.discard("-1")
    return {label for label, word in meanings.items() if word in words}


def without_unlabelled(album: Album) -> Album:
    if not (none := no_labels((entry.label for entry in album.entries), album.rules.kept_labels)):
        return album
    lacking = {entry.key: entry for entry in album.entries if entry.label in none}.values()
    words = [label for label, _ in Counter(entry.label for entry in lacking).most_common()]
    remedy = f"To keep one as a class, give --probe-keep-label={meaning(words[0])}."
    if not (entries := [entry for entry in album.entries if entry.label not in none]):
        raise DataError(f"In {album.name}, every label is missing ({listed(words)}). Give a split that has labels.")
    note = (
        f"{len(lacking):,} photo(s) whose label is missing ({listed(words)}) are left out: "
        f"{listed(entry.row for entry in lacking)}. {remedy}"
    )
    return replace(album, entries=entries, notes=[*album.notes, note])
