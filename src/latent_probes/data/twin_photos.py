"""Choosing the user's photos from which trials are made: for twins, a drawn probe's version on photos, and crops."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import ClassVar, TypeAlias
from weakref import ref

import numpy as np
from PIL import Image, ImageOps

from latent_probes.data.copies import CopyFinder, Identify
from latent_probes.data.dataset import PhotoDataset, PhotoRecord
from latent_probes.data.digests import AnyPhoto, Digests
from latent_probes.data.manifest import Manifest, locate_records, photo_id, records_by_id
from latent_probes.errors import DataError
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import SIDE
from latent_probes.stimuli.trials import Grid, Stimulus, Trial


@dataclass(frozen=True)
class SquareCrop:
    """A photo's centre square at the size of a drawing, so that models crop photos of every shape alike."""

    record: PhotoRecord
    photo_id: str
    digests: Digests = field(compare=False, repr=False)
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.record.photo.name

    def draw(self) -> Image.Image:
        return Image.fromarray(_centre_square(self.record.photo, ref(self.digests)))


@lru_cache(maxsize=256)  # every image of every twin needs it
def _centre_square(photo: AnyPhoto, weak_digests: ref[Digests]) -> Array:
    """The reference is weak, so that this cache does not keep a finished run's decoded photos alive."""
    digests = weak_digests()
    assert digests is not None

    def crop() -> Array:
        return np.asarray(ImageOps.fit(digests.image(photo), (SIDE, SIDE), Image.Resampling.BICUBIC))

    return digests.cached(f"middle square {digests.of(photo)}", crop)


PhotoPair: TypeAlias = tuple[SquareCrop, SquareCrop]


@dataclass(frozen=True)
class TwinImage:
    """A scene made from photos, with the trial's source photos. It is private even if the scene is not."""

    scene: Stimulus
    sources: tuple[SquareCrop, ...]
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.scene.name

    def draw(self) -> Image.Image:
        return self.scene.draw()


def as_twin_trial(sources: tuple[SquareCrop, ...], trial: Trial) -> Trial:
    """The trial with each of its scenes wrapped in a `TwinImage`."""
    if isinstance(trial, Grid):
        return Grid([TwinImage(scene, sources) for scene in row] for row in trial.rows)
    return replace(trial, stimuli=tuple(TwinImage(scene, sources) for scene in trial.stimuli))


def twin_pairs(dataset: PhotoDataset, *, count: int, seed: int) -> list[PhotoPair]:
    """Up to `count` pairs, each of two classes if there are labels. No photo, copy or group is used twice."""
    records, digests = _interleaved(dataset.records, seed), dataset.digests
    pairs = CopyFinder.of(dataset).run_sampler(
        lambda identify: list(islice(_pair_up(records, identify), count)), (record.photo for record in records)
    )
    if not pairs:
        raise DataError(
            f"A twin needs two different photos, of different groups and, with labels, different classes. "
            f"{dataset.name} has no such pair. Add photos, or leave --probe-twins out."
        )
    return [(_crop(first, digests), _crop(second, digests)) for first, second in pairs]


def restore_photos(
    dataset: PhotoDataset, manifest: Manifest, seed: int
) -> tuple[list[tuple[SquareCrop, ...]], set[str]]:
    """The photos of each of an earlier run's trials, or none if one is lost, and the ids of the lost photos.

    Of two photos that are now in one group, the second counts as lost.
    """
    digests = dataset.digests
    found = locate_records(manifest.photos, _interleaved(dataset.records, seed), digests)
    one_for_each_group = {record.group: record for record in records_by_id(found, digests).values()}
    crops = {photo_id(record.photo, digests): _crop(record, digests) for record in one_for_each_group.values()}
    trials = [tuple(map(crops.__getitem__, trial)) if crops.keys() >= set(trial) else () for trial in manifest.trials]
    return trials, manifest.photos.keys() - crops.keys()


def shortlist(dataset: PhotoDataset, *, count: int, seed: int) -> list[PhotoRecord]:
    """Up to `count` photos, chosen without opening any. Every group gives one before any gives a second."""
    taken, ranks = Counter[str](), dict[PhotoRecord, int]()
    for record in _interleaved(dataset.records, seed):
        ranks[record] = taken[record.group]
        taken[record.group] += 1
    return sorted(ranks, key=ranks.__getitem__)[:count]


def distinct_photos(
    dataset: PhotoDataset, batches: Iterable[list[PhotoRecord]], seed: int, is_usable: Callable[[SquareCrop], bool]
) -> Iterator[SquareCrop]:
    """The usable photos, with one for each group and no copies.

    A batch is scanned whole when it is reached, so that its seeded order can depend on pixels and not on names.
    """
    digests, finder = dataset.digests, CopyFinder.of(dataset)
    taken: list[PhotoRecord] = []
    for batch in batches:
        identities = finder.identities(record.photo for record in taken + batch)
        used_groups, used_identities = {one.group for one in taken}, {identities[one.photo] for one in taken}
        for record in _interleaved(batch, seed, key=lambda record: digests.of(record.photo)):
            is_new = record.group not in used_groups and identities[record.photo] not in used_identities
            if is_new and is_usable(photo := _crop(record, digests)):
                taken.append(record)
                used_groups.add(record.group)
                used_identities.add(identities[record.photo])
                yield photo


def _crop(record: PhotoRecord, digests: Digests) -> SquareCrop:
    return SquareCrop(record, photo_id(record.photo, digests), digests)


def _interleaved(
    records: Iterable[PhotoRecord], seed: int, key: Callable[[PhotoRecord], str] = attrgetter("key")
) -> list[PhotoRecord]:
    """A seeded order that spreads each class evenly, so that a short sample has many classes and pairs up well."""
    classes = defaultdict(list)
    for record in sorted(records, key=lambda record: Sampler(seed, "subject", key(record)).uniform(0, 1)):
        classes[record.label].append(record)
    positions: dict[PhotoRecord, float] = {}
    for members in classes.values():
        offset = Sampler(seed, "class", key(members[0])).uniform(0, 1)
        positions |= {record: (offset + index) / len(members) for index, record in enumerate(members)}
    return sorted(positions, key=positions.__getitem__)


def _pair_up(records: list[PhotoRecord], identify: Identify) -> Iterator[tuple[PhotoRecord, PhotoRecord]]:
    """Pair each photo with the earliest unpaired one of another class. A photo is opened only once it has a partner."""
    first_by_identity: dict[str, PhotoRecord] = {}
    used_groups: set[str] = set()
    unpaired: deque[PhotoRecord] = deque()  # always of one class

    def is_copy(record: PhotoRecord) -> bool:
        return first_by_identity.setdefault(identify(record.photo), record) is not record

    for record in records:
        if record.group in used_groups:
            continue
        if unpaired and not (record.label and record.label == unpaired[0].label):
            if is_copy(record):
                continue
            while unpaired and is_copy(unpaired[0]):
                unpaired.popleft()
            if unpaired:
                used_groups.add(record.group)
                yield unpaired.popleft(), record
                continue
        used_groups.add(record.group)
        unpaired.append(record)
