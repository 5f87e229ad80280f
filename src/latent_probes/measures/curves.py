"""Recall@1 over a ladder of levels of one change, and the level at which search breaks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np
from PIL import Image

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.measures.displays import Curve, Strip, Tile
from latent_probes.measures.figure import Control, Figure
from latent_probes.measures.gallery import Answers, GalleryMeasure, RecordedSearcher, Searcher
from latent_probes.measures.retrieval import change_conditions, recall_controls, short_sides, unaltered_notes
from latent_probes.numerics.breaking_point import BreakingPoint, breaking_point
from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import rounded
from latent_probes.numerics.rates import Clusters, pooled
from latent_probes.results.curves import level_text
from latent_probes.stimuli.changes import Change, QueryContext
from latent_probes.stimuli.ladders import Ladder
from latent_probes.stimuli.landscapes import Landscape

#: A curve passes if it is shown to lose, on average over its levels, under this share of the clean recall's lead over
#: chance. An encoder whose search stops working halfway along the ladder loses that much.
ALLOWED_LOSS = 0.5
#: Stands in for the user's photo under the plot.
_DRAWING = Landscape("village", layout=1)


def _score(hits: Array) -> Figure:
    return Figure("area", "mean recall@1", hits.mean(axis=0), nearest_only=True)


@dataclass(frozen=True)
class RecallCurve(GalleryMeasure):
    """The same queries, changed at each level, search the clean gallery. Each scores its share of hits."""

    ladder: Ladder
    max_queries: int | None = None

    figure_names = ("area",)

    @property
    def changes(self) -> list[Change]:
        return self.ladder.changes

    def conditions(self, gallery: Gallery, record: PhotoRecord) -> list[object]:
        return [*change_conditions(self.changes[0], gallery, record), self.ladder.levels]

    def notes(self, gallery: Gallery) -> list[str]:
        return unaltered_notes(gallery, self.changes)

    def answer(self, searcher: Searcher) -> Answers:
        gallery, controls = searcher.gallery, recall_controls(searcher, self.changes)
        searches = {change: searcher.retrieve(change) for change in self.changes}
        hits = np.array([search.recall() for search in searches.values()])
        unchanged = searcher.retrieve()
        clean, clusters = unchanged.recall(), gallery.clusters(unchanged.nearest)

        score = _score(hits)
        # Nothing can be lost at a level that leaves a query as it is.
        altered = fmean(change.alters(side) for side in short_sides(gallery) for change in self.changes)
        allowed = ALLOWED_LOSS * max(0, clean.mean() - controls["chance"]) * altered
        score.control = Control("clean_recall", "unchanged", clean, allowed)
        # The margins and the misses are those of one level, the same for every encoder, so that they can be compared.
        middle = self.changes[len(self.changes) // 2]
        triplets = replace(searcher.triplets(searches[middle], middle), clusters=clusters, rankings=unchanged.rankings)
        return Answers(
            [score],
            triplets,
            controls,
            detail=f"over {len(hits)} levels",
            sliced_by=(),
            rankings={change: search.rankings for change, search in searches.items()},
            curves=[self._curve(gallery, hits, clean, clusters, controls["chance"])],
            strips=[self._strip(gallery)],
        )

    def rescore(self, searcher: RecordedSearcher) -> list[Figure]:
        return [_score(np.array([[ranks[0] <= 1 for ranks in searcher.places(change)] for change in self.changes]))]

    def _curve(self, gallery: Gallery, hits: Array, clean: Array, clusters: Clusters, chance: float) -> Curve:
        ladder = self.ladder.in_effect(max(short_sides(gallery)))
        point = breaking_point(ladder.levels, hits, clean, clusters, chance)
        recalls = [pooled(row, clusters) for row in hits]
        ends = point.earliest or ladder.levels[0], point.latest or ladder.levels[-1]
        return Curve(
            self.ladder.levels,
            [round(recall.value, 6) for recall in recalls],
            intervals=[rounded(recall.interval()) for recall in recalls],
            level_label=self.ladder.scale.label,
            value_label="recall@1",
            clean=round(float(clean.mean()), 6),
            outcome=point.outcome,
            breaking_point=None if point.level is None else round(point.level, 6),
            interval=None if point.level is None else rounded((min(ends), max(ends))),
            unit=self.ladder.scale.unit,
            summary=_summary(ladder, point, clean, chance),
        )

    def _strip(self, gallery: Gallery) -> Strip:
        """One picture at each level: the first query if the user's photos may be shown, and otherwise a drawing."""
        query = gallery.first_queries(1).queries[0]

        def photo(change: Change) -> Image.Image:
            return change.apply(gallery.digests.image(query.photo), gallery.query_context(query))

        def drawing(change: Change) -> Image.Image:
            return change.apply(_DRAWING.draw(), QueryContext())

        unit = self.ladder.scale.unit
        tiles = [
            Tile(f"{change.level:g}{unit}", draw=partial(photo, change), public_draw=partial(drawing, change))
            for change in self.changes
        ]
        return Strip("", tiles)


def _summary(ladder: Ladder, point: BreakingPoint, clean: Array, chance: float) -> str:
    """Such as "Search holds until photos are about 28 pixels (22 to 36)."."""

    def when(level: float, about: str = "") -> str:
        return ladder.scale.wording.format(about + level_text(level, ladder.levels))

    if point.outcome == "near-chance":
        recall = f"{clean.mean():.2f} on {len(clean):,} queries"
        return f"Clean recall@1 is {recall}, too near chance ({chance:.2f}) to find a breaking point."
    if point.level is None:
        sentence = f"Search never breaks: it still holds when {when(ladder.levels[-1])}."
        if point.earliest is not None:
            earliest = level_text(point.earliest, ladder.levels) + ladder.scale.unit
            sentence += f" There are too few queries to rule out a break from {earliest} on."
        return sentence
    if point.outcome == "broken-at-first":
        doubt = "" if point.latest == point.level else ", though that may be chance"
        sentence = f"Search is already broken at the first level, when {when(point.level)}{doubt}."
    else:
        sentence = f"Search holds until {when(point.level, 'about ')} ({_interval_text(ladder, point)})."
    if point.recovers_at is not None:
        sentence += f" It recovers when {when(point.recovers_at)}."
    return sentence


def _interval_text(ladder: Ladder, point: BreakingPoint) -> str:
    """The lower end first. An end outside the ladder reads as in "22 to 128 or more"."""
    low, high = point.earliest, point.latest
    if ladder.levels[0] > ladder.levels[-1]:
        low, high = high, low
    start = f"{min(ladder.levels):g} or less" if low is None else level_text(low, ladder.levels)
    end = f"{max(ladder.levels):g} or more" if high is None else level_text(high, ladder.levels)
    return f"{start} to {end}"
