"""Measuring the probes that search a whole gallery. They share one pass over the photos."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from latent_probes.data.gallery import Gallery
from latent_probes.data.manifest import labels_by_id
from latent_probes.data.tables import folded
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.errors import IncomparableError, NotApplicableError, ProbeError
from latent_probes.measures.figure import require_distinct
from latent_probes.measures.gallery import Answers, GalleryMeasure, RecordedSearcher, Searcher, every_photo
from latent_probes.measures.gallery_vectors import GalleryVectors
from latent_probes.numerics.neighbours import EmbeddedSet
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import FromGallery, Probe
from latent_probes.results.anchors import decode_anchors
from latent_probes.results.schema import LostPhotos, ProbeResult, RescoredBaseline
from latent_probes.runner.encoder_pool import EncoderPool
from latent_probes.runner.examples import ExampleBuilder
from latent_probes.runner.gallery_scores import GalleryScorer
from latent_probes.runner.lost_photos import (
    NEEDS_VECTORS,
    NO_RANKINGS,
    lost_from_gallery,
    remaining_rankings,
    stored_rankings,
)
from latent_probes.runner.measurement import ImageSet, Measurement, baseline_manifest
from latent_probes.stimuli.changes import Change


@dataclass(frozen=True)
class _ChosenGallery:
    """The gallery that a cell searches, and how it differs from the baseline's."""

    gallery: Gallery
    #: The value of `--probe-gallery` that it was sampled with.
    limit: int | None
    #: The photos that are left out because the baseline lacks them, and the baseline's photos that are gone.
    new_photos: int = 0
    lost: LostPhotos | None = None
    #: The photo ids of the baseline's sample of queries, which a measure with `max_queries` uses again.
    old_queries: frozenset[str] = frozenset()


class GalleryRunner:
    """In each method, `reference` is the result that the cell will be compared with."""

    def __init__(self, settings: Settings, pool: EncoderPool, photos: PhotoLoader) -> None:
        self._settings, self._pool, self._photos = settings, pool, photos
        self._vectors = GalleryVectors()
        self._restored: dict[tuple[Gallery, str | None], Gallery] = {}
        self._samples: dict[tuple[Gallery, int, frozenset[str]], Gallery] = {}

    def check(self, probe: Probe, reference: ProbeResult | None) -> None:
        """Raise if the photos do not suit the probe. Otherwise add its changes to the pass over the gallery."""
        self._expect(probe, self._choose_gallery(probe, reference))

    def searcher(self, probe: Probe, column: str, reference: ProbeResult | None) -> Searcher:
        return self._searcher(probe, column, self._choose_gallery(probe, reference))

    def measure(
        self, probe: Probe, column: str, reference: ProbeResult | None, examples: ExampleBuilder
    ) -> Measurement:
        chosen, measure = self._choose_gallery(probe, reference), _gallery_measure(probe)
        searcher = self._searcher(probe, column, chosen)
        gallery, answers = searcher.gallery, measure.answer(searcher)
        _require_valid(probe, answers, gallery)
        triplets = answers.triplets or searcher.triplets()
        sliced_by = gallery.sliced_by if answers.sliced_by is None else answers.sliced_by
        scorer = GalleryScorer(gallery, measure, triplets, sliced_by)

        result = scorer.result(probe, column, answers, chosen.limit)
        result.example, *result.misses = map(examples.from_strip, scorer.worst_misses())
        result.new_photos, result.lost_photos = chosen.new_photos, chosen.lost
        result.rankings = stored_rankings(triplets.rankings or searcher.triplets().rankings, gallery, measure)
        for change, rankings in answers.rankings.items():
            result.rankings += stored_rankings(rankings, gallery, measure, change)
        if reference and chosen.lost and not chosen.lost.obstacle:
            try:
                result.rescored_baseline = self._rescore_baseline(reference, searcher, scorer, answers.rankings)
            except IncomparableError:
                chosen.lost.obstacle = NEEDS_VECTORS
        return Measurement(
            result,
            examples.attach(result, [*answers.tables, *answers.curves, *answers.strips]),
            self._image_set(chosen.gallery),
            gallery.manifest,
            query_ids=frozenset(labels_by_id(gallery.queries, gallery.digests)),
            data_notes=gallery.notes + measure.notes(gallery),
        )

    def _choose_gallery(self, probe: Probe, reference: ProbeResult | None) -> _ChosenGallery:
        """What remains of the baseline's gallery, if that can be compared, and otherwise today's."""
        assert isinstance(probe.trial, FromGallery)
        settings = self._settings
        today = probe.trial.read() if probe.trial.read else self._photos.labelled_gallery()
        manifest = baseline_manifest(reference, settings.baseline)
        if not (reference and reference.gallery and manifest):
            return _ChosenGallery(today, settings.gallery)
        if "gallery" in settings.counted and settings.gallery != reference.gallery.limit:
            return _ChosenGallery(today, settings.gallery)

        key = today, reference.photo_set
        if key not in self._restored:
            restored = today if manifest == today.manifest else today.restore(manifest)
            self._restored[key] = (
                today if restored.manifest == today.manifest else _with_notes(restored, today, reference)
            )
        restored = self._restored[key]
        lost = lost_from_gallery(manifest, restored.manifest)
        if lost and not reference.rankings:
            lost.obstacle = NO_RANKINGS
        if lost and lost.obstacle:
            return _ChosenGallery(today, settings.gallery, lost=lost)
        old_queries = frozenset[str]()
        if reference.gallery.max_queries and reference.gallery.max_queries == _gallery_measure(probe).max_queries:
            old_queries = frozenset(ranking.query for ranking in reference.rankings)
        if restored is today:
            return _ChosenGallery(today, settings.gallery, lost=lost, old_queries=old_queries)
        # A photo with another label or group is lost. It is still among today's, and is not new as well.
        old_ids, kept, todays = ({*m.photos, *m.queries} for m in (manifest, restored.manifest, today.manifest))
        relabelled = old_ids - kept if today.sampled_from else (old_ids - kept) & todays  # a sample cannot tell
        new_photos = max(0, today.manifest.total - restored.manifest.total - len(relabelled))
        return _ChosenGallery(restored, reference.gallery.limit, new_photos, lost, old_queries)

    def _expect(self, probe: Probe, chosen: _ChosenGallery) -> Gallery:
        """The gallery with as many queries as the measure takes, checked and added to the pass over the photos."""
        gallery, measure = chosen.gallery, _gallery_measure(probe)
        if measure.max_queries is not None:  # no other query replaces one that a baseline has lost
            key = gallery, measure.max_queries, chosen.old_queries
            if key not in self._samples:
                self._samples[key] = gallery.first_queries(measure.max_queries, chosen.old_queries)
            gallery = self._samples[key]
        measure.check_data(gallery)
        self._vectors.expect(gallery, *measure.changes)
        if self._settings.policy.against:  # the two encoders' vectors of all the queries will be compared
            self._vectors.expect(chosen.gallery)
        return gallery

    def _searcher(self, probe: Probe, column: str, chosen: _ChosenGallery) -> Searcher:
        gallery = self._expect(probe, chosen)
        return Searcher(self._pool.get(column), gallery, self._vectors, partial(self._oldest_checkpoint, column))

    def _rescore_baseline(
        self, reference: ProbeResult, searcher: Searcher, scorer: GalleryScorer, changes: Collection[Change]
    ) -> RescoredBaseline | None:
        """The baseline's figures on the photos that remain. None if it measured something else."""
        manifest = baseline_manifest(reference, self._settings.baseline)
        assert manifest is not None
        remaining = partial(remaining_rankings, reference.rankings, manifest, searcher.gallery, scorer.measure)
        rankings = remaining()
        if rankings is None or not set(map(folded, reference.slices)) <= set(map(folded, scorer.sliced_by)):
            return None
        changed = {change: of_change for change in changes if (of_change := remaining(change))}
        recorded = RecordedSearcher(
            searcher.encoder, searcher.gallery, searcher.store, searcher.oldest, rankings, changed
        )
        return scorer.rescored_baseline(reference, scorer.measure.rescore(recorded))

    def _image_set(self, gallery: Gallery) -> ImageSet:
        def embed(encoder: Encoder) -> EmbeddedSet:
            records, every = every_photo(gallery, self._vectors.of(encoder, gallery))
            rows = {record.photo: row for row, record in enumerate(records)}
            query_rows = np.array([rows[query.photo] for query in gallery.queries])
            return EmbeddedSet(every, query_rows, np.arange(len(gallery.photos)))

        key = digest([gallery.digests.of(record.photo) for record in gallery.photos])[:16]
        return ImageSet(key, "gallery", embed)

    def _width(self, column: str) -> int | None:
        try:
            self._pool.get(column)
        except ProbeError:  # its own cells report the error
            return None
        return decode_anchors(self._pool.info(column)).shape[1]

    def _oldest_checkpoint(self, column: str) -> tuple[str, Encoder]:
        """The run's first checkpoint whose vectors are as wide as this column's. `--probe-against` counts as first."""
        against, width = self._settings.policy.against, self._width(column)
        checkpoints = sorted(self._settings.checkpoints, key=lambda checkpoint: checkpoint != against)
        other = next((name for name in checkpoints if name != column and self._width(name) == width), None)
        if column not in checkpoints or other is None:
            raise NotApplicableError("the run has no other checkpoint of its width")
        oldest = min(column, other, key=checkpoints.index)
        return oldest, self._pool.get(oldest)


def _gallery_measure(probe: Probe) -> GalleryMeasure:
    if not isinstance(probe.measure, GalleryMeasure):
        raise ProbeError(f"{probe.id} searches a whole gallery, so its measure must be a GalleryMeasure.")
    return probe.measure


def _require_valid(probe: Probe, answers: Answers, gallery: Gallery) -> None:
    if not isinstance(answers, Answers) or not isinstance(answers.figures, list | tuple) or not answers.figures:
        raise ProbeError(f"The measure of {probe.id} must return Answers([Figure(...), ...]).")
    require_distinct(answers.figures)
    if answers.figures[0].direction != "higher":
        raise ProbeError(f"The first figure of {probe.id} is its score, so higher must be better. Give 1 − its values.")
    for figure in answers.figures:
        if len(figure.values) != len(gallery.queries):
            raise ProbeError(
                f"The figure {figure.name} of {probe.id} has {len(figure.values)} values. Give one for each of the "
                f"{len(gallery.queries)} queries, with the weight 0 for any that you leave out."
            )


def _with_notes(restored: Gallery, today: Gallery, reference: ProbeResult) -> Gallery:
    """Add to a restored gallery what a manifest does not hold: the size of the data set, the notes and the copies."""
    assert reference.gallery is not None
    sampled_from = reference.gallery.sampled_from
    if restored.manifest.rules.version == 1 and reference.gallery.limit == reference.gallery.photos:
        sampled_from = sampled_from or today.sampled_from  # release 0.3 did not store it
    if restored.manifest.rules != today.manifest.rules:
        return replace(restored, sampled_from=sampled_from)
    return replace(restored, notes=today.notes, sampled_from=sampled_from, copies=today.copies, leaked=today.leaked)
