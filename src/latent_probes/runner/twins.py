"""`--probe-twins`: a drawn probe's twin, as a probe on the user's photos."""

from __future__ import annotations

from latent_probes.gate.demands import word_of
from latent_probes.probe import TWIN_MARKER, TWIN_SUFFIX, FromFiles, Probe
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.stimuli.rosters import Roster
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.subjects import Couple, couples, couples_again, derived_from
from latent_probes.stimuli.trials import Trial


def twin_probe(drawing: Probe, photos: OwnPhotos) -> Probe:
    twin, name = drawing.twin, drawing.id + TWIN_SUFFIX
    assert twin is not None

    def trial(couple: Couple, seed: int, index: int) -> Trial:
        return derived_from(couple, drawing.measure.as_trial(twin.trial(Sampler(seed, name, index), couple)))

    def read(*, seed: int, count: int) -> list[Trial]:
        return [trial(pair, seed, index) for index, pair in enumerate(couples(photos.album(), count=count, seed=seed))]

    def again(roster: Roster, seed: int) -> tuple[list[Trial | None], set[str]]:
        pairs, lost = couples_again(photos.album(roster.rules), roster, seed)
        return [trial(pair, seed, index) if pair else None for index, pair in enumerate(pairs)], lost

    return Probe(
        name,
        twin.question or drawing.question,
        trial=FromFiles(read, lambda seed, count: photos.album().notes, again, photos.count),
        measure=drawing.measure,
        ability=twin.ability or drawing.ability,
        attribute=drawing.attribute,
        markers=(*(drawing.markers or [word_of(name)]), "photos", TWIN_MARKER),
        drawing=drawing,
    )
