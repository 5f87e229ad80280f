"""Checked settings, from flags, the ini file, the environment and the baseline, in that order."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel, InstanceOf

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.common.photo_rules import RULES_OF_0_3, PhotoRules
from latent_probes.encoders.cache import DEFAULT_LIMIT, Cache, default_folder
from latent_probes.errors import ProbeError, did_you_mean, listed
from latent_probes.gate.policy import Policy
from latent_probes.options.columns import Column, columns_from, named_as_in
from latent_probes.options.declarations import FIRST_TRIALS, MARKERS, OPTIONS, GateOptions, RunOptions, flag
from latent_probes.options.given import RawOptions
from latent_probes.results.baseline import counterpart, read_baseline, read_existing, require_same_sample
from latent_probes.results.model import Results
from latent_probes.results.records import Block, Compressed
from latent_probes.stimuli.changes import Change, parse_changes
from latent_probes.stimuli.photo_rows import Records
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from latent_probes.stimuli.tables import heading_key


class CacheSettings(BaseModel):
    enabled: bool = True
    #: None leaves the choice to each machine.
    folder: Path | None = None
    limit: int = DEFAULT_LIMIT

    def open(self) -> Cache:
        return Cache((self.folder or default_folder()) if self.enabled else None, self.limit)


class Settings(RunOptions, BaseModel):
    """The options, and what is worked out from them.

    It is plain data, so that a controller can send it to workers that share no folder with it.
    """

    columns: list[Column]
    #: The blocks asked for, where [] is all of them, and the columns that read one.
    layers: list[int] | None
    blocks: dict[str, Block] = {}
    #: The columns that `compress` adds.
    compressed: dict[str, Compressed] = {}
    #: With `auto`, a probe goes on from `trials` until it is settled or has `max_trials`.
    auto: bool
    trials: int
    cache: CacheSettings
    #: Photos in memory come from `evaluate()`, which has no workers.
    photos: Path | InstanceOf[Records] | None
    changes: list[Change]
    pairs: dict[str, Path]
    photo_rules: PhotoRules
    baseline: Results | None
    baseline_file: Path | None
    policy: Policy
    #: The options that a flag gave, and those of `trials`, `photo_trials` and `gallery` that were given as a number.
    flagged: list[str]
    counted: list[str]

    def rests_on(self, name: str) -> str | None:
        """The column whose forward passes this one shares."""
        view = self.blocks.get(name) or self.compressed.get(name)
        return view.of if view else None

    def counterpart(self, name: str) -> str | None:
        """The baseline's encoder that a column is gated against."""
        gated = name not in self.compressed
        return counterpart(self.baseline, name, self.blocks.get(name)) if self.baseline and gated else None

    @property
    def is_gated(self) -> bool:
        """Whether the run is compared with a baseline or within itself, or is to be a baseline."""
        return bool(self.baseline or self.save_baseline) or _compares_columns(self.columns, self.policy)

    @property
    def checkpoints(self) -> list[str]:
        """The whole models that the user named, in the order given."""
        return [c.name for c in self.columns if not c.optional and not self.rests_on(c.name) and c.spec != "var"]


def _compares_columns(columns: list[Column], policy: Policy) -> bool:
    return policy.against is not None or any(column.sweep for column in columns)


def policy_from(given: RawOptions) -> Policy:
    return Policy(
        **{name: given.value(name) for name in GateOptions.__annotations__ if name in Policy.model_fields},
        tolerances=given.value("tolerance"),
        directions=given.value("direction"),
        required=given.value("require"),
        insisted=[probe for probe, _ in given.from_flags("require")],
        lowest_cosine=given.value("drift"),
    )


def cache_from(given: RawOptions) -> CacheSettings:
    folder, limit = given.value("cache"), given.value("cache_limit", DEFAULT_LIMIT)
    return CacheSettings(enabled=folder != "off", folder=None if folder == "off" else folder, limit=limit)


def _pairs(given: RawOptions) -> dict[str, Path]:
    pairs: dict[str, Path] = {}
    root = given.root("pairs")
    for line in given.value("pairs"):
        name, _, path = (part.strip() for part in line.partition("="))
        if not path or not name or not name.isprintable():
            raise ProbeError(f"{flag('pairs')} takes NAME=PATH, such as night=data/pairs, not {line!r}.")
        if name in pairs or name in MARKERS:
            raise ProbeError(f"The name {name!r} of {flag('pairs')} is taken. Choose another, such as my-{name}.")
        pieces = [path] if (root / path).exists() else path.split(",")
        pairs[name] = Path(",".join(str(root / Path(piece).expanduser()) for piece in pieces))
    return pairs


def _layers(asked: list[int | str]) -> list[int | str] | None:
    if "all" in asked and len(asked) > 1:
        raise ProbeError(f"{flag('layers')} takes all, or block numbers from 1 such as 3,6,9, but not both.")
    return [] if "all" in asked else sorted(set(asked)) or None


def _recorded_rules(baseline: Results | None) -> PhotoRules:
    """Those of its searches, or else of its other probes on photos. Before release 0.3, no photos were listed."""
    if not (on_photos := [result for result in baseline.results if result.on_photos] if baseline else []):
        return PhotoRules()
    first = min(on_photos, key=lambda result: result.gallery is None)
    stored = baseline.photo_sets.get(first.photo_set or "") if baseline else None
    return stored.photo_rules if stored else RULES_OF_0_3


def _as_in(baseline: Results) -> dict[str, object]:
    """What a gated run takes from its baseline, unless it is told otherwise."""
    run = baseline.run
    return {
        "trials": None if run.max_trials else run.trials,
        "max_trials": run.max_trials,
        "seed": run.seed,
        "photo_trials": run.photo_trials or None,
        "gallery": next((result.gallery.limit for result in baseline.results if result.gallery), None),
    }


def settings_from(given: RawOptions, columns: list[Column] | None = None, baseline: Results | None = None) -> Settings:
    records_anew = "save_baseline" in given.flags and "baseline" not in given.flags  # the ini file's is set aside
    if baseline_file := None if records_anew else given.value("baseline"):
        baseline = read_baseline(baseline_file)
    columns, policy = columns or columns_from(given.value("model"), given.root("model")), policy_from(given)
    columns = named_as_in(baseline, columns) if baseline else columns
    save_to = given.value("save_baseline")
    saved = read_existing(save_to) if save_to else None
    earlier: dict[str, object] = {"seed": saved.run.seed} if saved else {}
    if baseline:
        earlier = _as_in(baseline)
    elif save_to or _compares_columns(columns, policy):
        earlier |= {"trials": None if "max_trials" in given.flags else GATE_TRIALS, "photo_trials": GATE_TRIALS}
    rules = _recorded_rules(baseline)
    earlier["copies"] = rules.copies
    values = {name: given.value(name, earlier.get(name)) for name in RunOptions.__annotations__}
    values |= {
        "columns": columns,
        "layers": _layers(values["layers"]),
        "auto": values["trials"] == "auto",
        "trials": FIRST_TRIALS if values["trials"] == "auto" else values["trials"],
        "cache": cache_from(given),
        "changes": parse_changes(values["changes"]),
        "by": list({heading_key(column): column for column in values["by"]}.values()),
        "pairs": _pairs(given),
        "photo_rules": PhotoRules(
            values["copies"], tuple(sorted({*values["keep_label"], *rules.kept_labels})), rules.version
        ),
        "baseline": baseline,
        "baseline_file": baseline_file,
        "policy": policy,
        "flagged": [name for name in OPTIONS if name in given.flags],
        "counted": [name for name in ("trials", "photo_trials", "gallery") if given.value(name, "auto") != "auto"],
    }
    _check_together(settings := Settings(**values))
    if saved:
        require_same_sample(saved.run, settings.seed, SAMPLER_VERSION)
    return settings


def _check_together(settings: Settings) -> None:
    if "max_trials" in settings.flagged and "trials" in settings.counted:
        raise ProbeError(f"{flag('max_trials')} caps {flag('trials')} auto, but a number is set. Give one of the two.")
    if isinstance(settings.photos, Path) and not settings.photos.exists():
        raise ProbeError(f"{settings.photos} does not exist. Give a folder of photos, or a CSV of path and label.")
    for name in ("changes", "by", "prompt", "twins", "column", "image_root", "classes"):
        if name in settings.flagged and settings.photos is None:
            raise ProbeError(f"{flag(name)} is about your own photos. Give them with {flag('photos')}.")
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
    elif "drift" in settings.flagged and not any(column.sweep for column in settings.columns):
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
