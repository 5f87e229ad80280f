"""Reading the user's photos, from folders, a table or memory, and saying what was read."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from natsort import natsorted

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.copies import named_versions
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.doubts import class_notes
from latent_probes.stimuli.entries import Album, Entry, Layout
from latent_probes.stimuli.folder_albums import folder_album
from latent_probes.stimuli.folder_notes import shard_notes
from latent_probes.stimuli.folders import rank
from latent_probes.stimuli.labels import without_unlabelled
from latent_probes.stimuli.photo_rows import Records
from latent_probes.stimuli.roles import photo_table
from latent_probes.stimuli.splits import search_sides
from latent_probes.stimuli.table_albums import table_album
from latent_probes.stimuli.tables import folded

__all__ = ["Album", "Entry", "Layout", "PhotoSource", "read_album", "shuffled"]

#: A folder or a table's file, or photos in memory in any form that `Records` takes.
PhotoSource: TypeAlias = str | os.PathLike[str] | Records | Mapping[Any, Any] | Iterable[Any]


_WHAT_TO_GIVE = "Give a folder with one subfolder for each class, a table of paths and labels, or Parquet files."


def shuffled(entries: Iterable[Entry], seed: int) -> list[Entry]:
    return sorted(entries, key=lambda entry: (rank(seed, entry.key), folded(entry.split)))


def read_album(
    source: PhotoSource, columns: Sequence[str] = (), layout: Layout | None = None, digests: Digests | None = None
) -> Album:
    """`columns` are those whose values are wanted, beside the label, the group and the split."""
    layout = layout or Layout()
    if layout.image_root and not layout.image_root.is_dir():
        raise DataError(f"{layout.image_root} is not a folder. Check --probe-image-root.")
    if layout.classes and "label" in layout.column:
        raise DataError("--probe-classes and --probe-column label both say what the classes are. Give one of the two.")
    if not isinstance(source, str | os.PathLike):
        album = table_album((source if isinstance(source, Records) else Records.of(source)).tables, columns, layout)
    elif (path := Path(source)).is_dir():
        album = folder_album(path, columns, layout)
    elif path.exists():
        album = table_album([photo_table(path, layout)], columns, layout)
        album = replace(album, notes=album.notes + shard_notes([path]))
    else:
        raise DataError(f"{path} does not exist. {_WHAT_TO_GIVE}")
    if not album.entries:
        raise DataError(" ".join([f"{album.name} holds no images.", _WHAT_TO_GIVE, *album.notes]))
    album = without_unlabelled(replace(album, rules=layout.rules, digests=digests or Digests()))
    if album.labelled and len({entry.label for entry in album.entries}) < 2:
        cause = f"{album.name} has 1 class, {album.entries[0].label!r}, and 2 are needed."
        raise DataError(" ".join([cause, "Give each its own folder or label.", *album.notes]))
    labels = {entry.key: entry.label for entry in album.entries}
    notes = [_summary(album), *class_notes([*labels.values()]), *album.notes]
    if versions := named_versions(album.entries) if layout.rules.copies == "near" else {}:
        notes.append(
            f"{len(versions):,} photo(s) are named like an edit or an augmented version of another, and count as it."
        )
    return replace(album, notes=notes, versions=versions)


def _summary(album: Album) -> str:
    labels = natsorted({entry.label for entry in album.entries} - {""})
    classes = f"in {len(labels):,} classes ({listed(map(repr, labels))})" if labels else "with no labels"
    groups = f"{len({entry.group for entry in album.entries}):,} groups" if album.groups_from else "no groups"
    queries, pool, _ = search_sides(album)
    search = f"{len(queries):,} queries and a gallery of {len(pool):,}"
    if not queries:
        search = f"{len({entry.key for entry in pool}):,} queries, which are also the gallery"
    sentences = [f"Read {len({entry.key for entry in album.entries}):,} photos {classes} and {groups}: {search}."]
    sentences += [f"The labels are {album.labels_from}."] if labels else []
    sentences += [f"The groups are {album.groups_from}."] if album.groups_from else []
    return " ".join(sentences)
