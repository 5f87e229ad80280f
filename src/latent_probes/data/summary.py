"""Descriptions of a data set: the overview that every run prints, and the detail of `latent-probes photos`."""

from __future__ import annotations

from collections import Counter, defaultdict

from natsort import natsorted

from latent_probes.data.copies import CopyFinder
from latent_probes.data.dataset import PhotoDataset, PhotoRecord
from latent_probes.data.gallery import photo_gallery
from latent_probes.data.splits import queries_and_gallery
from latent_probes.errors import listed
from latent_probes.stimuli.images import Photo

_MAX_SHOWN = 10


def overview(dataset: PhotoDataset) -> str:
    """The numbers of photos, classes, groups and queries, and where the labels and groups came from."""
    records = dataset.records
    labels = natsorted({record.label for record in records} - {""})
    classes = f"in {len(labels):,} classes ({listed(map(repr, labels))})" if labels else "with no labels"
    groups = f"{len({record.group for record in records}):,} groups" if dataset.groups_from else "no groups"
    queries, gallery, _ = queries_and_gallery(dataset)
    if queries:
        search = f"{len(queries):,} queries and a gallery of {len(gallery):,}"
    else:
        search = f"{len({record.key for record in gallery}):,} queries, which are also the gallery"
    sentences = [f"Read {len({record.key for record in records}):,} photos {classes} and {groups}: {search}."]
    if labels:
        sentences.append(f"The labels are {dataset.labels_from}.")
    if dataset.groups_from:
        sentences.append(f"The groups are {dataset.groups_from}.")
    return " ".join(sentences)


def describe_dataset(dataset: PhotoDataset, *, size: int | None, seed: int) -> list[str]:
    """A run's notes, then the smallest classes, the copies and the files that were passed over.

    These lines name files, so they are for the terminal only and never for a report.
    """
    records = list({record.key: record for record in dataset.records}.values())
    if size is None:
        dataset.digests.scan(record.photo for record in records)
    gallery = photo_gallery(dataset, size=size, seed=seed)
    lines = [
        *gallery.notes,
        f"A run would use {len(gallery.queries):,} queries and a gallery of {len(gallery.photos):,}.",
    ]
    if dataset.labelled:
        sizes = Counter(record.label for record in records)
        smallest = sorted(sizes, key=lambda label: (sizes[label], label))[:5]
        lines.append(f"Smallest classes: {', '.join(f'{label!r} ({sizes[label]:,})' for label in smallest)}.")
    else:
        lines.append(
            "Without labels, a run needs --probe-changes or --probe-twins. To give labels, put each class in its own "
            "folder, or list the photos in a table with the columns path and label."
        )
    lines += _copy_lines(dataset, records)
    lines += _titled_list("Files passed over", [str(file) for file in dataset.passed_over])
    return lines


def _copy_lines(dataset: PhotoDataset, records: list[PhotoRecord]) -> list[str]:
    scanned = [record for record in records if dataset.digests.is_scanned(record.photo)]
    identities = CopyFinder.of(dataset).identities(record.photo for record in scanned)
    names_by_identity = defaultdict(list)
    for record in scanned:
        name = record.photo.path if isinstance(record.photo, Photo) else record.row
        names_by_identity[identities[record.photo]].append(name)
    title = "Copies" if len(scanned) == len(records) else f"Copies among the {len(scanned):,} photos sampled"
    return _titled_list(title, [listed(names) for names in names_by_identity.values() if len(names) > 1])


def _titled_list(title: str, items: list[str]) -> list[str]:
    if not items:
        return [f"{title}: none."]
    shown = items[:_MAX_SHOWN]
    if len(items) > _MAX_SHOWN:
        shown.append(f"and {len(items) - _MAX_SHOWN:,} more")
    return [f"{title}:", *(f"  {item}" for item in shown)]
