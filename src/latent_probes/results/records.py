"""The rows of `results.json`, and `Findings`, which holds them."""

from __future__ import annotations

import hashlib
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, model_validator

from latent_probes.common.limits import MOST_TRIALS
from latent_probes.numerics.stats import BAR, Verdict
from latent_probes.results.earlier import with_figures
from latent_probes.results.readings import LostPhotos, PhotoSet, Reading, Record, Share, StoredRanking, TrialValues

Base64: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*=*$")]
ClaimStatus: TypeAlias = Literal["confirmed", "refuted", "unstable", "not-run"]
Outcome: TypeAlias = Literal["regressed", "shifted", "undecided", "improved", "unchanged", "incomparable"]
Ruling: TypeAlias = Literal["regressed", "undecided", "possible loss", "small loss", "level", "small gain", "improved"]
GapStatus: TypeAlias = Literal["not-run", "not-applicable", "error"]
ImageKind: TypeAlias = Literal["gallery", "photos", "drawings"]
_SPELLINGS = {"clip": "CLIP", "siglip": "SigLIP", "dinov2": "DINOv2", "vit": "ViT"}


class Block(Record):
    """A column that reads one block of another column's model."""

    of: str
    number: int


class Compressed(Record):
    """A column that holds another column's vectors as an index would store them."""

    of: str
    #: int8, binary, or the number of dimensions that are kept.
    method: str


class EncoderInfo(Record):
    spec: str
    status: Literal["ok", "unavailable", "error"]
    reason: str | None = None
    fingerprint: str | None = None
    readout: str | None = None
    forward_passes: int = 0
    cache_hits: int = 0
    tokenizer: bool = False
    stand_in: bool = False
    sweep: str | None = None
    block: Block | None = None
    compressed: Compressed | None = None
    #: Whether it is an exported graph, which may compute something else than the readout that it inherits.
    export: bool = False
    #: Whether its vectors are whole numbers of the kind that packed bits are.
    may_be_packed: bool = False
    device: str | None = None
    dtype: str | None = None
    preprocessing: str | None = None
    #: The vectors of some fixed images, as little-endian float16, and the widest distance among the first four.
    anchors: list[Base64] = []
    spread: float | None = None
    #: The first two of them under each other readout, by which a baseline can tell that a later model pools wrongly.
    other_readouts: dict[str, list[Base64]] = {}
    notes: list[str] = []

    @property
    def rests_on(self) -> str | None:
        """The column whose forward passes it shares, as one of its blocks or as its vectors compressed."""
        view = self.block or self.compressed
        return view.of if view else None

    @property
    def control(self) -> bool:
        """Whether it is there for scale, and cannot be shipped: the stand-in, raw pixels or untrained weights."""
        return self.stand_in or self.spec.startswith(("random:", "pixels+")) or self.spec == "pixels"


class Panel(Record):
    role: str
    label: str
    #: A key of `pictures`.
    picture: str | None = None
    #: Whether the label is all there is to show, as for a caption.
    words: bool = False


class Example(Record):
    caption: str
    panels: list[Panel]
    replay: str | None = None


class ClassRate(Record):
    rate: Share
    interval: tuple[float, float]
    trials: int


class WorstSlice(Record):
    """The value with the lowest rate, and how far it lies below all the other queries."""

    value: str
    gap: float
    interval: tuple[float, float]


class GalleryInfo(Record):
    #: `--probe-gallery`, if it was set, and the photos and queries that there were.
    limit: int | None = Field(ge=2)
    photos: int
    queries: int
    #: For a sample, the number of photos that it was drawn from.
    sampled_from: int | None = None
    #: The copies that were found, and how many of them are the gallery's copies of queries.
    copies: int = 0
    leaked: int = 0
    #: The share of queries whose nearest photo is another query, and the share that are that one's nearest too.
    overlap: Share = 0.0
    mutual: Share = 0.0
    #: Without labels, a changed query's right answer is its own original.
    labelled: bool = True
    #: The column whose vectors the gallery held, where a probe sets two checkpoints against each other.
    indexed_by: str | None = None
    #: Whether this is the search itself, with nothing changed. Reports lead with it.
    plain: bool = False


class RescoredBaseline(Record):
    """The baseline's result on the photos that remain, with the fields that the gate reads."""

    #: The `identity` of the baseline's result, since it holds for no other.
    of: str
    figures: list[Reading]
    trials: list[TrialValues]
    slice_trials: dict[str, list[TrialValues]] = {}


class CellRecord(Record):
    probe: str
    encoder: str


class ProbeResult(CellRecord):
    verdict: Verdict
    score: Share
    interval: tuple[float, float]
    #: The score, and then the measure's other figures. The gate, the ranking and the reports read these.
    figures: list[Reading] = Field(min_length=1)
    #: What a reader needs to make sense of the score, as the end of a sentence.
    detail: str = ""
    question: str = ""
    #: What a pass shows, as the end of "It can ...", and what the grid varies, whose share is measured.
    ability: str = ""
    attribute: str = ""
    markers: list[str] = []
    built_in: bool = False
    #: The node id of the user's test, without its encoder.
    test: str | None = None
    #: Whether the number of trials could depend on their scores, so that the interval is the one valid at any stop.
    sequential: bool = False
    #: The number of trials asked for. Repeats, or a lack of data, leave fewer.
    asked: int | None = Field(default=None, le=MOST_TRIALS)
    #: The number of independent trials, where shared photos make it less than the number of trials.
    independent: int | None = None
    #: The option that gives it more trials. None where only more data would.
    grows_with: Literal["trials", "photo_trials", "gallery"] | None = None
    #: Whether its trials are the user's photos, and which: a key of `photo_sets`.
    on_photos: bool = False
    photo_set: str | None = None
    #: Whether its trials are drawings. For one on photographs, the id of the drawn probe whose question it asks.
    drawn: bool = False
    twin_of: str | None = None
    #: The photos that were added since the baseline, and were left out so as to run on the baseline's.
    new_photos: int = 0
    lost_photos: LostPhotos | None = None
    rescored_baseline: RescoredBaseline | None = None
    #: For small trials of a split data set, how many photos are the gallery's, which a model may have memorised.
    gallery_photos: int = 0
    #: How many of its queries the encoder's fix was fitted on, which flatters it.
    fitted_queries: int = 0
    #: For a failing cell, the command that tries to fix it.
    fix: str | None = None
    #: In a baseline, the lowest and highest value that was accepted of each figure on these trials.
    accepted: dict[str, tuple[float, float]] = {}
    #: The change that the gate lets pass by default, where its measure has one of its own.
    tolerance: float | None = None
    #: The rate that the run required of it, if any.
    required: float | None = None
    trials_to_settle: int | None = None
    margin: float = 0.0
    share: float | None = None
    controls: dict[str, float] = {}
    by_class: dict[str, ClassRate] = {}
    #: Set where a whole gallery was searched. The score is then over queries, and a trial is a query or a group.
    gallery: GalleryInfo | None = None
    metrics: dict[str, float] = {}
    #: By column and value. `slice_trials` has each trial's queries of one value, under "COLUMN = VALUE".
    slices: dict[str, dict[str, ClassRate]] = {}
    worst_slices: dict[str, WorstSlice] = {}
    slice_trials: dict[str, list[TrialValues]] = {}
    notes: list[str] = []
    trials: list[TrialValues] = Field(min_length=1)
    rankings: list[StoredRanking] = []
    #: The sample's hardest case, and the search's simplest failing one.
    example: Example | None = None
    counterexample: Example | None = None
    #: A gallery's worst misses after `example`.
    misses: list[Example] = []

    @model_validator(mode="before")
    @classmethod
    def _read_earlier_releases(cls, cell: Any) -> Any:
        try:
            return cell if "figures" in cell else with_figures(cell)
        except (KeyError, TypeError) as error:
            raise ValueError(f"a key is missing or has another type ({error})") from error

    @property
    def bar(self) -> float:
        return BAR if self.figures[0].bar is None else self.figures[0].bar

    @property
    def on_drawings(self) -> bool:
        """Earlier releases did not record it, but all their built-in probes were drawn."""
        return self.drawn or (self.built_in and not self.on_photos)

    @property
    def on_own_photos(self) -> bool:
        """Whether it is a task of the user's, to which the usual bar need not apply. A twin's question is ours."""
        return self.on_photos and not self.twin_of

    @property
    def identity(self) -> str:
        """A digest of its trials and their values."""
        values = [(trial.digest, trial.rate, trial.margin) for trial in self.trials]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]

    @property
    def must_pass_by_loss(self) -> bool:
        """Whether it is required at its own bar, and its verdict is on its loss."""
        loss = self.figures[0].loss
        return self.required == self.bar and loss is not None and loss.allowed is not None

    def figure(self, name: str) -> Reading | None:
        return next((figure for figure in self.figures if figure.name == name), None)

    def shares_photos_with(self, other: ProbeResult) -> bool:
        """Whether the two ran on the same photos of the user's, as far as both go. Drawings are always shared."""
        same = (one.digest == two.digest for one, two in zip(self.trials, other.trials, strict=False))
        return not (self.on_photos or other.on_photos) or all(same)

    @property
    def falls_short(self) -> bool:
        """Whether it was required, and its interval is not wholly above the required rate."""
        if self.must_pass_by_loss:
            return self.verdict != "pass"
        return self.required is not None and self.interval[0] <= self.required


class SearchResult(CellRecord):
    images: int
    #: Whether the budget cut the search or its shrinking short.
    exhausted: bool
    counterexample: Example | None = None


class Gap(CellRecord):
    """A probe, or its search, that gave no result."""

    status: GapStatus
    reason: str
    search: bool = False
    question: str = ""
    #: Whether the run required the probe.
    required: bool = False


class Seeds(Record):
    count: int
    held: int
    ranges: dict[str, tuple[float, float]] = {}
    retrieved: dict[str, int] = {}


class ClaimResult(Record):
    claim: str
    encoder: str
    status: ClaimStatus
    sentence: str = ""
    gist: str = ""
    criterion: str = ""
    published: dict[str, Any] | None = None
    measured: dict[str, Any] | None = None
    seeds: Seeds | None = None
    #: The target's cosine under each readout, for a model that has several.
    readouts: dict[str, float] = {}
    reason: str | None = None
    error: bool = False
    #: Whether this outcome failed its test.
    surprise: bool = False


class Difference(Record):
    old: float
    new: float
    interval: tuple[float, float]


class FigureChange(Difference):
    """A figure on two checkpoints: of the whole, or of one class or subgroup."""

    name: str
    label: str
    kind: Literal["figure", "class", "subgroup"] = "figure"
    #: The class, or the subgroup as "COLUMN = VALUE", and its trials.
    part: str = ""
    trials: int = 0
    #: The way that is better, and what the gate made of the move.
    better: Literal["higher", "lower", "steady"] = "higher"
    ruling: Ruling = "level"

    @property
    def harm(self) -> float:
        """How far it moved the wrong way."""
        rise = self.new - self.old
        return {"higher": -rise, "lower": rise, "steady": abs(rise)}[self.better]


class Creep(Record):
    """A figure that lies past the tolerance from the best value that was ever accepted."""

    label: str
    best: float
    new: float


class Comparison(CellRecord):
    against: str
    change: Outcome
    fails: bool
    reason: str = ""
    direction: str = "higher"
    #: An `unchanged` probe that moved the wanted way significantly, but by no more than the tolerance.
    small_gain: bool = False
    #: The same, the other way. A loss in one figure outweighs a gain in another.
    small_loss: bool = False
    #: The trials compared, and those that the baseline holds.
    trials: int = 0
    baseline_trials: int = 0
    scores: tuple[float, float] | None = None
    score: Difference | None = None
    margin: Difference | None = None
    share: Difference | None = None
    #: Each figure; each class and subgroup that regressed; and the class and the subgroup that fell most.
    figures: list[FigureChange] = []
    creep: list[Creep] = []
    #: The moves of the margin and the share that did not count.
    notes: list[str] = []
    most_changed: list[str] = []

    @property
    def word(self) -> str:
        """The change as a reader is shown it. A fall past the tolerance is never just "unchanged"."""
        if self.change == "unchanged" and any(f.ruling == "possible loss" for f in self.figures if f.kind == "figure"):
            return "possible loss"
        if self.small_loss and self.change == "unchanged":
            return "small loss"
        return "small gain" if self.small_gain else self.change

    @model_validator(mode="after")
    def _read_earlier_releases(self) -> Comparison:
        """They compared the score alone."""
        if not self.figures and (score := self.score):
            better = "higher" if self.direction == "ignored" else self.direction
            self.figures = [
                FigureChange.model_validate({"name": "score", "label": "score", "better": better} | dict(score))
            ]
        return self


class Drift(Record):
    encoder: str
    against: str
    #: The lowest cosine between an anchor's old and new vector. None where their sizes differ.
    cosine: float | None
    fails: bool
    #: Whether an index of the old vectors is shown to need building again.
    reindex: bool = False
    reason: str
    differences: list[str] = []


class Closeness(Record):
    """How far an encoder's vectors of some images agree with those of what it is gated against."""

    encoder: str
    against: str
    images: int = 0
    #: None where the vectors differ in size.
    mean_cosine: float | None = None
    lowest_cosine: float | None = None
    #: The mean share of an image's `neighbours` nearest that are still among them.
    neighbours: int = 0
    neighbours_kept: Share | None = None


class Agreement(Closeness):
    """On one gallery, or on one probe's trials."""

    image_set: str
    kind: ImageKind
    queries: int = 0


class Parity(Closeness):
    """On all the run's images, or on the anchors where the old model was not run. A `cause` fails the gate."""

    in_baseline: bool = False
    over: Literal["images", "anchors"] = "anchors"
    cause: Literal["channel-order", "normalisation", "crop", "interpolation", "readout"] | None = None
    #: The end of "new matches old when ...", and the mean cosine of the anchors then.
    when: str = ""
    cosine_then: float | None = None
    #: A digest of the old anchors, since a cause holds against no other encoder.
    against_anchors: str = ""


class FailedTest(Record):
    """A test that failed for a reason that no other row records, such as an assertion of the user's own."""

    test: str
    encoder: str | None = None


#: The figure of an encoder's answer to the study's own example, which the page opens on.
ANSWER = "answer"


class Exhibit(Record):
    """What one encoder contributes to one figure."""

    figure: str
    encoder: str
    data: dict[str, Any]


class Findings(Record):
    """What a test found. Tests send these to the controller, which adds them up."""

    encoders: dict[str, EncoderInfo] = {}
    claims: list[ClaimResult] = []
    #: The study's claims asked of other models, and the user's own claims. They never count among the 26.
    extensions: list[ClaimResult] = []
    results: list[ProbeResult] = []
    searches: list[SearchResult] = []
    gaps: list[Gap] = []
    #: Cells that the baseline has or the settings require, and that were left out on purpose.
    left_out: list[Gap] = []
    failed_tests: list[FailedTest] = []
    comparison: list[Comparison] = []
    drift: list[Drift] = []
    parity: list[Parity] = []
    agreements: list[Agreement] = []
    exhibits: list[Exhibit] = []
    #: What the user should know of how their photos and pairs were read.
    data_notes: list[str] = []
    photo_sets: dict[str, PhotoSet] = {}
    #: PNG files by digest.
    pictures: dict[str, Base64] = {}

    def get(self, probe: str, encoder: str | None = None) -> ProbeResult | None:
        """One cell of the matrix. With no encoder named, the first that has the probe."""
        return next((r for r in self.results if r.probe == probe and encoder in (None, r.encoder)), None)

    def ranked(self) -> list[ProbeResult]:
        """The cells that are set against each other. Searching another's index shows nothing of one's own worth,
        and nor does finding the photos that one was fitted or may have been trained on."""
        broken = {(gap.probe, gap.encoder) for gap in self.gaps if gap.status == "error"}
        rivals = {name for name, info in self.encoders.items() if not info.rests_on and not info.control}
        sound = [r for r in self.results if r.encoder in rivals and (r.probe, r.encoder) not in broken]
        unseen = [r for r in sound if not r.fitted_queries and not r.gallery_photos]
        return [r for r in unseen if not (r.gallery and r.gallery.indexed_by)]

    def faults(self) -> dict[str, Parity]:
        """By encoder, the differences that a known fault explains."""
        return {row.encoder: row for row in self.parity if row.cause}

    def new_photos(self) -> dict[int, list[str]]:
        """The probes that left out photos which the baseline lacks, by their number.

        Only a gallery has opened them all, and so knows a copy from a new photo.
        """
        probes: dict[int, list[str]] = {}
        for result in (result for result in self.results if result.new_photos):
            surer = (r for r in self.results if r.gallery and r.markers == ["photos"] and "photos" in result.markers)
            count = (result if result.gallery else next(surer, result)).new_photos
            if count and result.probe not in probes.setdefault(count, []):
                probes[count].append(result.probe)
        return probes

    def spoken(self, probe: str) -> str:
        """Its id for a sentence, which must not let a result on drawings read as one on photographs."""
        return f"{probe} on drawings" if (result := self.get(probe)) and result.on_drawings else probe

    def proper(self, encoder: str) -> str:
        """The name for a sentence, in which a model of the line-up is spelt as its makers spell it."""
        info = self.encoders.get(encoder)
        return _SPELLINGS[encoder] if encoder in _SPELLINGS and info and info.spec == encoder else self.label(encoder)

    def label(self, encoder: str) -> str:
        """The name to show. The stand-in never appears without saying what it is."""
        info = self.encoders.get(encoder)
        return f"{encoder} (stand-in)" if info and info.stand_in else encoder
