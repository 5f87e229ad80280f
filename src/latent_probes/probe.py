"""Probes and claims as values, and finding the built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeVar

from latent_probes.data.gallery import Gallery
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.errors import ProbeError
from latent_probes.gate.selection import marker_of
from latent_probes.measures.measure import Measure
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.results.schema import OWN_TOPIC, PHOTOS_TOPIC, ClaimResult, ClaimStatus
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.study import Analogy
from latent_probes.stimuli.trials import Trial
from latent_probes.trial_sources import DrawnTrials, ListedTrials, TrialSource

T = TypeVar("T")

SUITE = "latent_probes.probes"
#: What a twin's id adds to its probe's, and the marker that selects all twins.
TWIN_SUFFIX, TWIN_MARKER = "_on_photos", "twins"


@dataclass(frozen=True)
class FromGallery:
    """Queries that search a whole gallery of the user's photos. The probe's measure is a `GalleryMeasure`."""

    #: Gives the gallery. The default is the labelled photos of `--probe-photos`.
    read: Callable[[], Gallery] | None = None


@dataclass(frozen=True)
class Twin:
    """A probe's question, asked of the user's photos with the same measure. `--probe-twins` adds its row."""

    #: The question as it is asked of photos. The default is the probe's own.
    question: str = ""
    _: KW_ONLY
    #: A function that makes one trial from a `Sampler` and two photos. A photo's `draw()` gives a square image.
    trial: Callable[[Sampler, PhotoPair], Any]
    #: What a pass shows on photos. The default is the probe's own.
    ability: str = ""

    def __post_init__(self) -> None:
        if not callable(self.trial):
            raise ProbeError(f"A twin's trial must be a function of a Sampler and two photos, not {self.trial!r}.")


@dataclass(frozen=True, eq=False)
class Probe:
    """One row of the matrix: a question, the trials that ask it, and the measure that scores them."""

    #: The row's name, such as `size.invariance`. The word before the dot selects it with `-m`.
    id: str
    #: What it asks, as the report prints it.
    question: str = ""
    _: KW_ONLY
    #: A function that draws one trial from a `Sampler`, or a fixed list of trials, or `FromGallery()`.
    trial: Callable[[Sampler], Any] | Iterable[Any] | TrialSource | FromGallery
    #: How a trial is scored, such as `Invariance()`.
    measure: Measure
    #: A Hypothesis strategy of grids, or a function that gives one, in which to look for a counterexample.
    search: Any = None
    #: What a pass shows, as the end of the sentence "It can ...".
    ability: str = ""
    #: What changes along a row of the grid, such as "size".
    attribute: str = ""
    #: The heading under which the matrix shows it. The default is "Your photos" or "Your probes".
    topic: str = ""
    #: The id of another probe whose draws this one shares, so that their images are embedded once.
    draws_of: str | None = None
    #: Keep the patches on the first pass, for a probe that shares these images and needs them.
    keep_patches: bool = False
    #: Other words that select it with `-m`.
    markers: tuple[str, ...] = ()
    #: The same question, asked of the user's photos under `--probe-twins`.
    twin: Twin | None = None
    #: The study's own example of the question. The page opens on each encoder's answer to it.
    showcase: Analogy | None = None
    #: For a twin or another probe on photographs, the drawn probe whose question it asks.
    drawing: Probe | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise ProbeError(f"A probe's id is text such as 'size.invariance', not {self.id!r}.")
        if not isinstance(self.measure, Measure):
            raise ProbeError(f"The measure of {self.id} must be one such as Invariance(), not {self.measure!r}.")
        if not isinstance(self.twin, Twin | None):
            raise ProbeError(f"The twin of {self.id} must be Twin(question, trial=...), not {self.twin!r}.")
        if not isinstance(self.topic, str):
            raise ProbeError(f"The topic of {self.id} must be text such as 'Size', not {self.topic!r}.")
        if self.twin and self.searches_gallery:
            raise ProbeError(f"{self.id} searches photos already, so it can have no twin.")
        if hasattr(self.trial, "do_draw"):
            raise ProbeError("A strategy's draws are skewed, so it cannot give a score. Pass it as search=.")
        if not self.searches_gallery:
            _ = self.source  # checks the trial, and reads a generator once

    @property
    def searches_gallery(self) -> bool:
        return isinstance(self.trial, FromGallery)

    @cached_property
    def source(self) -> TrialSource:
        """Its trials, in the one form that the runner knows."""
        trial, as_trial = self.trial, self.measure.as_trial
        if isinstance(trial, FromGallery):
            raise ProbeError(f"{self.id} searches a whole gallery, so it has no separate trials to draw.")
        if isinstance(trial, TrialSource):
            return trial
        if callable(trial):
            return DrawnTrials(lambda rng: as_trial(trial(rng)), self.draws_of or self.id)
        if isinstance(trial, Iterable):
            object.__setattr__(self, "trial", listed := tuple(trial))  # so that a copy of the probe has them too
            return ListedTrials(listed, as_trial)
        raise ProbeError(f"The trial of {self.id} must be a function of a Sampler or a list, not {trial!r}.")

    @property
    def heading(self) -> str:
        """Its topic, or else that of the drawn probe that it follows, or else the default."""
        if self.topic:
            return self.topic
        if self.drawing:
            return self.drawing.heading
        return PHOTOS_TOPIC if self.searches_gallery or self.source.on_photos else OWN_TOPIC

    def draw(self, seed: int | str, index: int) -> Trial:
        """Trial number `index`. The same seed and index always give the same trial."""
        if not isinstance(self.source, DrawnTrials):
            raise ProbeError(f"The trials of {self.id} are not drawn one by one. Call sample() for them.")
        return self.source.draw(seed, index)

    def sample(self, seed: int, count: int) -> Sequence[Trial]:
        """The first `count` trials. Your files may give fewer, and a fixed list is returned whole."""
        return self.source.sample(seed, count)

    def strategy(self) -> Any:
        return self.search() if callable(self.search) else self.search


@dataclass(frozen=True, eq=False)
class OwnData:
    """A family of probes that options make from the user's data. One test, with this marker, runs them all."""

    marker: str
    probes: Callable[[Settings, PhotoLoader], list[Probe]]
    #: The ids of the probes that cannot run under these settings. A baseline that has them does not miss them.
    disabled: Callable[[Settings], list[str]] = lambda settings: []
    #: The ids of the probes that run only if the selection, the settings or the baseline names them.
    on_request: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Claim:
    """A statement about one model, which one test checks. A claim that is refuted fails the run, unless `known`."""

    #: The row's name, such as `analogy.dinov2`.
    id: str
    #: The statement, as the report prints it.
    sentence: str = ""
    _: KW_ONLY
    #: The claim in two or three words, for its cell of the matrix.
    gist: str = ""
    #: The figures and the answer that its source gives, to show beside the measured ones.
    published: Mapping[str, Any] = field(default_factory=dict)
    #: This project's test of a claim for which the study gives no figure.
    criterion: str = ""
    #: The expected outcome, if the claim is not expected to hold. That outcome does not fail the run.
    known: Literal["refuted", "unstable", "unchecked"] | None = None
    #: The model of the line-up that it is about, if that is not the word after the dot.
    about: str | None = None

    @property
    def model(self) -> str:
        return self.about or self.id.partition(".")[2]

    @property
    def is_retrieval(self) -> bool:
        return "retrieved" in self.published

    def result(self, encoder: str, status: ClaimStatus, **more: Any) -> ClaimResult:
        words = {"claim": self.id, "sentence": self.sentence, "gist": self.gist, "criterion": self.criterion}
        facts = {"encoder": encoder, "status": status, "published": dict(self.published) or None}
        return ClaimResult.model_validate(words | facts | more)


def suite_files() -> list[Path]:
    found = find_spec(SUITE)
    assert found is not None and found.origin is not None
    return sorted(Path(found.origin).parent.glob("test_*.py"))


def _in_suite(kind: type[T]) -> list[T]:
    """The values of this type that the files of `probes/` define."""
    modules = [import_module(f"{SUITE}.{file.stem}") for file in suite_files()]
    return list(dict.fromkeys(value for module in modules for value in vars(module).values() if type(value) is kind))


@cache
def built_in_probes() -> dict[str, Probe]:
    return {probe.id: probe for probe in sorted(_in_suite(Probe), key=lambda probe: probe.id)}


@cache
def built_in_claims() -> dict[str, Claim]:
    return {claim.id: claim for claim in _in_suite(Claim)}


@cache
def own_data_kinds() -> dict[str, OwnData]:
    return {kind.marker: kind for kind in _in_suite(OwnData)}


def built_in_words() -> dict[str, str]:
    """Each marker that selects built-in probes, with the first one's question."""
    words = {marker_of(name): probe.question for name, probe in reversed(built_in_probes().items())}
    words |= dict.fromkeys(own_data_kinds(), "probes on your own images")
    return words | {TWIN_MARKER: "Do the answers on drawings hold on your photos?"}


def is_built_in_probe(probe: Probe) -> bool:
    """Whether it is one of the suite's drawn probes, or the version of one on photographs."""
    drawn = probe.drawing or probe
    return built_in_probes().get(drawn.id) is drawn
