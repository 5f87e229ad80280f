"""The photos of `--probe-photos`, read once for a whole run, and only when a probe asks for them."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.dataset import DatasetOptions, PhotoDataset
from latent_probes.data.digests import Digests
from latent_probes.data.gallery import Gallery, photo_gallery, restore_gallery
from latent_probes.data.manifest import Manifest
from latent_probes.data.reading import read_dataset
from latent_probes.errors import DataError, NotApplicableError
from latent_probes.options.settings import Settings

#: A run that will embed more images than this says so first.
_LONG_RUN = 500


class PhotoLoader:
    """Every probe of a run gets the same `Gallery` from it, so that they share one pass over the photos."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._datasets: dict[PhotoRules, PhotoDataset] = {}
        self._gallery: Gallery | None = None
        #: Whether the run has a probe that can use photos without labels.
        self.labels_are_optional = False

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self._settings.cache.open())

    def dataset(self, rules: PhotoRules | None = None) -> PhotoDataset:
        """The photos as the run's rules read them, or as a baseline's `rules` did."""
        settings = self._settings
        if settings.photos is None:
            raise NotApplicableError("it searches your photos, and --probe-photos is not given")
        rules = rules or settings.photo_rules
        if rules not in self._datasets:
            options = DatasetOptions(settings.column, settings.image_root, settings.classes, rules)
            self._datasets[rules] = read_dataset(settings.photos, settings.by, options, self._digests)
        return self._datasets[rules]

    def labelled_dataset(self) -> PhotoDataset:
        """Photos without labels are an error, unless the run has other probes that can use them."""
        dataset = self.dataset()
        if dataset.labelled:
            return dataset
        if self._settings.changes or self._settings.curves or self._settings.twins:
            raise NotApplicableError("your photos have no labels")
        if self.labels_are_optional:
            raise NotApplicableError(
                "your photos have no labels; put each class in its own folder, or give --probe-column label=HEADING"
            )
        remedy = (
            "Put each class in its own folder, or name the label's column with --probe-column label=HEADING. "
            "Or give --probe-changes all, which asks whether a changed photo finds its original."
        )
        raise DataError(" ".join([f"{dataset.name} has no classes.", *dataset.notes[1:], remedy]))

    def count(self) -> int:
        return len({record.key for record in self.dataset().records})

    def gallery(self) -> Gallery:
        if self._gallery is None:
            gallery = photo_gallery(self.dataset(), size=self._settings.gallery, seed=self._settings.seed)
            self._gallery = replace(gallery, restore=self._restore_gallery)
        return self._gallery

    def labelled_gallery(self) -> Gallery:
        self.labelled_dataset()
        return self.gallery()

    def _restore_gallery(self, manifest: Manifest) -> Gallery:
        return restore_gallery(self.dataset(manifest.rules), self._settings.seed, manifest)

    def summary(self) -> list[str]:
        """What has been read so far, and a warning if embedding it will take long."""
        if (gallery := self._gallery) is None:
            return self.dataset().notes if self._datasets else []
        photos = len({record.photo for record in gallery.photos + gallery.queries})
        changed = len(gallery.queries) * len(self._settings.changes)
        levels = sum(len(ladder.levels) for ladder in self._settings.curves)
        for_curves = min(len(gallery.queries), self._settings.curve_queries) * levels
        changed += for_curves
        if photos + changed <= _LONG_RUN:
            return gallery.notes
        and_changed = f" and {changed:,} changed queries" if changed else ""
        fewer = "--probe-curve-queries N" if for_curves > photos else "--probe-gallery N"
        return [
            *gallery.notes,
            f"Each encoder will embed {photos:,} photos{and_changed}, less those in the cache. "
            f"Cached vectors outlast Ctrl-C. For a quicker look, give {fewer}.",
        ]
