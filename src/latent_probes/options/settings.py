"""Checked settings, from flags, the ini file, the environment and the baseline, in that order."""

from __future__ import annotations

import re
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, InstanceOf

from latent_probes.common.limits import MOST_SEARCH_IMAGES, MOST_TRIALS
from latent_probes.encoders.cache import DEFAULT_LIMIT, Cache, default_folder
from latent_probes.encoders.devices import DTYPES
from latent_probes.encoders.spec import LINE_UP, READOUTS
from latent_probes.errors import ProbeError, did_you_mean, listed
from latent_probes.gate.policy import Direction, Policy
from latent_probes.options.columns import Column, columns_from
from latent_probes.options.declarations import MARKERS, OPTIONS, flag
from latent_probes.options.given import RawOptions, fraction, one_of
from latent_probes.results.baseline import counterpart, read_baseline, require_same_sample
from latent_probes.results.model import Results, RunInfo
from latent_probes.results.records import Block
from latent_probes.stimuli.changes import Change, parse_changes
from latent_probes.stimuli.photo_rows import Records
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from latent_probes.stimuli.tables import heading_key

#: With --probe-trials auto, where each probe starts and where it gives up.
FIRST_TRIALS, LAST_TRIALS = 12, 96
PHOTO_TRIALS = 24
GALLERY, LARGEST_GALLERY = 1000, 1_000_000
PROMPT = "a photo of a {}."


class CacheSettings(BaseModel):
    enabled: bool = True
    #: None leaves the choice to each machine.
    folder: Path | None = None
    limit: int = DEFAULT_LIMIT

    def open(self) -> Cache:
        return Cache((self.folder or default_folder()) if self.enabled else None, self.limit)


class Settings(BaseModel):
    """Plain data, so that a controller can send it to workers that share no folder with it."""

    columns: list[Column]
    #: The blocks asked for, where [] is all of them, and the columns that read one.
    layers: list[int] | None
    blocks: dict[str, Block] = {}
    claims_as: str | None
    readout: str | None
    trust_remote_code: bool
    #: With `auto`, a probe goes on from `trials` until it is settled or has `max_trials`.
    auto: bool
    trials: int
    max_trials: int
    seed: int
    search: int
    device: str
    dtype: str
    batch_size: int | None
    report: Path
    cache: CacheSettings
    cifar: Path | None
    #: Photos in memory come from `evaluate()`, which has no workers.
    photos: Path | InstanceOf[Records] | None
    changes: list[Change]
    by: list[str]
    gallery: int
    prompt: str
    skip: list[str]
    pairs: dict[str, Path]
    photo_trials: int
    show_photos: bool
    baseline: Results | None
    baseline_file: Path | None
    policy: Policy
    #: The options that a flag gave, and those of `trials` and `photo_trials` that were given as a number.
    flagged: list[str]
    counted: list[str]

    @property
    def checkpoints(self) -> list[str]:
        """The whole models that the user named, in the order given."""
        return [c.name for c in self.columns if not c.optional and c.name not in self.blocks and c.spec != "var"]


def _by_probe(given: RawOptions, name: str) -> dict[str, str]:
    return {probe.strip(): value.strip() for probe, _, value in (line.rpartition("=") for line in given.lines(name))}


def policy_from(given: RawOptions) -> Policy:
    required = [line.partition("=") for line in given.lines("require")]
    drift = given.value("drift")
    return Policy(
        tolerances={probe: fraction("tolerance", text) for probe, text in _by_probe(given, "tolerance").items()},
        directions={
            p: one_of("direction", way, get_args(Direction)) for p, way in _by_probe(given, "direction").items()
        },
        required={probe.strip(): fraction("require", rate) if mark else None for probe, mark, rate in required},
        insisted=[line.partition("=")[0].strip() for line in given.flags.get("require") or []],
        against=given.value("against") or None,
        goal=given.value("goal") or None,
        allow_undecided=bool(given.value("allow_undecided")),
        lowest_cosine=None if drift is None else fraction("drift", drift),
    )


def cache_from(given: RawOptions) -> CacheSettings:
    from pydantic import ByteSize, TypeAdapter

    settings = CacheSettings(enabled=given.value("cache") != "off")
    settings.folder = given.path("cache")
    if text := given.value("cache_limit"):
        try:
            settings.limit = int(TypeAdapter(ByteSize).validate_python(text))
        except ValueError:
            settings.limit = 0
        if settings.limit < 10**6:
            raise ProbeError(f"{flag('cache_limit')} takes a size of 1MB or more, such as 2GB, not {text!r}.")
    return settings


def _pairs(given: RawOptions) -> dict[str, Path]:
    pairs: dict[str, Path] = {}
    root = given.root("pairs")
    for line in given.value("pairs") or []:
        name, _, path = (part.strip() for part in line.partition("="))
        if not path or not name or not name.isprintable():
            raise ProbeError(f"{flag('pairs')} takes NAME=PATH, such as night=data/pairs, not {line!r}.")
        if name in pairs or name in MARKERS:
            raise ProbeError(f"The name {name!r} of {flag('pairs')} is taken. Choose another, such as my-{name}.")
        pieces = [path] if (root / path).exists() else path.split(",")
        pairs[name] = Path(",".join(str(root / Path(piece).expanduser()) for piece in pieces))
    return pairs


def _trials(given: RawOptions, earlier: RunInfo | None) -> tuple[bool, int, int]:
    """Whether trials are added as needed, the first number and the cap. Unset, they are as the baseline's were."""
    cap = given.whole("max_trials", FIRST_TRIALS, (earlier and earlier.max_trials) or LAST_TRIALS, MOST_TRIALS)
    if given.value("trials") is None and earlier and earlier.max_trials is None:
        return False, earlier.trials, cap
    if given.value("trials") in (None, "auto"):
        return True, FIRST_TRIALS, cap
    if given.flags.get("max_trials") is not None:
        raise ProbeError(f"{flag('max_trials')} caps {flag('trials')} auto, but a number is set. Give one of the two.")
    if not str(given.value("trials")).strip().isdigit():
        raise ProbeError(f"{flag('trials')} takes auto or a whole number, not {given.value('trials')!r}.")
    return False, given.whole("trials", 1, None, MOST_TRIALS), cap


def _layers(given: RawOptions) -> list[int] | None:
    if not (text := given.value("layers")):
        return None
    if text.strip() == "all":
        return []
    if not all(re.fullmatch(r"[1-9]\d{0,3}", part.strip()) for part in text.split(",")):
        raise ProbeError(f"{flag('layers')} takes all, or block numbers from 1 such as 3,6,9, not {text!r}.")
    return sorted({int(part) for part in text.split(",")})


def _earlier_gallery(baseline: Results | None) -> int:
    results = baseline.results if baseline else []
    return next((result.gallery.limit for result in results if result.gallery), GALLERY)


def settings_from(given: RawOptions, columns: list[Column] | None = None, baseline: Results | None = None) -> Settings:
    if baseline_file := given.path("baseline"):
        baseline = read_baseline(baseline_file)
    earlier = baseline.run if baseline else None
    auto, trials, max_trials = _trials(given, earlier)
    settings = Settings(
        columns=columns or columns_from(given.value("model") or [], given.root("model")),
        layers=_layers(given),
        claims_as=given.choice("claims_as", [name for name in LINE_UP if name != "siglip"]),
        readout=given.choice("readout", READOUTS),
        trust_remote_code=bool(given.value("trust_remote_code")),
        auto=auto,
        trials=trials,
        max_trials=max_trials,
        seed=given.whole("seed", 0, earlier.seed if earlier else 0),
        search=given.whole("search", 0, 40, MOST_SEARCH_IMAGES),
        device=given.value("device") or "auto",
        dtype=given.choice("dtype", DTYPES) or "float32",
        batch_size=given.whole("batch_size", 1, None),
        report=given.path("report") or given.cwd / "probe-report",
        cache=cache_from(given),
        cifar=given.path("cifar", "LATENT_PROBES_CIFAR"),
        photos=photos if isinstance(photos := given.value("photos"), Records) else given.path("photos"),
        changes=parse_changes(given.value("changes") or []),
        by=list({heading_key(column): column.strip() for column in given.value("by") or []}.values()),
        gallery=given.whole("gallery", 2, _earlier_gallery(baseline), LARGEST_GALLERY),
        prompt=given.value("prompt") or PROMPT,
        skip=given.lines("skip"),
        pairs=_pairs(given),
        photo_trials=given.whole("photo_trials", 1, (earlier and earlier.photo_trials) or PHOTO_TRIALS, MOST_TRIALS),
        show_photos=bool(given.value("show_photos")),
        baseline=baseline,
        baseline_file=baseline_file,
        policy=policy_from(given),
        flagged=[name for name in OPTIONS if given.flags.get(name) is not None],
        counted=[name for name in ("trials", "photo_trials") if given.value(name) not in (None, "auto")],
    )
    _check_together(settings, given)
    return settings


def _check_together(settings: Settings, given: RawOptions) -> None:
    if isinstance(settings.photos, Path) and not settings.photos.exists():
        raise ProbeError(f"{settings.photos} does not exist. Give a folder of photos, or a CSV of path and label.")
    for name in ("changes", "by", "prompt"):
        if name in settings.flagged and settings.photos is None:
            raise ProbeError(f"{flag(name)} is about your own photos. Give them with {flag('photos')}.")
    if "{}" not in settings.prompt:
        raise ProbeError(f"{flag('prompt')} needs {{}} where the label goes, as in {PROMPT!r}.")
    if settings.claims_as and all(column.optional for column in settings.columns):
        raise ProbeError(f"{flag('claims_as')} needs a checkpoint to ask. Give one with {flag('model')}.")
    if "goal" in settings.flagged and not any(column.sweep for column in settings.columns):
        raise ProbeError(f"{flag('goal')} chooses among the steps of a sweep. Give {flag('model')} a quoted glob.")
    names = [column.name for column in settings.columns]
    if against := settings.policy.against:
        _check_against(against, names, settings)
    elif settings.baseline:
        require_same_sample(settings.baseline.run, settings.seed, SAMPLER_VERSION)
        for column in settings.columns:
            counterpart(settings.baseline, column.name)
    elif given.flags.get("drift") is not None and not any(column.sweep for column in settings.columns):
        raise ProbeError(f"{flag('drift')} has nothing to compare with. Give {flag('baseline')} or {flag('against')}.")


def _check_against(against: str, names: list[str], settings: Settings) -> None:
    if settings.baseline:
        raise ProbeError(
            f"{flag('against')} and a baseline are both set, and a run is gated against one thing. Leave one out; "
            "-o probe_baseline= or -o probe_against= sets the ini file's aside."
        )
    if against not in names:
        raise ProbeError(
            f"{flag('against')} names {against!r}, which is not in this run.{did_you_mean(against, names)} "
            f"Choose from {listed(names, 12)}."
        )
    if len(names) < 2:
        raise ProbeError(f"{flag('against')} leaves nothing to gate. Give a second encoder with {flag('model')}.")
