"""Probes and claims as values, and finding the built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeVar

from latent_probes.errors import ProbeError
from latent_probes.gate.demands import word_of
from latent_probes.measures.measure import Measure
from latent_probes.options.settings import Settings
from latent_probes.results.records import ClaimResult, ClaimStatus
from latent_probes.stimuli.galleries import Gallery
from latent_probes.stimuli.rosters import Roster
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.study import Analogy
from latent_probes.stimuli.subjects import Couple
from latent_probes.stimuli.trials import Trial

T = TypeVar("T")

SUITE = "latent_probes.probes"
#: What a twin's id adds to its probe's, and the marker that selects all twins.
TWIN_SUFFIX, TWIN_MARKER = "_on_photos", "twins"


@dataclass(frozen=True)
class FromFiles:
    """Trials cut from the user's data. `read(seed=, count=)` gives up to that many, at `--probe-photo-trials`."""

    read: Callable[..., Sequence[Trial]]
    #: With the same arguments, what the user should know of how the data was read.
    notes: Callable[..., Sequence[str]] | None = None
    #: `again(roster, seed)` gives an earlier run's trials, with None for each that has lost a photo, and the marks of
    #: the lost photos. `total` counts the photos that there are now.
    again: Callable[[Roster, int], tuple[Sequence[Trial | None], set[str]]] | None = None
    total: Callable[[], int] = lambda: 0
    #: How many photos of these trials are on the gallery's side of a split.
    in_gallery: Callable[[Sequence[Trial]], int] = lambda trials: 0
    #: The trials that the data can give, where it is a fixed set.
    most: int | None = None


@dataclass(frozen=True)
class FromGallery:
    """Queries that search a whole gallery of the user's photos. The probe's measure is a `GalleryMeasure`."""

    #: Without it, the labelled photos of `--probe-photos`.
    read: Callable[[], Gallery] | None = None


@dataclass(frozen=True)
class Twin:
    """A probe's question, asked of the user's photos with the same measure. `--probe-twins` adds its row."""

    #: The question as it is asked of photos. The default is the probe's own.
    question: str = ""
    _: KW_ONLY
    #: A function that makes one trial from a `Sampler` and two photos. A photo's `draw()` gives a square image.
    trial: Callable[[Sampler, Couple], Any]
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
    trial: Callable[[Sampler], Any] | Iterable[Any] | FromFiles | FromGallery
    #: How a trial is scored, such as `Invariance()`.
    measure: Measure
    #: A Hypothesis strategy of grids, or a function that gives one, in which to look for a counterexample.
    search: Any = None
    #: What a pass shows, as the end of the sentence "It can ...".
    ability: str = ""
    #: What changes along a row of the grid, such as "size".
    attribute: str = ""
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
    #: For a probe on photographs, the drawn one whose question it asks.
    drawing: Probe | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise ProbeError(f"A probe's id is text such as 'size.invariance', not {self.id!r}.")
        if not isinstance(self.measure, Measure):
            raise ProbeError(f"The measure of {self.id} must be one such as Invariance(), not {self.measure!r}.")
        if not isinstance(self.twin, Twin | None):
            raise ProbeError(f"The twin of {self.id} must be Twin(question, trial=...), not {self.twin!r}.")
        if self.twin and isinstance(self.trial, FromGallery):
            raise ProbeError(f"{self.id} searches photos already, so it can have no twin.")
        if hasattr(self.trial, "do_draw"):
            raise ProbeError("A strategy's draws are skewed, so it cannot give a score. Pass it as search=.")
        if isinstance(self.trial, Iterable) and not callable(self.trial):
            object.__setattr__(self, "trial", tuple(self.trial))  # a generator would serve one encoder only
        elif not callable(self.trial) and not isinstance(self.trial, FromFiles | FromGallery):
            raise ProbeError(f"The trial of {self.id} must be a function of a Sampler or a list, not {self.trial!r}.")

    def draw(self, seed: int | str, index: int) -> Trial:
        """Trial number `index`. The same seed and index always give the same trial."""
        assert callable(self.trial)
        return self.measure.as_trial(self.trial(Sampler(seed, self.draws_of or self.id, index)))

    def sample(self, seed: int, count: int) -> Sequence[Trial]:
        """The first `count` trials. Your files may give fewer, and a fixed list is returned whole."""
        if isinstance(self.trial, FromGallery):
            raise ProbeError(f"{self.id} searches a whole gallery, so it has no separate trials to draw.")
        if isinstance(self.trial, FromFiles):
            return self.trial.read(seed=seed, count=count)
        if callable(self.trial):
            return [self.draw(seed, index) for index in range(count)]
        return [self.measure.as_trial(trial) for trial in self.trial]

    def strategy(self) -> Any:
        return self.search() if callable(self.search) else self.search


@dataclass(frozen=True, eq=False)
class OwnData:
    """The probes that some options make from the user's data. One test, with this marker, runs them all."""

    marker: str
    probes: Callable[[Settings], list[Probe]]
    #: The ids of those that these settings leave nothing to ask. They count as left out on purpose.
    idle: Callable[[Settings], list[str]] = lambda settings: []
    #: The ids of those that run only if the selection or the settings name them, or the baseline has them.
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
    #: For a claim that the study makes in words. The criterion is this project's.
    criterion: str = ""
    #: What earlier runs found, if not that it holds. Finding that again is no surprise.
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
    words = {word_of(name): probe.question for name, probe in reversed(built_in_probes().items())}
    return words | {TWIN_MARKER: "Do the answers on drawings hold on your photos?"}


def is_built_in_probe(probe: Probe) -> bool:
    """Whether it is one of the drawn probes of the suite, or asks such a one's question of photographs."""
    drawn = probe.drawing or probe
    return built_in_probes().get(drawn.id) is drawn
