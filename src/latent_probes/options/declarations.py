"""The one declaration of each option. Every pytest run imports this, so it imports nothing heavy.

`name: Annotated[TYPE, Option(...)]` gives the flag `--probe-name`, the ini key `probe_name`, `evaluate(name=)`, the
check of its value and its row in docs/reference/options.md.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from latent_probes.common.limits import MAX_SEARCH_IMAGES, MAX_TRIALS
from latent_probes.common.photo_rules import NO_LABEL_WORDS
from latent_probes.errors import did_you_mean

#: With --probe-trials auto, the number of trials that each probe starts with.
FIRST_TRIALS = 12


#: Parses one value. It raises a ValueError whose message completes a sentence that starts with the flag's name.
Check: TypeAlias = Callable[[str], Any]


@dataclass(frozen=True)
class Option:
    metavar: str
    #: In Markdown, for the reference page and for --help.
    meaning: str
    check: Check = str
    default: Any = None
    #: Shown in place of `default`, where that depends on the run.
    default_in_words: str = ""
    #: How it takes several values: separated by commas, or as repeated flags that replace or add to the ini file's.
    many: Literal["commas", "replacing", "adding"] | None = None
    #: Combines the parsed values of a `many` option.
    gather: Callable[[list[Any]], Any] = list
    #: The environment variable that is read if neither a flag nor the ini file gives a value.
    environment: str = ""
    #: Whether it is among `evaluate()`'s **options.
    keyword: bool = True

    @property
    def is_switch(self) -> bool:
        return self.check is switch

    @property
    def is_repeatable(self) -> bool:
        return self.many in ("replacing", "adding")

    @property
    def description(self) -> str:
        text = f"Repeatable. {self.meaning}" if self.is_repeatable else self.meaning
        return f"{text}. Also `{self.environment}`" if self.environment else text

    @property
    def default_text(self) -> str:
        if self.default_in_words:
            return self.default_in_words
        if self.is_switch:
            return "Off"
        return "" if self.default is None else f"`{self.default}`"

    @property
    def help(self) -> str:
        """The description and the default for argparse, without Markdown's links and backticks."""
        text = f"{self.description}. Default: {self.default_text}" if self.default_text else self.description
        return re.sub(r"[`\[]|\]\(.*?\)", "", text).replace("%", "%%")


def switch(text: str) -> bool:
    on, off = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")
    if text.lower() not in on + off:
        raise ValueError(f"takes true or false, not {text!r}.")
    return text.lower() in on


def path(text: str) -> Path:
    return Path(text).expanduser()


def fraction(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise ValueError(f"takes a number from 0 to 1, such as 0.5, not {text!r}.")
    return number


def size(text: str) -> int:
    """A number of bytes, from text such as 2GB."""
    from pydantic import ByteSize, TypeAdapter

    try:
        count = int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        count = 0
    if count < 10**6:
        raise ValueError(f"takes a size of 1MB or more, such as 2GB, not {text!r}.")
    return count


def whole(lowest: int, highest: float = math.inf) -> Check:
    """A check for a whole number within these bounds."""

    def check(text: str) -> int:
        if not re.fullmatch(r"\d{1,100}", text.strip()) or int(text) < lowest:
            raise ValueError(f"takes a whole number of at least {lowest}, not {text!r}.")
        if int(text) > highest:
            raise ValueError(f"is limited to {highest:,}, and was given {int(text):,}. Ask for fewer.")
        return int(text)

    return check


def one_of(*choices: str) -> Check:
    def check(text: str) -> str:
        if text not in choices:
            raise ValueError(f"takes {', '.join(choices)}, not {text!r}.{did_you_mean(text, choices)}")
        return text

    return check


def keyed(value: Check, key: Check = str) -> Check:
    """A check that parses `[KEY=]VALUE` into a pair, for `gather=dict`. The key is empty if it is left out."""

    def check(text: str) -> tuple[Any, Any]:
        left, _, right = text.rpartition("=")
        return key(left.strip()), value(right.strip())

    return check


def _layer(text: str) -> int | str:
    if text != "all" and not re.fullmatch(r"[1-9]\d{0,3}", text):
        raise ValueError(f"takes all, or block numbers from 1 such as 3,6,9, not {text!r}.")
    return text if text == "all" else int(text)


def _compression(text: str) -> str:
    if text not in ("int8", "binary") and not re.fullmatch(r"[1-9]\d{0,5}", text):
        raise ValueError(f"takes int8, binary or a number of dimensions, such as 128,int8,binary, not {text!r}.")
    return text


def _trials(text: str) -> int | str:
    if text != "auto" and not text.strip().isdigit():
        raise ValueError(f"takes auto or a whole number, not {text!r}.")
    return text if text == "auto" else whole(1, MAX_TRIALS)(text)


def _prompt(text: str) -> str:
    if "{}" not in text:
        raise ValueError("needs {} where the label goes, as in 'a photo of a {}.'.")
    return text


def _column(text: str) -> tuple[str, str]:
    role, _, heading = (part.strip() for part in text.partition("="))
    if not heading:
        raise ValueError(f"takes ROLE=HEADING, such as label=class_id, not {text!r}.")
    return one_of("path", "label", "group", "split")(role), heading


def _kept_label(text: str) -> str:
    return one_of(*NO_LABEL_WORDS)(text.strip().lower())


def _requirement(text: str) -> tuple[str, float | None]:
    probe, equals, rate = text.partition("=")
    return probe.strip(), fraction(rate) if equals else None


# fmt: off
class RunOptions:
    """Each becomes the `Settings` field of its name. Those typed Any are converted further by `settings_from`."""

    model: Annotated[list[str], Option(
        "[NAME=]SPEC", "An encoder, or a glob of checkpoints. See [models](models.md)",
        many="replacing", default_in_words="The line-up", keyword=False)]
    claims_as: Annotated[str | None, Option(
        "MODEL", "Ask your checkpoint for the study's three retrievals of `clip`, `dinov2`, `vit` or `var`. "
        "Another answer fails", one_of("clip", "dinov2", "vit", "var"), keyword=False)]
    readout: Annotated[str | None, Option(
        "NAME", "`cls`, `pooled`, `projected`, `mean` or `llm-input`",
        one_of("cls", "pooled", "projected", "mean", "llm-input"), default_in_words="The model's usual vector")]
    trust_remote_code: Annotated[bool, Option(
        "", "Let a model or an export run the code that ships with it", switch, False)]
    layers: Annotated[Any, Option(
        "BLOCKS", "Add a column for each of these blocks: `all`, or numbers such as `3,6,9`", _layer, many="commas")]
    compress: Annotated[list[str], Option(
        "FORMS", "Add a column for each of these [compressed forms](exports.md#compression): a number of dimensions, "
        "`int8` or `binary`", _compression, many="commas")]
    trials: Annotated[Any, Option(
        "N", "Trials for each drawn probe, or `auto`: 12, then more until the verdict is settled",
        _trials, "auto", "The baseline's; 128 in any other gate, or to save a baseline; else `auto`")]
    max_trials: Annotated[int, Option(
        "N", "Where `auto` gives up", whole(FIRST_TRIALS, MAX_TRIALS), 96, "The baseline's, else 96")]
    seed: Annotated[int, Option("N", "The sample's seed", whole(0), 0, "The baseline's, else 0")]
    search: Annotated[int, Option(
        "N", "Distinct images that each search for a counterexample may try; 0 turns it off. A gate searches only "
        "where a probe got worse", whole(0, MAX_SEARCH_IMAGES), 40)]
    device: Annotated[str, Option(
        "DEVICE", "`auto`, `cpu`, `cuda`, `cuda:N` or `mps`", default="auto",
        default_in_words="CUDA, else MPS, else CPU")]
    dtype: Annotated[str, Option(
        "DTYPE", "`float32`, `float16` or `bfloat16`", one_of("float32", "float16", "bfloat16"), "float32")]
    batch_size: Annotated[int | None, Option("N", "Images in a forward pass", whole(1), None, "Sized to the device")]
    report: Annotated[Path, Option("DIR", "Where the report goes", path, Path("probe-report"), keyword=False)]
    cache: Annotated[Any, Option(
        "DIR", "The embedding cache, or `off`. Also `LATENT_PROBES_CACHE`",
        lambda text: "off" if text in ("off", "false", "False") else path(text), default_in_words="Your cache folder")]
    cache_limit: Annotated[int | None, Option("SIZE", "The cache's size limit", size, default_in_words="`4GB`")]
    cifar: Annotated[Path | None, Option(
        "PATH", "A copy of [the study's photos](study.md#the-photos)", path,
        default_in_words="Downloaded", environment="LATENT_PROBES_CIFAR", keyword=False)]
    photos: Annotated[Any, Option(
        "PATH", "[Your photos](own-data.md#photos): a folder, or a table as CSV, text, JSON Lines or Parquet", path)]
    column: Annotated[dict[str, str], Option(
        "ROLE=HEADING", "Which column of [the table](own-data.md#tables) is the `path`, `label`, `group` or `split`",
        _column, default_in_words="The usual headings", many="replacing", gather=dict)]
    image_root: Annotated[Path | None, Option(
        "DIR", "Where the table's paths start", path, default_in_words="Its folder")]
    classes: Annotated[str | None, Option(
        "WHICH", "Which [folders](own-data.md#folders) are the classes: `top` or `leaf`", one_of("top", "leaf"),
        default_in_words="A label table in the folder, else `top`")]
    changes: Annotated[Any, Option(
        "NAME[=LEVEL],...", "[Changes to the queries](search.md#changed-queries), such as `blur,jpeg`, or `all`",
        many="replacing")]
    curves: Annotated[Any, Option(
        "NAME[=LEVELS],...", "Find the [breaking points](curves.md) of changes, such as `blur,dark`, "
        "`shrink=96,48,24` or `all`", many="replacing")]
    curve_queries: Annotated[int, Option(
        "N", "The most queries that a curve takes", whole(1, 1000), 200, "The baseline's, else 200")]
    by: Annotated[list[str], Option(
        "COLUMN", "Recall for each value of [a column](search.md#sites-scanners-and-subgroups) or "
        "[an attribute](scan.md#attributes), and `confounder.COLUMN`", str.strip, many="replacing")]
    keep_label: Annotated[list[str], Option(
        "LABEL", "Read a word such as `-1` or `unknown` as a class or group, and not as [missing](own-data.md#values)",
        _kept_label, default_in_words="The baseline's", many="commas")]
    copies: Annotated[str, Option(
        "WHICH", "Which [copies](own-data.md#copies) count as one photo: `near`, or only `exact` ones",
        one_of("near", "exact"), "near", "The baseline's, else `near`")]
    gallery: Annotated[int | None, Option(
        "N", "Search [a sample](search.md#a-sample-of-the-gallery) of this many photos or pairs",
        whole(2, 1_000_000), None, "The baseline's, else all")]
    prompt: Annotated[str, Option(
        "TEXT", "The caption of `photos.zero_shot`, with `{}` for the label", _prompt, "a photo of a {}.")]
    twins: Annotated[bool, Option(
        "", "Ask the drawn probes' questions of your photos too, as [their twins](twins.md)", switch, False)]
    cue_conflict: Annotated[Path | None, Option(
        "PATH", "A folder of [Geirhos et al.'s images](twins.md#cue-conflict), for `texture.cue_conflict`", path)]
    pairs: Annotated[Any, Option("NAME=PATH", "[Your before/after images](own-data.md#pairs)", many="replacing")]
    skip: Annotated[list[str], Option("PROBE", "Switch off a probe on your photos or pairs", str.strip, many="adding")]
    photo_trials: Annotated[int, Option(
        "N", "Trials for `photos.by_class`, the patch probes, a twin, `texture.cue_conflict`, and a pair's `transfer` "
        "and `invariance`",
        whole(1, MAX_TRIALS), 24,
        "The baseline's; 128 in any other gate, or to save a baseline; else 24, or 48 for the patch probes")]
    show_photos: Annotated[bool, Option("", "Put your pixels and file names in the report", switch, False)]
    baseline: Annotated[Any, Option("FILE", "Fail on any regression against these results", path, keyword=False)]
    save_baseline: Annotated[Path | None, Option(
        "FILE", "Run enough trials to gate on, and [accept](gate.md#baselines) the results into FILE", path)]


class GateOptions:
    """These become the gate's `Policy`, through `policy_from`."""

    against: Annotated[str | None, Option(
        "NAME", "Gate the run's other encoders against this one, with no baseline file")]
    require: Annotated[dict[str, float | None], Option(
        "PROBE[=RATE]", "Fail unless the probe's interval is above RATE",
        _requirement, default_in_words="The probe's own bar", many="adding", gather=dict)]
    tolerance: Annotated[dict[str, float], Option(
        "[PROBE[:FIGURE]=]X", "The largest change that still passes: for every probe, one probe or one of its "
        "figures. `margin=X` and `share=X` hold for every probe",
        keyed(fraction), default_in_words="[By the kind of figure](gate.md#tolerances)", many="adding", gather=dict)]
    direction: Annotated[dict[str, str], Option(
        "[PROBE=]WAY", "The way that you want it to go: `higher`, `lower`, `steady` or `ignored`",
        keyed(one_of("higher", "lower", "steady", "ignored")), default_in_words="`higher`", many="adding", gather=dict)]
    allow_undecided: Annotated[bool, Option("", "Pass a comparison that has too few trials to tell", switch, False)]
    drift: Annotated[float | None, Option(
        "COSINE", "Fail if an anchor's old and new vectors agree less than this", fraction,
        default_in_words="Only reported")]
    goal: Annotated[str | None, Option(
        "PROBE", "Recommend the sweep's best step on this probe, among those that pass the gate")]
# fmt: on


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in (RunOptions.__annotations__ | GateOptions.__annotations__).items()
}

#: The options that `fix` takes. The others are about gates, reports and further columns.
FIX_OPTIONS = (
    *("readout", "trust_remote_code", "device", "dtype", "batch_size", "cache", "cache_limit", "seed", "trials"),
    *("photos", "changes", "by", "gallery", "prompt", "pairs", "photo_trials", "column", "image_root", "classes"),
    *("keep_label", "copies"),
)

#: The markers that are registered before collection. A new probe needs no entry: its id's prefix selects it.
MARKERS = {
    "analogy": "does a change of colour carry over to another shape?",
    "hue": "the same, with brightness telling nothing",
    "counting": "does a change of count carry over?",
    "lighting": "does night carry over between scenes?",
    "spatial": "does moving an object change its vector?",
    "heatmap": "does a change stay on the object's patches?",
    "clusters": "do nearest neighbours share the class?",
    "substitution": "what does swapping tokens do?",
    "photos": "probes on your photos",
    "pairs": "probes on your before/after images",
    "study": "a claim of the study",
    "search": "a Hypothesis search for a counterexample",
    "probe(probe)": "the test measures this row of the bias matrix, given as a Probe or an id",
    "claim(claim, known=None)": "the test checks this Claim or id; known is refuted, unstable or unchecked",
}


def flag(name: str) -> str:
    return "--probe-" + name.replace("_", "-")


def add_flag(add_argument: Callable[..., object], name: str) -> None:
    """Add an option's flag to a parser. Its value stays text, so that `RawOptions` checks flags and files alike."""
    if (option := OPTIONS[name]).is_switch:
        add_argument(flag(name), action="store_true", default=None, help=option.help)
    else:
        action = "append" if option.is_repeatable else "store"
        add_argument(flag(name), action=action, metavar=option.metavar, help=option.help)
