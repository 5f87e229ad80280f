"""The probes that `--probe-pairs` adds."""

from functools import cache, partial
from pathlib import Path

import pytest

from latent_probes import Encoder, Grid, Probe
from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.digests import Digests
from latent_probes.data.manifest import Manifest
from latent_probes.data.pairs import count_paired, pair_gallery, pair_grids, restore_pair_grids
from latent_probes.measures import Invariance, Transfer
from latent_probes.measures.retrieval import ChangedRetrieval
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import FromGallery, OwnData
from latent_probes.session.recorder import Recorder
from latent_probes.trial_sources import PhotoTrials, RestoredTrials


class PairGrids(PhotoTrials):
    """Grids of two subjects, before and after the user's change."""

    def __init__(self, source: Path, digests: Digests, rules: PhotoRules) -> None:
        self._source, self._digests = source, digests
        self._grids = cache(partial(pair_grids, source, digests=digests, rules=rules))

    def sample(self, seed: int, count: int) -> list[Grid]:
        return self._grids(seed=seed, count=count)

    def restore(self, manifest: Manifest, seed: int) -> RestoredTrials:
        return restore_pair_grids(self._source, self._digests, manifest, seed)

    def count_photos(self) -> int:
        return count_paired(self._source)


def pair_probes(settings: Settings, photos: PhotoLoader) -> list[Probe]:
    probes, digests, rules = [], Digests(settings.cache.open()), settings.photo_rules
    for name, source in settings.pairs.items():
        grids = PairGrids(source, digests, rules)
        gallery = partial(pair_gallery, source, size=settings.gallery, seed=settings.seed, digests=digests, rules=rules)
        probes += [
            Probe(
                f"{name}.retrieval",
                "Does an image after the change find its match among all those before it?",
                trial=FromGallery(cache(gallery)),
                measure=ChangedRetrieval(),
                ability=f"search the whole gallery after the change “{name}”",
                markers=("pairs",),
            ),
            Probe(
                f"{name}.transfer",
                "Does the change carry over from one subject to another?",
                trial=grids,
                measure=Transfer(),
                ability=f"carry the change “{name}” over to another subject",
                attribute=name,
                markers=("pairs",),
            ),
            Probe(
                f"{name}.invariance",
                "Is a changed subject nearer to itself than to another subject?",
                trial=grids,
                measure=Invariance(),
                ability=f"recognise a subject after the change “{name}”",
                attribute=name,
                markers=("pairs",),
            ),
        ]
    return probes


PAIRS = OwnData("pairs", pair_probes)


@pytest.mark.pairs
@pytest.mark.probe(PAIRS)
def test_the_change_carries_over_or_is_ignored(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
