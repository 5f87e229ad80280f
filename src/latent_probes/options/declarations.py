"""The `--probe-*` options. Each is also an ini key, with underscores. Every pytest run imports this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

Kind = Literal["string", "int", "float", "linelist", "bool"]

#: name: (ini type, metavar, help)
OPTIONS: dict[str, tuple[Kind, str, str]] = {
    "model": ("linelist", "[NAME=]SPEC", "an encoder to probe, or a glob of checkpoints; replaces the line-up"),
    "claims_as": ("string", "MODEL", "ask the study's retrieval claims about MODEL of your checkpoints"),
    "readout": ("string", "NAME", "cls, pooled, projected or mean (default: the model's usual vector)"),
    "trust_remote_code": ("bool", "", "let a model run the code that ships with it"),
    "layers": ("string", "BLOCKS", "add a column for each of these blocks: all, or numbers such as 3,6,9"),
    "trials": (
        "string",
        "N",
        "trials for each probe, or auto for as many as settle it (default: auto)",
    ),
    "max_trials": ("int", "N", "where auto gives up (default: 96)"),
    "seed": ("int", "N", "the sample's seed (default: the baseline's, else 0)"),
    "search": ("int", "N", "distinct images that each search may try; 0 turns it off (default: 40)"),
    "device": ("string", "DEVICE", "auto, cpu, cuda, cuda:N or mps (default: auto)"),
    "dtype": ("string", "DTYPE", "float32, float16 or bfloat16 (default: float32)"),
    "batch_size": ("int", "N", "images in a forward pass (default: sized to the device)"),
    "report": ("string", "DIR", "where the report goes (default: probe-report)"),
    "cache": ("string", "DIR", "the embedding cache, or 'off' (default: LATENT_PROBES_CACHE, else the user's)"),
    "cache_limit": ("string", "SIZE", "the cache's size limit, such as 500MB (default: 4GB)"),
    "cifar": ("string", "PATH", "a copy of the CIFAR-10 test set (default: LATENT_PROBES_CIFAR, else the hub's)"),
    "photos": ("string", "PATH", "your photos, as class folders or a CSV; adds photos.retrieval and others"),
    "changes": ("linelist", "NAME[=LEVEL],...", "all, or of blur, jpeg, noise, grey, dark, crop, flip, rotate, word"),
    "by": ("linelist", "COLUMN", "recall for each value of this column of the CSV; adds confounder.COLUMN"),
    "gallery": ("int", "N", "the most photos that are searched (default: the baseline's, else 1000)"),
    "prompt": ("string", "TEXT", "the caption of photos.zero_shot (default: 'a photo of a {}.')"),
    "pairs": ("linelist", "NAME=PATH", "your before/after images; adds NAME.retrieval, .transfer and .invariance"),
    "skip": ("linelist", "PROBE", "switch off one of the probes on your photos or pairs"),
    "photo_trials": ("int", "N", "trials for by_class, transfer and invariance (default: the baseline's, else 24)"),
    "show_photos": ("bool", "", "put your own pixels and file names in the report"),
    "baseline": ("string", "FILE", "fail on any regression against these results"),
    "against": ("string", "NAME", "gate the run's other encoders against this one, with no baseline file"),
    "require": ("linelist", "PROBE[=RATE]", "fail unless the probe's interval is above RATE (default: 0.75)"),
    "tolerance": (
        "linelist",
        "[PROBE[:FIGURE]=]X",
        "the largest change that still passes, for every probe, one probe or one of its figures (default: 0.02)",
    ),
    "direction": ("linelist", "[PROBE=]WAY", "the margin that you want: higher, lower, steady or ignored"),
    "allow_undecided": ("bool", "", "pass a comparison that has too few trials to tell"),
    "drift": ("float", "COSINE", "fail if old and new vectors of a fixed image agree less than this"),
    "goal": ("string", "PROBE", "recommend the sweep's best step on this probe, among those that pass the gate"),
}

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
    kind, metavar, text = OPTIONS[name]
    if kind == "bool":
        add_argument(flag(name), action="store_true", default=None, help=text)
    else:
        add_argument(flag(name), action="append" if kind == "linelist" else "store", metavar=metavar, help=text)
