"""`read_dataset`: from a folder, a table or images in memory to a checked `PhotoDataset`."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from latent_probes.data.checks import class_notes
from latent_probes.data.columns import read_photo_table
from latent_probes.data.copies import originals_by_name
from latent_probes.data.dataset import DatasetOptions, Doubt, PhotoDataset
from latent_probes.data.digests import Digests
from latent_probes.data.folder_reader import dataset_from_folder
from latent_probes.data.in_memory import InMemoryPhotos
from latent_probes.data.summary import overview
from latent_probes.data.table_reader import dataset_from_tables
from latent_probes.data.tables import canonical, heading_key, placeholder_labels
from latent_probes.errors import DataError, listed

#: The path of a folder or a table, or photos in any form that `InMemoryPhotos.of` takes.
PhotoSource: TypeAlias = str | os.PathLike[str] | InMemoryPhotos | Mapping[Any, Any] | Iterable[Any]

_WHAT_TO_GIVE = "Give a folder with one subfolder for each class, a table of paths and labels, or Parquet files."


def read_dataset(
    source: PhotoSource,
    sliced_by: Sequence[str] = (),
    options: DatasetOptions | None = None,
    digests: Digests | None = None,
) -> PhotoDataset:
    """List the photos without opening them. `sliced_by` names attributes, or columns that have no blank cell."""
    options = options or DatasetOptions()
    if options.image_root and not options.image_root.is_dir():
        raise DataError(f"{options.image_root} is not a folder. Check --probe-image-root.")
    if options.classes and "label" in options.column:
        raise DataError("--probe-classes and --probe-column label both say what the classes are. Give one of the two.")
    if heading_key(options.column.get("split", "")) == "none":
        column = {role: heading for role, heading in options.column.items() if role != "split"}
        options = replace(options, column=column, pooled=True)

    dataset = _read(source, sliced_by, options)
    if not dataset.records:
        raise DataError(" ".join([f"{dataset.name} holds no images.", _WHAT_TO_GIVE, *dataset.notes]))
    dataset = _without_placeholder_labels(replace(dataset, digests=digests or Digests()))
    dataset = _with_attributes(dataset, sliced_by)
    if dataset.labelled and len({record.label for record in dataset.records}) < 2:
        cause = f"{dataset.name} has 1 class, {dataset.records[0].label!r}, and 2 are needed."
        raise DataError(" ".join([cause, "Give each its own folder or label.", *dataset.notes]))

    labels = {record.key: record.label for record in dataset.records}
    notes = [overview(dataset), *class_notes(list(labels.values()), options), *dataset.notes]
    doubts = [note for note in notes if isinstance(note, Doubt)]
    if doubts and options.rules.version > 2:  # an older baseline was recorded on this reading, and must still gate
        raise DataError(" ".join([f"{dataset.name} is ambiguous.", *doubts]))
    originals = originals_by_name(dataset.records) if options.rules.copies == "near" else {}
    if originals:
        notes.append(
            f"{len(originals):,} photo(s) are named like an edit or an augmented version of another, and count as it."
        )
    return replace(dataset, notes=list(map(str, notes)), originals_by_name=originals)


def _read(source: PhotoSource, sliced_by: Sequence[str], options: DatasetOptions) -> PhotoDataset:
    if not isinstance(source, str | os.PathLike):
        photos = source if isinstance(source, InMemoryPhotos) else InMemoryPhotos.of(source)
        return dataset_from_tables(photos.tables, sliced_by, options)
    path = Path(source)
    if path.is_dir():
        return dataset_from_folder(path, sliced_by, options)
    if not path.exists():
        raise DataError(f"{path} does not exist. {_WHAT_TO_GIVE}")
    return dataset_from_tables([read_photo_table(path, options)], sliced_by, options)


def _with_attributes(dataset: PhotoDataset, sliced_by: Sequence[str]) -> PhotoDataset:
    """Let each record give its value of the attributes in `sliced_by`. It opens no photo yet."""
    if len(dataset.sliced_by) == len(sliced_by):  # the tables have them all
        return dataset
    metadata = dataset.records[0].metadata.with_attributes(sliced_by, dataset.digests)
    records = [replace(record, metadata=metadata) for record in dataset.records]
    return replace(dataset, records=records, sliced_by=tuple(sliced_by))


def _without_placeholder_labels(dataset: PhotoDataset) -> PhotoDataset:
    """Leave out, with a note, the photos whose label is a word such as -1 or unknown."""
    placeholders = placeholder_labels((record.label for record in dataset.records), dataset.rules)
    if not placeholders:
        return dataset
    kept = [record for record in dataset.records if record.label not in placeholders]
    left_out = {record.key: record for record in dataset.records if record.label in placeholders}.values()
    words = [label for label, _ in Counter(record.label for record in left_out).most_common()]
    if not kept:
        raise DataError(f"In {dataset.name}, every label is missing ({listed(words)}). Give a split that has labels.")
    note = (
        f"{len(left_out):,} photo(s) whose label is missing ({listed(words)}) are left out: "
        f"{listed(record.row for record in left_out)}. "
        f"To keep one as a class, give --probe-keep-label={shlex.quote(canonical(words[0]))}."
    )
    return replace(dataset, records=kept, notes=[*dataset.notes, note])
