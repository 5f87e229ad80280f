"""What does not depend on the weights, and so can be kept from one evaluation of a training run to the next."""

from __future__ import annotations

from dataclasses import dataclass, field

from PIL import Image

from latent_probes.data.manifest import Manifest
from latent_probes.encoders.engine import InputCache
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import Probe
from latent_probes.runner.scan import ScanJob
from latent_probes.stimuli.images import HashedImageCache
from latent_probes.stimuli.trials import Trial


@dataclass
class CachedTrial:
    trial: Trial
    #: The scores that need no model, once they have been computed.
    controls: dict[str, float] | None = None


class TrialCache:
    """Trials and their images' digests, by probe and index. It keeps nothing unless `remember` is set."""

    def __init__(self, remember: bool) -> None:
        self._remember = remember
        self._trials: dict[tuple[str, int], CachedTrial] = {}
        self._images = HashedImageCache(remember)

    def get(self, probe: Probe, index: int) -> CachedTrial | None:
        return self._trials.get((probe.id, index))

    def load(self, probe: Probe, index: int, trial: Trial) -> tuple[CachedTrial, list[Image.Image]]:
        """The trial and its images. A remembered image is drawn again only if its pixels are read."""
        cached = self.get(probe, index) or CachedTrial(trial)
        if self._remember:
            self._trials[probe.id, index] = cached
        stimuli = enumerate(cached.trial.stimuli)
        return cached, [self._images.get((probe.id, index, place), stimulus.draw) for place, stimulus in stimuli]


@dataclass
class EvalCache:
    """Valid for one model, with one processor and one set of options."""

    #: The processor's output for each image.
    inputs: InputCache
    trials: TrialCache = field(default_factory=lambda: TrialCache(remember=True))
    #: Equal lists of photos share one object, so that memory does not grow with the evaluations.
    manifests: dict[str, Manifest] = field(default_factory=dict)
    #: Set by the first evaluation.
    photos: PhotoLoader | None = None
    #: The scan of the latest evaluation, if it has not been run.
    scan: ScanJob | None = None
