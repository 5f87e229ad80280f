"""Each option, once. Every pytest run imports this, so it imports nothing heavy.

`name: Annotated[TYPE, Option(...)]` gives the flag `--probe-name`, the ini key `probe_name`, `evaluate(name=)`, the
check of its value and its row in docs/reference/options.md.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from latent_probes.common.limits import MOST_SEARCH_IMAGES, MOST_TRIALS
from latent_probes.common.photo_rules import NO_LABEL_WORDS
from latent_probes.options.forms import Option, fraction, keyed, one_of, path, size, switch, whole

#: With --probe-trials auto, where each probe starts.
FIRST_TRIALS = 12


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
    return text if text == "auto" else whole(1, MOST_TRIALS)(text)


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
    probe, mark, rate = text.partition("=")
    return probe.strip(), fraction(rate) if mark else None


# fmt: off
class RunOptions:
    """Each is the attribute of that name in `Settings`. Where the type is Any, `settings_from` works the value up."""

    model: Annotated[list[str], Option(
        "[NAME=]SPEC", "An encoder, or a glob of checkpoints. See [models](models.md)",
        many="replacing", otherwise="The line-up", keyword=False)]
    claims_as: Annotated[str | None, Option(
        "MODEL", "Ask your checkpoint for the study's three retrievals of `clip`, `dinov2`, `vit` or `var`. "
        "Another answer fails", one_of("clip", "dinov2", "vit", "var"), keyword=False)]
    readout: Annotated[str | None, Option(
        "NAME", "`cls`, `pooled`, `projected`, `mean` or `llm-input`",
        one_of("cls", "pooled", "projected", "mean", "llm-input"), otherwise="The model's usual vector")]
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
        "N", "Where `auto` gives up", whole(FIRST_TRIALS, MOST_TRIALS), 96, "The baseline's, else 96")]
    seed: Annotated[int, Option("N", "The sample's seed", whole(0), 0, "The baseline's, else 0")]
    search: Annotated[int, Option(
        "N", "Distinct images that each search for a counterexample may try; 0 turns it off. A gate searches only "
        "where a probe got worse", whole(0, MOST_SEARCH_IMAGES), 40)]
    device: Annotated[str, Option(
        "DEVICE", "`auto`, `cpu`, `cuda`, `cuda:N` or `mps`", default="auto", otherwise="CUDA, else MPS, else CPU")]
    dtype: Annotated[str, Option(
        "DTYPE", "`float32`, `float16` or `bfloat16`", one_of("float32", "float16", "bfloat16"), "float32")]
    batch_size: Annotated[int | None, Option("N", "Images in a forward pass", whole(1), None, "Sized to the device")]
    report: Annotated[Path, Option("DIR", "Where the report goes", path, Path("probe-report"), keyword=False)]
    cache: Annotated[Any, Option(
        "DIR", "The embedding cache, or `off`. Also `LATENT_PROBES_CACHE`",
        lambda text: "off" if text in ("off", "false", "False") else path(text), otherwise="Your cache folder")]
    cache_limit: Annotated[int | None, Option("SIZE", "The cache's size limit", size, otherwise="`4GB`")]
    cifar: Annotated[Path | None, Option(
        "PATH", "A copy of [the study's photos](study.md#the-photos)", path,
        otherwise="Downloaded", variable="LATENT_PROBES_CIFAR", keyword=False)]
    photos: Annotated[Any, Option(
        "PATH", "[Your photos](own-data.md#photos): a folder, or a table as CSV, text, JSON Lines or Parquet", path)]
    column: Annotated[dict[str, str], Option(
        "ROLE=HEADING", "Which column of [the table](own-data.md#tables) is the `path`, `label`, `group` or `split`",
        _column, otherwise="The usual headings", many="replacing", gather=dict)]
    image_root: Annotated[Path | None, Option("DIR", "Where the table's paths start", path, otherwise="Its folder")]
    classes: Annotated[str | None, Option(
        "WHICH", "Which [folders](own-data.md#folders) are the classes: `top` or `leaf`", one_of("top", "leaf"),
        otherwise="A label table in the folder, else `top`")]
    changes: Annotated[Any, Option(
        "NAME[=LEVEL],...", "[Changes to the queries](search.md#changed-queries), such as `blur,jpeg`, or `all`",
        many="replacing")]
    by: Annotated[list[str], Option(
        "COLUMN", "Recall for each value of [a column](search.md#sites-scanners-and-subgroups), and "
        "`confounder.COLUMN`", str.strip, many="replacing")]
    keep_label: Annotated[list[str], Option(
        "LABEL", "Read `-1`, `None` or `unknown` as a class, and not as [no label](own-data.md#values)",
        _kept_label, otherwise="The baseline's", many="commas")]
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
        "N", "Trials for `photos.by_class`, a twin, `texture.cue_conflict`, and a pair's `transfer` and `invariance`",
        whole(1, MOST_TRIALS), 24, "The baseline's; 128 in any other gate, or to save a baseline; else 24")]
    show_photos: Annotated[bool, Option("", "Put your pixels and file names in the report", switch, False)]
    baseline: Annotated[Any, Option("FILE", "Fail on any regression against these results", path, keyword=False)]
    save_baseline: Annotated[Path | None, Option(
        "FILE", "Run enough trials to gate on, and [accept](gate.md#baselines) the results into FILE", path)]


class GateOptions:
    """These make the `Policy`, which takes one as it stands if it has a field of that name."""

    against: Annotated[str | None, Option(
        "NAME", "Gate the run's other encoders against this one, with no baseline file")]
    require: Annotated[dict[str, float | None], Option(
        "PROBE[=RATE]", "Fail unless the probe's interval is above RATE",
        _requirement, otherwise="The probe's own bar", many="adding", gather=dict)]
    tolerance: Annotated[dict[str, float], Option(
        "[PROBE[:FIGURE]=]X", "The largest change that still passes: for every probe, one probe or one of its "
        "figures. `margin=X` and `share=X` hold for every probe",
        keyed(fraction), otherwise="[By the kind of figure](gate.md#tolerances)", many="adding", gather=dict)]
    direction: Annotated[dict[str, str], Option(
        "[PROBE=]WAY", "The way that you want it to go: `higher`, `lower`, `steady` or `ignored`",
        keyed(one_of("higher", "lower", "steady", "ignored")), otherwise="`higher`", many="adding", gather=dict)]
    allow_undecided: Annotated[bool, Option("", "Pass a comparison that has too few trials to tell", switch, False)]
    drift: Annotated[float | None, Option(
        "COSINE", "Fail if an anchor's old and new vectors agree less than this", fraction, otherwise="Only reported")]
    goal: Annotated[str | None, Option(
        "PROBE", "Recommend the sweep's best step on this probe, among those that pass the gate")]
# fmt: on


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in (RunOptions.__annotations__ | GateOptions.__annotations__).items()
}

#: The options that bear on a fix. The others are about gates, reports and further columns.
FIX_OPTIONS = (
    *("readout", "trust_remote_code", "device", "dtype", "batch_size", "cache", "cache_limit", "seed", "trials"),
    *("photos", "changes", "by", "gallery", "prompt", "pairs", "photo_trials", "column", "image_root", "classes"),
    *("keep_label", "copies"),
)

#: The markers that exist before anything is collected. A probe needs no entry: the word before its dot selects it.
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
    """Values stay text here, so that one place checks them whether they come from a flag or a file."""
    if (option := OPTIONS[name]).is_switch:
        add_argument(flag(name), action="store_true", default=None, help=option.help)
    else:
        action = "append" if option.is_repeatable else "store"
        add_argument(flag(name), action=action, metavar=option.metavar, help=option.help)
