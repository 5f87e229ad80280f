"""Running the probes that search a whole gallery, which share their vectors and may need a second encoder."""

from __future__ import annotations

from functools import partial

from latent_probes.encoders.base import Encoder
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.measures.gallery_vectors import GalleryVectors
from latent_probes.measures.whole_gallery import GalleryMeasure, Searcher
from latent_probes.options.settings import Settings
from latent_probes.probe import FromGallery, Probe
from latent_probes.results.anchors import decode_anchors
from latent_probes.results.records import ProbeResult
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.gallery_scoring import score_gallery
from latent_probes.runner.lineup import LineUp
from latent_probes.stimuli.galleries import Gallery


def _parts(probe: Probe) -> tuple[Gallery, GalleryMeasure]:
    assert isinstance(probe.trial, FromGallery) and isinstance(probe.measure, GalleryMeasure)
    return probe.trial.read(), probe.measure


class GalleryRuns:
    def __init__(self, settings: Settings, lineup: LineUp) -> None:
        self._settings, self._lineup, self._vectors = settings, lineup, GalleryVectors()

    def check(self, probe: Probe) -> None:
        gallery, measure = _parts(probe)
        measure.check_data(gallery)
        if measure.change:
            self._vectors.expect(gallery, measure.change)

    def score(self, probe: Probe, name: str, evidence: Evidence) -> ProbeResult:
        encoder = self._lineup.get(name)
        probe.measure.check(encoder)
        self.check(probe)
        gallery, measure = _parts(probe)
        searcher = Searcher(encoder, gallery, self._vectors, partial(self._oldest, name))
        return score_gallery(probe, measure.answer(searcher), gallery, measure, name, self._settings.gallery, evidence)

    def _width(self, name: str) -> int | None:
        try:
            self._lineup.get(name)
        except ProbeError:  # its own cells report that
            return None
        return decode_anchors(self._lineup.info(name)).shape[1]

    def _oldest(self, name: str) -> tuple[str, Encoder]:
        checkpoints, width = self._settings.checkpoints, self._width(name)
        twin = next((other for other in checkpoints if other != name and self._width(other) == width), None)
        if name not in checkpoints or twin is None:
            raise NotApplicableError("the run has no other checkpoint of its width")
        oldest = min(name, twin, key=checkpoints.index)
        return oldest, self._lineup.get(oldest)
