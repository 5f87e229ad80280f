"""Episodes for `photos.by_class`: small, balanced, disjoint sets of the user's labelled photos."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial

from latent_probes.data.copies import CopyFinder, Identify
from latent_probes.data.dataset import PhotoDataset, PhotoRecord, shuffle_key, shuffled
from latent_probes.data.digests import Digests
from latent_probes.data.manifest import Manifest, locate_records, records_by_id, unchanged
from latent_probes.data.tables import folded
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.trials import Episode

CLASSES_PER_EPISODE = 4


@dataclass(frozen=True)
class Episodes:
    trials: list[Episode]
    #: What was left out, and why.
    notes: list[str]


def cut_episodes(dataset: PhotoDataset, *, count: int, seed: int) -> Episodes:
    """Up to `count` episodes, each with two photos from each of up to four classes.

    Episodes share no photo and no group, since the confidence interval takes them to be independent.
    """
    if not dataset.labelled:
        raise DataError(f"{dataset.name} has no classes, and 2 are needed. Give each its own folder or label.")
    cut = partial(_cut, dataset, shuffled(dataset.records, seed), count, seed)
    return CopyFinder.of(dataset).run_sampler(cut, (record.photo for record in dataset.records))


def _cut(dataset: PhotoDataset, records: list[PhotoRecord], count: int, seed: int, identify: Identify) -> Episodes:
    queues = _ClassQueues(records, identify)
    if len(queues.by_label) < 2:
        raise DataError(
            f"In {dataset.name}, a class has only one photo or one group, so no neighbour can share it: "
            f"{listed(map(repr, queues.too_small))}. Two classes need more."
        )
    full_size = 2 * min(len(queues.by_label), CLASSES_PER_EPISODE)
    keys = {label: folded(dataset.class_numbers.get(label, label)) for label in queues.by_label}
    episodes: list[Episode] = []
    turns: Counter[str] = Counter()
    exhausted: list[str] = []
    while len(episodes) < count:
        # The classes that have had the fewest turns come first, and the seed breaks ties.
        order = {label: (turns[label], shuffle_key(seed, f"{len(episodes)}/{key}")) for label, key in keys.items()}
        chosen: list[PhotoRecord] = []
        for label in sorted(order, key=order.__getitem__):
            if len(chosen) < full_size:
                chosen += queues.take_two(label)
                turns[label] += 1
        if len(chosen) < full_size and not exhausted:
            exhausted = sorted(queues.by_label.keys() - {record.label for record in chosen})
            if 2 * len(queues.used_groups) >= queues.group_count:
                break  # smaller episodes are made only if a rare class would otherwise leave most photos unused
        if len(chosen) < 4:
            break
        queues.used_groups.update(record.group for record in chosen)
        episodes.append(_episode(chosen, dataset.digests))

    notes = []
    if queues.too_small:
        notes.append(f"Left out, with only one photo or one group: {listed(map(repr, queues.too_small))}.")
    if queues.copies_skipped:
        notes.append(f"{queues.copies_skipped} copies of other photos were found, and count once.")
    if exhausted and 2 * len(exhausted) <= len(queues.by_label):
        notes.append(f"These classes ran out of photos first: {listed(map(repr, exhausted))}.")
    return Episodes(episodes, notes)


def restore_episodes(dataset: PhotoDataset, manifest: Manifest, seed: int) -> tuple[list[Episode | None], set[str]]:
    """An earlier run's episodes, with None for each that has lost a photo, and the ids of the lost photos."""
    found = locate_records(manifest.photos, shuffled(dataset.records, seed), dataset.digests)
    records = unchanged(manifest, records_by_id(found, dataset.digests))
    episodes: list[Episode | None] = []
    for trial in manifest.trials:
        present = [records[id_] for id_ in trial if id_ in records]
        is_whole = 0 < len(present) == len(trial) and _is_balanced(present)
        episodes.append(_episode(present, dataset.digests) if is_whole else None)
    return episodes, manifest.photos.keys() - records.keys()


def _is_balanced(records: list[PhotoRecord]) -> bool:
    """Whether, under today's labels and groups, each photo still has exactly one match and a wrong answer."""
    for record in records:
        matches = [other.label == record.label for other in records if other.group != record.group]
        if matches.count(True) != 1 or all(matches):
            return False
    return True


def _episode(records: list[PhotoRecord], digests: Digests) -> Episode:
    return Episode(
        tuple(digests.attach(record.photo) for record in records),
        tuple(record.label for record in records),
        tuple(record.group for record in records),
    )


class _ClassQueues:
    """Each class's photos in seeded order, to be taken without repeating a photo, a copy of one or a used group."""

    def __init__(self, records: list[PhotoRecord], identify: Identify) -> None:
        classes: dict[str, deque[PhotoRecord]] = defaultdict(deque)
        for record in {record.key: record for record in records}.values():
            classes[record.label].append(record)
        self.by_label = {label: queue for label, queue in classes.items() if len({one.group for one in queue}) > 1}
        self.too_small = sorted(classes.keys() - self.by_label.keys())
        self.group_count = len({record.group for queue in self.by_label.values() for record in queue})
        self.used_groups: set[str] = set()
        self.copies_skipped = 0
        self._identify = identify
        self._used_identities: set[str] = set()

    def take_two(self, label: str) -> list[PhotoRecord]:
        """The class's next two photos from different, unused groups, or none if it has run out."""
        queue = self.by_label[label]
        taken: list[PhotoRecord] = []
        while queue and len(taken) < 2:
            record = queue.popleft()
            if record.group in self.used_groups or any(record.group == other.group for other in taken):
                continue
            identity = self._identify(record.photo)
            if identity in self._used_identities:
                self.copies_skipped += 1
            else:
                self._used_identities.add(identity)
                taken.append(record)
        return taken if len(taken) == 2 else []
