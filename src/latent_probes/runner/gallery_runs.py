"""Running the probes that search a whole gallery, which share their vectors and may need a second encoder."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

from latent_probes.encoders.base import Encoder
from latent_probes.errors import IncomparableError, NotApplicableError, ProbeError
from latent_probes.measures.figure import require_distinct
from latent_probes.measures.gallery_vectors import GalleryVectors
from latent_probes.measures.whole_gallery import Answers, Contests, GalleryMeasure, RecordedSearcher, Searcher
from latent_probes.options.settings import Settings
from latent_probes.probe import FromGallery, Probe
from latent_probes.results.anchors import decode_anchors
from latent_probes.results.readings import LostPhotos
from latent_probes.results.records import Findings, ProbeResult, RescoredBaseline
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.gallery_sheet import gallery_sheet, rescored_baseline
from latent_probes.runner.image_sets import of_gallery
from latent_probes.runner.lineup import LineUp
from latent_probes.runner.lost_photos import (
    NEEDS_VECTORS,
    NO_RANKINGS,
    lost_from_gallery,
    remaining_rankings,
    stored_rankings,
)
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.runner.sheet import Sheet, recorded_roster
from latent_probes.stimuli.galleries import Gallery
from latent_probes.stimuli.tables import folded


def _require_whole(probe: Probe, answers: Answers, gallery: Gallery) -> None:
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


def _described(recorded: Gallery, today: Gallery, old: ProbeResult) -> Gallery:
    """A baseline's gallery, with what is known of its sample and of the copies among today's photos."""
    assert old.gallery is not None
    sampled_from = old.gallery.sampled_from
    if recorded.roster.rules.version == 1 and old.gallery.limit == old.gallery.photos:  # it was not stored
        sampled_from = sampled_from or today.sampled_from
    if recorded.roster.rules != today.roster.rules:
        return replace(recorded, sampled_from=sampled_from)
    return replace(recorded, notes=today.notes, sampled_from=sampled_from, copies=today.copies, leaked=today.leaked)


class GalleryRuns:
    """`old` is the result that a cell will be compared with."""

    def __init__(self, settings: Settings, lineup: LineUp) -> None:
        self._settings, self._lineup = settings, lineup
        self._vectors = GalleryVectors()
        self._recorded: dict[tuple[Gallery, str | None], Gallery] = {}

    @cached_property
    def _photos(self) -> OwnPhotos:
        return OwnPhotos.of(self._settings)

    def _asks_as(self, old: ProbeResult) -> bool:
        """Whether the run leaves the gallery's size to that result, or gives the same."""
        settings = self._settings
        return old.gallery is not None and ("gallery" not in settings.counted or old.gallery.limit == settings.gallery)

    def _galleries(self, probe: Probe, old: ProbeResult | None) -> tuple[Gallery, Gallery, LostPhotos | None]:
        """The gallery that the photos now give; the one to search, which is what remains of the baseline's if that
        can be compared; and what the baseline's has lost."""
        assert isinstance(probe.trial, FromGallery)
        today = probe.trial.read() if probe.trial.read else self._photos.labelled_gallery()
        roster = recorded_roster(old, self._settings.baseline)
        if not (old and roster) or not self._asks_as(old):
            return today, today, None
        if (key := (today, old.photo_set)) not in self._recorded:
            remaining = today if roster == today.roster else today.again(roster)
            self._recorded[key] = today if remaining.roster == today.roster else _described(remaining, today, old)
        lost = lost_from_gallery(roster, self._recorded[key].roster)
        if lost and not old.rankings:
            lost.obstacle = NO_RANKINGS
        return today, today if lost and lost.obstacle else self._recorded[key], lost

    def check(self, probe: Probe, old: ProbeResult | None) -> GalleryMeasure:
        gallery, measure = self._galleries(probe, old)[1], probe.measure
        if not isinstance(measure, GalleryMeasure):
            raise ProbeError(f"{probe.id} searches a whole gallery, so its measure must be a GalleryMeasure.")
        measure.check_data(gallery)
        if measure.change:
            self._vectors.expect(gallery, measure.change)
        return measure

    def searcher(self, probe: Probe, name: str, old: ProbeResult | None) -> Searcher:
        gallery = self._galleries(probe, old)[1]
        return Searcher(self._lineup.get(name), gallery, self._vectors, partial(self._oldest, name))

    def ask(self, probe: Probe, name: str, old: ProbeResult | None, evidence: Evidence, found: Findings) -> Sheet:
        measure, (today, gallery, lost) = self.check(probe, old), self._galleries(probe, old)
        searcher = self.searcher(probe, name, old)
        _require_whole(probe, answers := measure.answer(searcher), gallery)
        if answers.sliced_by is None:
            answers = replace(answers, sliced_by=list(gallery.queries[0].values))
        contests = answers.contests or searcher.contests()
        limit = old.gallery.limit if old and old.gallery and gallery is not today else self._settings.gallery
        sheet = gallery_sheet(answers, contests, gallery, measure, limit, evidence)
        sheet.particulars["new_photos"] = max(0, today.roster.total - gallery.roster.total)
        sheet.particulars["lost_photos"] = lost
        rankings = contests.rankings or searcher.contests().rankings
        sheet.particulars["rankings"] = stored_rankings(rankings, gallery, measure)
        if old and lost and not lost.obstacle:
            try:
                sheet.particulars["rescored_baseline"] = self._rescored(old, measure, searcher, answers, contests)
            except IncomparableError:
                lost.obstacle = NEEDS_VECTORS
        found.data_notes += gallery.notes + measure.notes(gallery)
        return replace(sheet, images=of_gallery(gallery, self._vectors))

    def _rescored(
        self, old: ProbeResult, measure: GalleryMeasure, searcher: Searcher, answers: Answers, contests: Contests
    ) -> RescoredBaseline | None:
        """None where the baseline asked another question, which the judge then says."""
        roster, gallery, columns = recorded_roster(old, self._settings.baseline), searcher.gallery, answers.sliced_by
        assert roster is not None and columns is not None
        rankings = remaining_rankings(old.rankings, roster, gallery, measure)
        if rankings is None or not set(map(folded, old.slices)) <= set(map(folded, columns)):
            return None
        figures = measure.rescore(
            RecordedSearcher(searcher.encoder, gallery, searcher.store, searcher.oldest, rankings)
        )
        return rescored_baseline(old, figures, contests, gallery, measure, columns)

    def _width(self, name: str) -> int | None:
        try:
            self._lineup.get(name)
        except ProbeError:  # its own cells report that
            return None
        return decode_anchors(self._lineup.info(name)).shape[1]

    def _oldest(self, name: str) -> tuple[str, Encoder]:
        against, width = self._settings.policy.against, self._width(name)
        checkpoints = sorted(self._settings.checkpoints, key=lambda checkpoint: checkpoint != against)
        twin = next((other for other in checkpoints if other != name and self._width(other) == width), None)
        if name not in checkpoints or twin is None:
            raise NotApplicableError("the run has no other checkpoint of its width")
        oldest = min(name, twin, key=checkpoints.index)
        return oldest, self._lineup.get(oldest)
