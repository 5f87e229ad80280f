"""The rows of `results.json`, and `PartialResults`, which holds them. `results.py` has the rest of the file.

A field's name is its stored key. A *cell* is one probe on one encoder. A *figure* is a number that a probe reports and
the gate compares, such as recall@1 or mAP; the first is its *score*.
"""

from __future__ import annotations

import hashlib
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, SerializerFunctionWrapHandler, model_serializer

from latent_probes.common.limits import MAX_TRIALS
from latent_probes.data.manifest import Manifest
from latent_probes.encoders.base import CUSTOM
from latent_probes.numerics.breaking_point import CurveOutcome
from latent_probes.numerics.intervals import BAR, Verdict
from latent_probes.numerics.paired import Change

Proportion: TypeAlias = Annotated[float, Field(ge=0, le=1)]
#: A trial's value of a figure, and its weight in that figure.
WeightedValue: TypeAlias = tuple[Proportion, Annotated[float, Field(ge=0)]]
Base64: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*=*$")]
GapStatus: TypeAlias = Literal["not-run", "not-applicable", "error"]
ClaimStatus: TypeAlias = Literal["confirmed", "refuted", "unstable", "not-run"]
#: What the gate made of a whole probe, and of one of its figures.
Outcome: TypeAlias = Literal["regressed", "shifted", "undecided", "improved", "unchanged", "incomparable"]
Ruling: TypeAlias = Literal["regressed", "undecided", "possible loss", "small loss", "level", "small gain", "improved"]
Better: TypeAlias = Literal["higher", "lower", "steady"]
ImageKind: TypeAlias = Literal["gallery", "photos", "drawings"]

#: The figures that `ProbeResult.metrics` has under another name.
METRIC_NAMES = {"map": "mean_average_precision"}
#: The `PlotData.figure` of an encoder's answer to the study's own analogy, with which the page opens.
ANSWER = "answer"
#: The probe from whose vectors the scan works.
SCANNED_PROBE = "photos.retrieval"
_DISPLAY_NAMES = {"clip": "CLIP", "siglip": "SigLIP", "dinov2": "DINOv2", "vit": "ViT"}


#: The topics of probes that name none.
PHOTOS_TOPIC, OWN_TOPIC = "Your photos", "Your probes"


class Record(BaseModel):
    """The base of all that is stored. Unknown keys, as from a later release, are kept."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, validate_by_name=True, defer_build=True)


class CellRecord(Record):
    probe: str
    encoder: str


# Encoders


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
    """One column of the matrix: a model, one of its blocks, or its compressed vectors."""

    spec: str
    status: Literal["ok", "unavailable", "error"]
    reason: str | None = None
    fingerprint: str | None = None
    readout: str | None = None
    forward_passes: int = 0
    cache_hits: int = 0
    tokenizer: bool = False
    #: Whether it is the k-means tokenizer that stands in for VAR's.
    stand_in: bool = False
    sweep: str | None = None
    block: Block | None = None
    compressed: Compressed | None = None
    #: Whether it is an exported graph, which may compute something else than the readout that it inherits.
    export: bool = False
    #: A digest of a head that is in its checkpoint, and was not run.
    head_digest: str | None = None
    device: str | None = None
    dtype: str | None = None
    preprocessing: str | None = None
    #: The vectors of some fixed images (see `anchors.py`), and the largest distance among the first four.
    anchors: list[Base64] = []
    spread: float | None = None
    #: The first two anchors under each other readout. They let a baseline recognise a later model that pools wrongly.
    other_readouts: dict[str, list[Base64]] = {}
    notes: list[str] = []

    @property
    def parent(self) -> str | None:
        """The column that it is a block or a compression of, if any."""
        view = self.block or self.compressed
        return view.of if view else None

    @property
    def control(self) -> bool:
        """Whether it is only a point of reference, not a model to ship: the stand-in, raw pixels or random weights."""
        return self.stand_in or self.spec.startswith(("random:", "pixels+")) or self.spec == "pixels"

    @property
    def opaque(self) -> bool:
        """Whether what it computes cannot be inspected: an exported graph, a server or a user's function."""
        return self.export or self.readout == CUSTOM

    @property
    def deployed_as(self) -> Literal["a server", "an export"] | None:
        """The form in which a checkpoint was deployed, if it is one that may give nothing but image vectors."""
        if self.device == "server":
            return "a server"
        return "an export" if self.export else None

    def may_be_miswired(self, old: EncoderInfo) -> bool:
        """Whether it may be a deployment of the checkpoint `old`, so that a difference may be a fault in its wiring."""
        return self.opaque and not old.opaque


# The user's photos


class LostPhotos(Record):
    """The baseline's photos that were removed, edited, or given another label or group."""

    count: int
    of: int
    #: Where the first few were, such as "line 17".
    places: list[str]
    #: Why the baseline could not be compared on the remaining photos. Empty if it was.
    obstacle: str = ""


class GalleryInfo(Record):
    """The gallery and the queries of a search."""

    #: `--probe-gallery`, if it was set.
    limit: int | None = Field(ge=2)
    photos: int
    queries: int
    #: For a probe that takes a sample of the gallery's queries, how many it takes at most.
    max_queries: int | None = Field(default=None, ge=1)
    #: For a sample, the number of photos that it was drawn from.
    sampled_from: int | None = None
    #: The copies that were found, and how many of them are the gallery's copies of queries.
    copies: int = 0
    leaked: int = 0
    #: The proportion of queries whose nearest photo is another query, and that are that one's nearest too.
    overlap: Proportion = 0.0
    mutual: Proportion = 0.0
    #: Without labels, a changed query's right answer is its own original.
    labelled: bool = True
    #: The column that embedded the gallery, where one checkpoint's queries search another's index.
    indexed_by: str | None = None
    #: Whether this is the plain search, with unchanged queries in the encoder's own index.
    plain: bool = False


class StoredRanking(Record):
    """One query's `numerics.retrieval.Ranking`. Photos are numbered by the order of their digests in the `Manifest`."""

    query: str
    #: A digest of what else its answer depends on, such as the level of a change.
    terms: str
    matches: list[NonNegativeInt]
    rivals: list[NonNegativeInt]
    ahead: list[NonNegativeInt]


# What is shown, and never gated


class Panel(Record):
    """One picture of an example."""

    role: str
    label: str
    #: A key of `pictures`.
    picture: str | None = None
    #: Whether the label is all there is to show, as for a caption.
    words: bool = False


class Example(Record):
    """A captioned row of pictures, with the command that replays it if there is one."""

    caption: str
    panels: list[Panel]
    replay: str | None = None


class Table(Record):
    """Rows that a measure returns beside its figures. They are shown, and never gated."""

    title: str
    headings: list[str]
    rows: list[list[str | int | float | None]]
    note: str = ""


class CurveResult(CellRecord):
    """A figure at several levels of something, such as blur. It is shown, and never gated."""

    #: What the two axes are called.
    level_label: str = ""
    value_label: str = ""
    levels: list[float]
    values: list[Proportion]
    #: The 95% interval of each value.
    intervals: list[tuple[float, float]] = []
    #: Set where a breaking point was looked for. The levels then run from mild to harsh.
    outcome: CurveOutcome | None = None
    #: The value with nothing changed.
    clean: Proportion | None = None
    #: In the unit of the levels, with its 95% interval, which stops at their ends. None if it never breaks, or if
    #: `clean` is near chance.
    breaking_point: float | None = None
    interval: tuple[float, float] | None = None
    #: What follows a level, such as "px", and the outcome in a sentence.
    unit: str = ""
    summary: str = ""

    @property
    def key(self) -> tuple[str, str, str, str]:
        """What identifies a curve. One cell may have several, on different axes."""
        return self.probe, self.encoder, self.level_label, self.value_label


class PlotData(Record):
    """One encoder's data for one of the report's plots, which `figure` names."""

    figure: str
    encoder: str
    data: dict[str, Any]


# A probe's result


class TrialValues(Record):
    """One independent trial. In a search, that is a query or a group of queries."""

    index: int = Field(ge=0, lt=MAX_TRIALS)
    #: A digest of its images. Two trials are compared only if it is the same.
    digest: str
    label: str = ""
    #: The value of the first figure, the score.
    rate: Proportion
    #: The diagnostics of `numerics.distances.margin` and `share`.
    margin: float = Field(ge=-1, le=1)
    share: Proportion | None = None
    #: Its weight in the score. None where trials weigh alike, and in the files of release 0.2.
    weight: float | None = Field(default=None, ge=0)
    #: The other figures, by name.
    figures: dict[str, WeightedValue] = {}
    #: The score within each class. The order depends only on the pixels, so it survives renaming the classes.
    classes: dict[str, WeightedValue] = {}

    @model_serializer(mode="wrap")
    def _omit_empty_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional = ("weight", "figures", "classes")
        return {key: value for key, value in dump(self).items() if key not in optional or value not in (None, {})}


class Loss(Record):
    """How far a figure is below `before`, its value on the same queries under other `conditions`."""

    conditions: str
    before: Proportion
    value: float
    interval: tuple[float, float]
    #: If set, the verdict is on the loss: its whole interval must be under this to pass.
    allowed: float | None = None


class MetricValue(Record):
    """One figure of one cell."""

    name: str
    label: str
    value: Proportion
    interval: tuple[float, float] | None = None
    direction: Literal["higher", "lower"] = "higher"
    #: The rate that the whole interval must be above to pass. Only the score has one.
    bar: float | None = None
    #: Variance inflation factor for correlated trials.
    inflation: float = Field(default=1.0, ge=1)
    loss: Loss | None = None


class SubsetRate(Record):
    """The score within one class or subgroup."""

    rate: Proportion
    interval: tuple[float, float]
    trials: int


class WorstSlice(Record):
    """A column's value with the lowest rate, and how far that lies below the rate of all other queries."""

    value: str
    gap: float
    interval: tuple[float, float]


class RescoredBaseline(Record):
    """The baseline's result, scored again without its lost photos. It has only the fields that the gate reads."""

    #: The `identity` of the result that was scored again.
    of: str
    figures: list[MetricValue]
    trials: list[TrialValues]
    slice_trials: dict[str, list[TrialValues]] = {}


class ProbeResult(CellRecord):
    """What one probe measured on one encoder."""

    verdict: Verdict
    score: Proportion
    interval: tuple[float, float]
    #: The score, and then the measure's other figures. The gate, the ranking and the reports read these.
    figures: list[MetricValue] = Field(min_length=1)
    #: What a reader needs to make sense of the score, as the end of a sentence.
    detail: str = ""
    question: str = ""
    #: What a pass shows, as the end of "It can ...", and the attribute, such as colour, whose share is measured.
    ability: str = ""
    attribute: str = ""
    markers: list[str] = []
    #: The heading under which the matrix shows it.
    topic: str = ""
    built_in: bool = False
    #: The node id of the user's test, without its encoder.
    test: str | None = None
    #: Whether it ran until its verdict was settled. Its interval is then a confidence sequence.
    sequential: bool = False
    #: The number of trials asked for. There are fewer if some were duplicates, or the data ran out.
    asked: int | None = Field(default=None, le=MAX_TRIALS)
    #: The number of independent trials, where shared photos make it less than the number of trials.
    independent: int | None = None
    #: The option that gives it more trials. None where only more data would.
    grows_with: Literal["trials", "photo_trials", "gallery", "curve_queries"] | None = None
    #: Whether its trials are the user's photos, and which: a key of `photo_sets`.
    on_photos: bool = False
    photo_set: str | None = None
    #: Whether its trials are drawings. For a twin, which runs on photos, the id of its drawn probe.
    drawn: bool = False
    twin_of: str | None = None
    #: The number of photos that were added since the baseline. They are left out, to keep the runs comparable.
    new_photos: int = 0
    lost_photos: LostPhotos | None = None
    rescored_baseline: RescoredBaseline | None = None
    #: The number of photos in its trials that come from the gallery split, which a model may have been trained on.
    gallery_photos: int = 0
    #: The number of its queries that the encoder's fix was fitted on. Their scores are too high.
    fitted_queries: int = 0
    #: For a failing cell, the command that tries to fix it.
    fix: str | None = None
    #: In a baseline, the lowest and highest value that was accepted of each figure on these trials.
    accepted: dict[str, tuple[float, float]] = {}
    #: The gate's default tolerance for it, if its measure sets one.
    tolerance: float | None = None
    #: The rate that the run required of it, if any.
    required: float | None = None
    trials_to_settle: int | None = None
    margin: float = 0.0
    share: float | None = None
    #: Rates to read the score against, such as chance and raw pixels.
    controls: dict[str, float] = {}
    by_class: dict[str, SubsetRate] = {}
    #: Set where a whole gallery was searched. The score is then over queries, and a trial is a query or a group.
    gallery: GalleryInfo | None = None
    metrics: dict[str, float] = {}
    #: The subgroups, by column and value. `slice_trials` has each one's trials, under "COLUMN = VALUE".
    slices: dict[str, dict[str, SubsetRate]] = {}
    worst_slices: dict[str, WorstSlice] = {}
    slice_trials: dict[str, list[TrialValues]] = {}
    notes: list[str] = []
    trials: list[TrialValues] = Field(min_length=1)
    rankings: list[StoredRanking] = []
    #: The hardest trial, and the simplest failing case that the counterexample search found.
    example: Example | None = None
    counterexample: Example | None = None
    #: A gallery's worst misses after `example`.
    misses: list[Example] = []
    #: What its measure returned to be shown. A strip is a captioned row of pictures.
    tables: list[Table] = []
    strips: list[Example] = []

    @property
    def bar(self) -> float:
        return BAR if self.figures[0].bar is None else self.figures[0].bar

    @property
    def on_own_photos(self) -> bool:
        """Whether it runs on the user's photos and is not a twin. The usual bar may not suit such a task."""
        return self.on_photos and not self.twin_of

    @property
    def identity(self) -> str:
        """A digest of its trials and their values."""
        values = [(trial.digest, trial.rate, trial.margin) for trial in self.trials]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]

    @property
    def must_pass_by_loss(self) -> bool:
        """Whether it is required to pass, with no rate given, and its verdict is on a loss instead of the score."""
        loss = self.figures[0].loss
        return self.required == self.bar and loss is not None and loss.allowed is not None

    def figure(self, name: str) -> MetricValue | None:
        return next((figure for figure in self.figures if figure.name == name), None)

    def shares_photos_with(self, other: ProbeResult) -> bool:
        """Whether the trials that both results have are on the same photos. True if neither is on photos."""
        if not (self.on_photos or other.on_photos):
            return True
        return all(a.digest == b.digest for a, b in zip(self.trials, other.trials, strict=False))

    @property
    def falls_short(self) -> bool:
        """Whether it was required, and its interval is not wholly above the required rate."""
        if self.must_pass_by_loss:
            return self.verdict != "pass"
        return self.required is not None and self.interval[0] <= self.required


# The other outcomes of a test


class MissingResult(CellRecord):
    """A *gap*: a probe that gave no result or, if `search` is set, a counterexample search that gave none."""

    status: GapStatus
    reason: str
    search: bool = False
    question: str = ""
    topic: str = ""
    #: Whether the probe needs patches, tokens or text vectors, and the encoder gives none.
    lacks_output: bool = False
    #: Whether the run required the probe.
    required: bool = False
    #: Whether its reference has the probe, and the gate does not expect it of this kind of model.
    excused: bool = False


class SearchResult(CellRecord):
    """The outcome of a counterexample search, which tried so many `images`."""

    images: int
    #: Whether the budget cut the search or its shrinking short.
    exhausted: bool
    counterexample: Example | None = None


class SeedStability(Record):
    """A claim measured under `count` seeds, of which it `held` for some."""

    count: int
    held: int
    ranges: dict[str, tuple[float, float]] = {}
    retrieved: dict[str, int] = {}


class ClaimResult(Record):
    """A claim, such as one of the study's, with its published and its measured values."""

    claim: str
    encoder: str
    status: ClaimStatus
    sentence: str = ""
    gist: str = ""
    criterion: str = ""
    published: dict[str, Any] | None = None
    measured: dict[str, Any] | None = None
    seeds: SeedStability | None = None
    #: The target's cosine under each readout, for a model that has several.
    readouts: dict[str, float] = {}
    reason: str | None = None
    error: bool = False
    #: Whether this outcome failed its test.
    surprise: bool = False


class FailedTest(Record):
    """A test that failed for a reason that no other row records, such as an assertion of the user's own."""

    test: str
    encoder: str | None = None


# The gate's comparison of two results


class Difference(Record):
    """A value on two checkpoints, with the interval of `new - old`."""

    old: float
    new: float
    interval: tuple[float, float]

    @staticmethod
    def of(change: Change) -> Difference:
        return Difference(old=change.old, new=change.new, interval=change.interval)


class FigureChange(Difference):
    """The change in a figure, over all trials or within one class or subgroup."""

    name: str
    label: str
    kind: Literal["figure", "class", "subgroup"] = "figure"
    #: The class, or the subgroup as "COLUMN = VALUE", and its number of trials.
    part: str = ""
    trials: int = 0
    better: Better = "higher"
    ruling: Ruling = "level"

    @property
    def harm(self) -> float:
        """How far it moved the wrong way. A gain is negative."""
        rise = self.new - self.old
        return {"higher": -rise, "lower": rise, "steady": abs(rise)}[self.better]


class CumulativeLoss(Record):
    """A figure that lies past the tolerance from the best value that was ever accepted."""

    label: str
    best: float
    new: float


class Comparison(CellRecord):
    """The gate's ruling on one cell, against the same probe's result in the column `against`."""

    against: str
    change: Outcome
    fails: bool
    reason: str = ""
    direction: str = "higher"
    #: An `unchanged` probe that moved the wanted way significantly, but by no more than the tolerance.
    small_gain: bool = False
    #: The same for the unwanted way. A small loss in one figure outweighs a small gain in another.
    small_loss: bool = False
    #: Whether the user's photos gave too few trials, so that only a large or a significant fall could fail it.
    small_sample: bool = False
    #: The labels of the reference's figures that this kind of model is not expected to give.
    excused_figures: list[str] = []
    #: The trials compared, and those that the baseline holds.
    trials: int = 0
    baseline_trials: int = 0
    scores: tuple[float, float] | None = None
    score: Difference | None = None
    margin: Difference | None = None
    share: Difference | None = None
    #: Each figure; each class and subgroup that regressed; and the class and the subgroup that fell most.
    figures: list[FigureChange] = []
    creep: list[CumulativeLoss] = []
    #: Significant changes of the margin and the share that did not fail the gate.
    notes: list[str] = []
    #: For a curve whose score changed, the old and the new breaking point in words, if they differ.
    breaking_points: tuple[str, str] | None = None
    most_changed: list[str] = []

    @property
    def word(self) -> str:
        """The outcome as reports word it, which tells small and possible changes apart from "unchanged"."""
        if self.change == "unchanged":
            if any(figure.kind == "figure" and figure.ruling == "possible loss" for figure in self.figures):
                return "possible loss"
            if self.small_loss:
                return "small loss"
            if self.small_sample:
                return "small sample"
        return "small gain" if self.small_gain else self.change


# The gate's comparison of two encoders' vectors


class Drift(Record):
    """How far an encoder's anchors have moved from those of its reference."""

    encoder: str
    against: str
    #: The lowest cosine between an anchor's old and new vector. None where their sizes differ.
    cosine: float | None
    fails: bool
    #: Whether an index of the old vectors is shown to need building again.
    reindex: bool = False
    reason: str
    #: Differences of dtype, device or preprocessing that may explain it.
    differences: list[str] = []


class VectorSimilarity(Record):
    """How far an encoder's vectors of some images agree with those of its reference."""

    encoder: str
    against: str
    images: int = 0
    #: None where the vectors differ in size.
    mean_cosine: float | None = None
    lowest_cosine: float | None = None
    #: k, and the mean overlap between an image's k nearest under the two encoders.
    neighbours: int = 0
    neighbours_kept: Proportion | None = None


class Agreement(VectorSimilarity):
    """The similarity on one set of images: a gallery, or one probe's trials."""

    image_set: str
    kind: ImageKind
    queries: int = 0


class Parity(VectorSimilarity):
    """The similarity on all the run's images, or on the anchors if the old model was not run."""

    in_baseline: bool = False
    over: Literal["images", "anchors"] = "anchors"
    #: The wiring fault that explains the difference. Having one fails the gate.
    cause: Literal["channel-order", "normalisation", "crop", "interpolation", "readout"] | None = None
    #: The end of "new matches old when ...", and the mean cosine of the anchors then.
    when: str = ""
    cosine_then: float | None = None
    #: A digest of the reference's anchors, so that the cause is not reused against another encoder.
    against_anchors: str = ""


# The scan, which is shown and never gated


class WeakQueries(Record):
    """Some queries in words, their mAP, and that of the other queries of their classes."""

    which: str
    map: float
    rest: float


class ProbableGroup(Record):
    """Recall@1 as it is, and if no query may find a photo that shares its value in the column."""

    recall: Proportion
    recall_without: Proportion


class NextStep(Record):
    purpose: Literal["group", "confirm", "gate", "fix"]
    #: The flag to add to the run. Empty for `fix`, and for a group that needs a new column.
    flag: str = ""
    #: None if a command line cannot name the model or the photos.
    command: str | None = None


class ScanFinding(Record):
    """Something that neighbours follow in place of the label, or a kind of query on which search is weak."""

    encoder: str
    kind: Literal["distraction", "weak"]
    #: A column's heading or an attribute. None for a direction that neither explains.
    name: str | None
    #: The mAP that search gains without it or, for a probable group, the mAP that it adds.
    cost: float
    interval: tuple[float, float]
    #: Other attributes and columns that explain it nearly as well.
    alike: list[str] = []
    #: Set for a weak spot, and for a distraction whose attribute or column has one.
    weak: WeakQueries | None = None
    group: ProbableGroup | None = None
    #: The photos at its two ends.
    ends: list[Example] = []
    steps: list[NextStep] = []


class ClassScore(Record):
    label: str
    queries: int
    recall: Proportion
    map: Proportion


class ConfusedPair(Record):
    """Two classes, and how many of their queries found a photo of the other first."""

    labels: tuple[str, str]
    misses: int
    queries: int


class ScanSummary(Record):
    """What was scanned for one encoder. It tells a scan that found nothing from none at all."""

    encoder: str
    #: Why it stopped early, if it did, as the end of a sentence.
    skipped: str = ""
    #: The attributes and columns that were tested, and the columns that hold ids or do not vary.
    tested: list[str] = []
    passed_over: list[str] = []
    #: Both are worst first.
    classes: list[ClassScore] = []
    confused: list[ConfusedPair] = []


# All the rows


class PartialResults(Record):
    """The rows of some tests, without a verdict. Each test sends its own to the controller, which adds them up."""

    encoders: dict[str, EncoderInfo] = {}
    claims: list[ClaimResult] = []
    #: The study's claims asked of other models, and the user's own claims. They never count among the 26.
    extensions: list[ClaimResult] = []
    results: list[ProbeResult] = []
    searches: list[SearchResult] = []
    gaps: list[MissingResult] = []
    #: Cells that the baseline has or the settings require, and that were left out on purpose.
    left_out: list[MissingResult] = []
    failed_tests: list[FailedTest] = []
    comparison: list[Comparison] = []
    drift: list[Drift] = []
    parity: list[Parity] = []
    agreements: list[Agreement] = []
    exhibits: list[PlotData] = []
    curves: list[CurveResult] = []
    #: The scan's findings, the costliest first, and a summary for each encoder that was scanned.
    scan: list[ScanFinding] = []
    scans: list[ScanSummary] = []
    #: What the user should know of how their photos and pairs were read.
    data_notes: list[str] = []
    photo_sets: dict[str, Manifest] = {}
    #: PNG files by digest.
    pictures: dict[str, Base64] = {}

    def get(self, probe: str, encoder: str | None = None) -> ProbeResult | None:
        """One cell of the matrix. With no encoder named, the first that has the probe."""
        return next((r for r in self.results if r.probe == probe and encoder in (None, r.encoder)), None)

    def sound_results(self) -> list[ProbeResult]:
        """The results of the cells that have no error."""
        errors = {(gap.probe, gap.encoder) for gap in self.gaps if gap.status == "error"}
        return [result for result in self.results if (result.probe, result.encoder) not in errors]

    def ranked(self) -> list[ProbeResult]:
        """The results by which models can fairly be ranked.

        That leaves out controls, blocks, compressed columns, cells with an error, searches of another model's index,
        and results on photos that the model was fitted to or may have been trained on.
        """
        models = {name for name, info in self.encoders.items() if not info.parent and not info.control}
        return [
            result
            for result in self.sound_results()
            if result.encoder in models
            and not (result.fitted_queries or result.gallery_photos)
            and not (result.gallery and result.gallery.indexed_by)
        ]

    def faults(self) -> dict[str, Parity]:
        """By encoder, the parity rows that name a wiring fault."""
        return {row.encoder: row for row in self.parity if row.cause}

    def new_photos(self) -> dict[int, list[str]]:
        """The probes that left out photos added since the baseline, grouped by the number of those photos.

        Only a search opens every photo, and so can tell a copy from a new one. Other probes take its count.
        """
        search = next((result for result in self.results if result.gallery and result.markers == ["photos"]), None)
        probes: dict[int, list[str]] = {}
        for result in self.results:
            count = result.new_photos
            if count and search and not result.gallery and {"photos", "patches"} & set(result.markers):
                count = search.new_photos
            if count and result.probe not in probes.setdefault(count, []):
                probes[count].append(result.probe)
        return probes

    def probe_label(self, probe: str) -> str:
        """The probe's id for a sentence, with "on drawings" added so that it is not read as a result on photos."""
        result = self.get(probe)
        return f"{probe} on drawings" if result and result.drawn else probe

    def encoder_label(self, encoder: str) -> str:
        """The encoder's name for a sentence. A short name such as `dinov2` is spelt as its makers spell it."""
        info = self.encoders.get(encoder)
        if encoder in _DISPLAY_NAMES and info and info.spec == encoder:
            return _DISPLAY_NAMES[encoder]
        return self.label(encoder)

    def label(self, encoder: str) -> str:
        """The encoder's name for a table or a message. A stand-in is always marked as one."""
        info = self.encoders.get(encoder)
        return f"{encoder} (stand-in)" if info and info.stand_in else encoder
