"""`--probe-photos`, read once for all its probes, and only if one of them is selected."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import ClassVar
from weakref import WeakValueDictionary

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.errors import DataError, NotApplicableError
from latent_probes.options.settings import Settings
from latent_probes.stimuli.albums import Album, Layout, PhotoSource, read_album
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.episodes import Episodes, cut_episodes, episodes_again
from latent_probes.stimuli.galleries import Gallery, photo_gallery, photo_gallery_again
from latent_probes.stimuli.rosters import Roster
from latent_probes.stimuli.splits import search_sides
from latent_probes.stimuli.trials import Episode, Trial

#: A run that embeds more images than this says so first.
_LONG_RUN = 500


def _read(source: PhotoSource, settings: Settings, digests: Digests, rules: PhotoRules) -> Album:
    layout = Layout(settings.column, settings.image_root, settings.classes, rules)
    return read_album(source, settings.by, layout, digests)


def _recorded_gallery(read: Callable[[PhotoRules], Album], seed: int, roster: Roster) -> Gallery:
    return photo_gallery_again(read(roster.rules), seed, roster)


class OwnPhotos:
    _of_runs: ClassVar[WeakValueDictionary[int, OwnPhotos]] = WeakValueDictionary()

    def __init__(self, source: PhotoSource, settings: Settings) -> None:
        self._settings = settings
        self._read = cache(partial(_read, source, settings, Digests(settings.cache.open())))
        self._cut: dict[tuple[int, int], Episodes] = {}

    @classmethod
    def of(cls, settings: Settings) -> OwnPhotos:
        """The same for all the probes of a run, the user's own too, so that they share their vectors."""
        if settings.photos is None:
            raise NotApplicableError("it searches your photos, and --probe-photos is not given")
        return cls._of_runs.setdefault(id(settings), cls(settings.photos, settings))

    @contextmanager
    def lent_to(self, settings: Settings) -> Iterator[None]:
        """A later run with the same options then reads nothing again."""
        self._of_runs[id(settings)] = self
        try:
            yield
        finally:
            del self._of_runs[id(settings)]

    def album(self, rules: PhotoRules | None = None) -> Album:
        """Under the run's rules, or under those of one of the baseline's results, which may be older."""
        return self._read(rules or self._settings.photo_rules)

    @property
    def _album(self) -> Album:
        return self.album()

    @cached_property
    def _gallery(self) -> Gallery:
        seed = self._settings.seed
        gallery = photo_gallery(self._album, size=self._settings.gallery, seed=seed)
        return replace(gallery, again=partial(_recorded_gallery, self._read, seed))

    def what_was_read(self) -> list[str]:
        """Nothing, if no probe has asked for the photos."""
        if "_gallery" not in vars(self):
            return self._album.notes if self._read.cache_info().currsize else []
        gallery = self._gallery
        photos = len({entry.photo for entry in gallery.photos + gallery.queries})
        changed = len(gallery.queries) * len(self._settings.changes)
        work = (
            f"Each encoder will embed {photos:,} photos{f' and {changed:,} changed queries' if changed else ''}, "
            "less those in the cache. Cached vectors outlast Ctrl-C. For a quicker look, give --probe-gallery N."
        )
        return gallery.notes + [work] * (photos + changed > _LONG_RUN)

    def _require_labels(self) -> None:
        if self._album.labelled:
            return
        if self._settings.changes or self._settings.twins:
            raise NotApplicableError("your photos have no labels")
        remedy = (
            "Put each class in its own folder, or name the label's column with --probe-column label=HEADING. "
            "Or give --probe-changes all, which asks whether a changed photo finds its original."
        )
        raise DataError(" ".join([f"{self._album.name} has no classes.", *self._album.notes[1:], remedy]))

    def gallery(self) -> Gallery:
        return self._gallery

    def labelled_gallery(self) -> Gallery:
        self._require_labels()
        return self._gallery

    @cached_property
    def _for_episodes(self) -> Album:
        """Of a split data set, the queries alone, since a model may have been trained on the gallery.

        A baseline from before release 0.3 does not list its trials, so they must be cut as they were then.
        """
        old = self._settings.baseline.get("photos.by_class") if self._settings.baseline else None
        queries, pool, _ = search_sides(self._album)
        if old and old.photo_set is None:
            return self._album
        name = f"the queries of {self._album.name}" if queries else self._album.name
        return replace(self._album, name=name, entries=queries or pool)

    def in_gallery(self, trials: Sequence[Trial]) -> int:
        queries, pool, _ = search_sides(self._album)
        held_out = {entry.photo for entry in queries or pool}
        return sum(photo not in held_out for trial in trials for photo in trial.stimuli)

    def _episodes(self, seed: int, count: int) -> Episodes:
        self._require_labels()
        if (seed, count) not in self._cut:
            self._cut[seed, count] = cut_episodes(self._for_episodes, count=count, seed=seed)
        return self._cut[seed, count]

    def episodes(self, *, seed: int, count: int) -> list[Episode]:
        return self._episodes(seed, count).trials

    def episodes_again(self, roster: Roster, seed: int) -> tuple[list[Episode | None], set[str]]:
        return episodes_again(self.album(roster.rules), roster, seed)

    def count(self) -> int:
        return len({entry.key for entry in self._album.entries})

    def episode_notes(self, *, seed: int, count: int) -> list[str]:
        return self._album.notes + [f"photos.by_class: {note}" for note in self._episodes(seed, count).notes]
