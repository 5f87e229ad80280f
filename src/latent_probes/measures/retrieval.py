"""Does a query find a match first, in the whole gallery?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latent_probes.measures.whole_gallery import Answers, GalleryMeasure, Searcher
from latent_probes.numerics.distances import Array
from latent_probes.numerics.ranks import Retrieved, retrieve
from latent_probes.numerics.rates import paired_loss
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.galleries import Gallery


def _answers(searcher: Searcher, found: Retrieved, change: Change | None = None) -> Answers:
    gallery = searcher.gallery
    controls = searcher.controls(
        gallery.key.chance(),
        lambda pixels: float(retrieve(pixels.queries[change], pixels.photos, gallery.key).recall().mean()),
    )
    return Answers(
        margins=found.margin,
        hits=found.recall(),
        asked=np.ones(len(gallery.queries)),
        units=gallery.units(found.nearest),
        targets=[gallery.photos[index] for index in found.target],
        rivals=[gallery.photos[index] for index in found.rival],
        roles=("nearest match", "nearest of another class") if gallery.labelled else ("original", "nearest other"),
        controls=controls,
        metrics={
            "recall_at_5": float(found.recall(5).mean()),
            "mean_average_precision": float(found.average_precision.mean()),
        },
    )


def _with_loss(answers: Answers, reference: str, hits: Array) -> Answers:
    """Add how the same queries did under other conditions, and what is lost against that."""
    loss = paired_loss(hits, answers.hits, answers.units)
    low, high = loss.interval
    metrics = {reference: float(hits.mean()), "loss": loss.value, "loss_low": low, "loss_high": high}
    return replace(answers, metrics=answers.metrics | metrics)


@dataclass(frozen=True)
class Retrieval(GalleryMeasure):
    """The photos as they are."""

    sliced_by: Sequence[str] = ()

    def answer(self, searcher: Searcher) -> Answers:
        vectors = searcher.vectors
        found = retrieve(vectors.queries[None], vectors.photos, searcher.gallery.key)
        return replace(_answers(searcher, found), sliced_by=self.sliced_by)


@dataclass(frozen=True)
class ChangedRetrieval(GalleryMeasure):
    """Changed queries in the clean gallery. Without a `change`, the queries are the user's own changed images."""

    change: Change | None = None

    def terms(self, gallery: Gallery, entry: Entry) -> list[object]:
        if self.change is None:
            return []
        particulars = gallery.particulars(entry)
        word = particulars.word if self.change.name == "word" else None
        return [self.change.name, self.change.level, particulars.seed, word]

    def answer(self, searcher: Searcher) -> Answers:
        gallery, vectors = searcher.gallery, searcher.vectors
        found = retrieve(vectors.queries[self.change], vectors.photos, gallery.key)
        originals = vectors.queries[None] if self.change else vectors.photos[gallery.originals()]
        clean = retrieve(originals, vectors.photos, gallery.key).recall()
        return _with_loss(_answers(searcher, found, self.change), "clean_recall", clean)


class OldGallery(GalleryMeasure):
    """A checkpoint's queries in the gallery that an earlier one indexed."""

    def answer(self, searcher: Searcher) -> Answers:
        gallery = searcher.gallery
        name, oldest = searcher.oldest()
        old, new = searcher.store.of(oldest, gallery), searcher.vectors
        found = retrieve(new.queries[None], old.photos, gallery.key)
        answers = replace(_answers(searcher, found), indexed_by=name)
        if oldest is searcher.encoder:
            return answers
        reindexed = retrieve(new.queries[None], new.photos, gallery.key).recall()
        return _with_loss(answers, "reindexed_recall", reindexed)
