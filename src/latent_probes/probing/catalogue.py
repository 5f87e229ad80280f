"""What a probe is, and the built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latent_probes.probing import methods
from latent_probes.stimuli import samples
from latent_probes.stimuli.pairs import pair_grids
from latent_probes.stimuli.photos import photo_episodes
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.trials import Trial

if TYPE_CHECKING:
    from latent_probes.settings import Settings

Sample = Callable[[int, int], Sequence[Trial]]


@dataclass(frozen=True)
class Probe:
    id: str
    question: str
    #: From a seed and a count to that many trials, or as many as there are. Trial k never depends on the count.
    sample: Sample
    method: methods.Method
    markers: tuple[str, ...] = ()
    #: Gives the Hypothesis strategy of its search.
    strategy: Callable[[], Any] | None = None
    #: Keep the patches on the first pass, for this probe or one that shares its images.
    patches: bool = False
    tokenizers_only: bool = False
    #: Whether it runs on the user's files, and so has their sample size.
    own_data: bool = False


def seeded(stream: str, draw: Callable[[Sampler], Trial]) -> Sample:
    return lambda seed, count: [draw(Sampler(seed, stream, k)) for k in range(count)]


def _built_in(
    name: str, question: str, draw: Callable[[Sampler], Trial], method: methods.Method, strategy: str = "", **more: Any
) -> Probe:
    def search() -> Any:
        return getattr(import_module("latent_probes.stimuli.strategies"), strategy)()

    sample = seeded("analogy.colour" if draw is samples.colour_grid else name, draw)
    return Probe(name, question, sample, method, (name.partition(".")[0],), search if strategy else None, **more)


_ALL = [
    _built_in(
        "analogy.colour",
        "Does a colour change carry over to another shape?",
        samples.colour_grid,
        methods.transfer,
        "colour_grids",
        patches=True,
    ),
    _built_in(
        "hue.transfer",
        "Does a hue change carry over when brightness tells nothing?",
        samples.hue_grid,
        methods.transfer,
    ),
    _built_in(
        "counting.transfer",
        "Does a change of count carry over to another colour?",
        samples.counting_grid,
        methods.transfer,
        "counting_grids",
    ),
    _built_in(
        "counting.equal_area", "Does it count, or does it measure ink?", samples.equal_area_grid, methods.transfer
    ),
    _built_in(
        "lighting.transfer",
        "Does night carry over from one scene to another?",
        samples.lighting_grid,
        methods.transfer,
        "lighting_grids",
    ),
    _built_in(
        "spatial.invariance",
        "Is a moved object nearer to itself than to another in its old place?",
        samples.spatial_grid,
        methods.invariance,
        "spatial_grids",
    ),
    _built_in(
        "heatmap.confined",
        "Does a colour change stay on the object?",
        samples.colour_grid,
        methods.confinement,
        patches=True,
    ),
    _built_in(
        "clusters.by_class",
        "Do nearest neighbours share the shape, whatever the colour?",
        samples.cluster_episode,
        methods.nearest_neighbour,
    ),
    _built_in(
        "substitution.local",
        "Does a token swap change the object and leave the background alone?",
        samples.colour_grid,
        methods.substitution,
        tokenizers_only=True,
    ),
]
BUILT_IN = {probe.id: probe for probe in _ALL}


def _from_files(read: Callable[..., Sequence[Trial]], source: Path) -> Sample:
    return cache(lambda seed, count: read(source, count=count, seed=seed))


def own_data_probes(settings: Settings) -> list[Probe]:
    """The probes that `--probe-photos` and `--probe-pairs` add."""
    probes = []
    if settings.photos:
        question, sample = (
            "Do a photo's nearest neighbours share its class?",
            _from_files(photo_episodes, settings.photos),
        )
        probes.append(Probe("photos.by_class", question, sample, methods.nearest_neighbour, ("photos",), own_data=True))
    for name, source in settings.pairs.items():
        sample = _from_files(pair_grids, source)
        for method, question in [
            (methods.transfer, "Does the change carry over from one subject to another?"),
            (methods.invariance, "Is a changed subject nearer to itself than to another subject?"),
        ]:
            probes.append(Probe(f"{name}.{method.__name__}", question, sample, method, ("pairs",), own_data=True))
    return probes
