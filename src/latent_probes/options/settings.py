"""A run's checked `Settings`, from its options and from what it inherits from its baseline."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel, InstanceOf

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.common.photo_rules import RULES_OF_0_3, PhotoRules
from latent_probes.common.revision import Revision, current_revision
from latent_probes.data.in_memory import InMemoryPhotos
from latent_probes.data.tables import heading_key
from latent_probes.encoders.cache import DEFAULT_LIMIT, Cache, default_folder
from latent_probes.encoders.redaction import public_spec
from latent_probes.encoders.server_tokens import require_one_recipient
from latent_probes.errors import ProbeError, did_you_mean, listed
from latent_probes.gate.policy import Policy
from latent_probes.gate.references import Reference, reference_of
from latent_probes.options.columns import Column, columns_from, with_baseline_names
from latent_probes.options.declarations import FIRST_TRIALS, MARKERS, OPTIONS, GateOptions, RunOptions, flag
from latent_probes.options.values import RawOptions
from latent_probes.results.baseline import read_baseline, read_existing, require_same_sample
from latent_probes.results.results import Results
from latent_probes.results.schema import Block, Compressed, EncoderInfo
from latent_probes.stimuli.changes import Change, parse_changes
from latent_probes.stimuli.ladders import Ladder, parse_ladders
from latent_probes.stimuli.sampler import SAMPLER_VERSION


class CacheSettings(BaseModel):
    enabled: bool = True
    #: None means each machine's default folder.
    folder: Path | None = None
    limit: int = DEFAULT_LIMIT

    def open(self) -> Cache:
        return Cache((self.folder or default_folder()) if self.enabled else None, self.limit)


class Settings(RunOptions, BaseModel):
    """A run's options, and the values derived from them.

    It is plain data, so that an xdist controller can send it to workers that share no file system with it.
    """

    columns: list[Column]
    #: The blocks that `--probe-layers` names. [] means all of them.
    layers: list[int] | None
    #: The columns that `layers` adds.
    blocks: dict[str, Block] = {}
    #: The columns that `compress` adds.
    compressed: dict[str, Compressed] = {}
    #: If set, a probe starts with `trials` and adds more until its verdict is settled or it has `max_trials`.
    auto: bool
    trials: int
    cache: CacheSettings
    #: Photos in memory come from `evaluate()`, which has no workers.
    photos: Path | InstanceOf[InMemoryPhotos] | None
    changes: list[Change]
    curves: list[Ladder]
    pairs: dict[str, Path]
    photo_rules: PhotoRules
    baseline: Results | None
    baseline_file: Path | None
    policy: Policy
    revision: Revision
    #: The options that were given as a flag or a keyword, and not only in the ini file.
    flagged: list[str]
    #: Which of `trials`, `photo_trials` and `gallery` the user set to a number, which overrides the baseline's.
    counted: list[str]

    def parent(self, name: str) -> str | None:
        """The column whose forward passes this one shares."""
        view = self.blocks.get(name) or self.compressed.get(name)
        return view.of if view else None

    def encoder_infos(self) -> dict[str, EncoderInfo]:
        """What is known of each column before its model is opened."""
        return {
            column.name: EncoderInfo(
                spec=public_spec(column.spec),
                status="unavailable",
                reason="The run never opened it.",
                sweep=column.sweep,
                block=self.blocks.get(column.name),
                compressed=self.compressed.get(column.name),
                stand_in=column.spec == "var",
            )
            for column in self.columns
        }

    def references(self) -> dict[str, Reference]:
        """The reference of each column that has one."""
        infos = self.encoder_infos()
        references = {name: reference_of(name, infos, self.baseline, self.policy.against) for name in infos}
        return {name: reference for name, reference in references.items() if reference}

    @property
    def is_gated(self) -> bool:
        """Whether the run is compared with a baseline, compares its own columns, or is saved as a baseline."""
        return bool(self.baseline or self.save_baseline) or _compares_columns(self.columns, self.policy)

    @property
    def checkpoints(self) -> list[str]:
        """The models that the user named, in order, without their block and compressed columns or the stand-in."""
        return [c.name for c in self.columns if not c.optional and not self.parent(c.name) and c.spec != "var"]


def _compares_columns(columns: list[Column], policy: Policy) -> bool:
    return policy.against is not None or any(column.sweep for column in columns)


def policy_from(options: RawOptions) -> Policy:
    return Policy(
        **{name: options.value(name) for name in GateOptions.__annotations__ if name in Policy.model_fields},
        tolerances=options.value("tolerance"),
        directions=options.value("direction"),
        required=options.value("require"),
        insisted=[probe for probe, _ in options.from_flags("require")],
        lowest_cosine=options.value("drift"),
    )


def cache_from(options: RawOptions) -> CacheSettings:
    folder, limit = options.value("cache"), options.value("cache_limit", DEFAULT_LIMIT)
    return CacheSettings(enabled=folder != "off", folder=None if folder == "off" else folder, limit=limit)


def _pairs_from(options: RawOptions) -> dict[str, Path]:
    pairs: dict[str, Path] = {}
    root = options.root("pairs")
    for line in options.value("pairs"):
        name, _, path = (part.strip() for part in line.partition("="))
        if not path or not name or not name.isprintable():
            raise ProbeError(f"{flag('pairs')} takes NAME=PATH, such as night=data/pairs, not {line!r}.")
        if name in pairs or name in MARKERS:
            raise ProbeError(f"The name {name!r} of {flag('pairs')} is taken. Choose another, such as my-{name}.")
        pieces = [path] if (root / path).exists() else path.split(",")
        pairs[name] = Path(",".join(str(root / Path(piece).expanduser()) for piece in pieces))
    return pairs


def _layers_from(blocks: list[int | str]) -> list[int | str] | None:
    if "all" in blocks and len(blocks) > 1:
        raise ProbeError(f"{flag('layers')} takes all, or block numbers from 1 such as 3,6,9, but not both.")
    return [] if "all" in blocks else sorted(set(blocks)) or None


def _baseline_photo_rules(baseline: Results | None) -> PhotoRules:
    """The rules by which the baseline's photos were read, preferably those of a retrieval probe."""
    on_photos = [result for result in baseline.results if result.on_photos] if baseline else []
    if baseline is None or not on_photos:
        return PhotoRules()
    result = next((result for result in on_photos if result.gallery is not None), on_photos[0])
    manifest = baseline.photo_sets.get(result.photo_set or "")
    return manifest.rules if manifest else RULES_OF_0_3  # older baselines have no list of photos


def _inherited_from(baseline: Results) -> dict[str, object]:
    """The values that a gated run takes from its baseline, unless the user sets them."""
    run = baseline.run
    return {
        "trials": None if run.max_trials else run.trials,
        "max_trials": run.max_trials,
        "seed": run.seed,
        "photo_trials": run.photo_trials or None,
        "gallery": next((result.gallery.limit for result in baseline.results if result.gallery), None),
        "curve_queries": next(
            (r.gallery.max_queries for r in baseline.results if r.gallery and "curve" in r.markers), None
        ),
    }


def settings_from(
    options: RawOptions, columns: list[Column] | None = None, baseline: Results | None = None
) -> Settings:
    """Check the options and derive the settings. `evaluate()` passes the columns and the baseline that it holds."""
    # --probe-save-baseline sets aside a baseline in the ini file, which may not exist yet.
    starts_afresh = "save_baseline" in options.flags and "baseline" not in options.flags
    baseline_file = None if starts_afresh else options.value("baseline")
    if baseline_file:
        baseline = read_baseline(baseline_file)
    columns = columns or columns_from(options.value("model"), options.root("model"))
    require_one_recipient(column.spec for column in columns)
    policy = policy_from(options)
    if baseline:
        columns = with_baseline_names(baseline, columns)
    save_to = options.value("save_baseline")
    saved = read_existing(save_to) if save_to else None

    inherited: dict[str, object] = {"seed": saved.run.seed} if saved else {}
    if baseline:
        inherited = _inherited_from(baseline)
    elif save_to or _compares_columns(columns, policy):
        inherited |= {"trials": None if "max_trials" in options.flags else GATE_TRIALS, "photo_trials": GATE_TRIALS}
    rules = _baseline_photo_rules(baseline)
    inherited["copies"] = rules.copies

    values = {name: options.value(name, inherited.get(name)) for name in RunOptions.__annotations__}
    kept_labels = tuple(sorted({*values["keep_label"], *rules.kept_labels}))
    values |= {
        "columns": columns,
        "layers": _layers_from(values["layers"]),
        "auto": values["trials"] == "auto",
        "trials": FIRST_TRIALS if values["trials"] == "auto" else values["trials"],
        "cache": cache_from(options),
        "changes": parse_changes(values["changes"]),
        "curves": parse_ladders(values["curves"]),
        "by": list({heading_key(column): column for column in values["by"]}.values()),
        "pairs": _pairs_from(options),
        "photo_rules": PhotoRules(values["copies"], kept_labels, rules.version),
        "baseline": baseline,
        "baseline_file": baseline_file,
        "policy": policy,
        "revision": current_revision(options.ini_folder),
        "flagged": [name for name in OPTIONS if name in options.flags],
        "counted": [name for name in ("trials", "photo_trials", "gallery") if options.value(name, "auto") != "auto"],
    }
    settings = Settings(**values)
    _check_combinations(settings)
    if saved:
        require_same_sample(saved.run, settings.seed, SAMPLER_VERSION)
    return settings


def _check_combinations(settings: Settings) -> None:
    """Refuse options that contradict each other, or that have no effect without another."""
    if "max_trials" in settings.flagged and "trials" in settings.counted:
        raise ProbeError(f"{flag('max_trials')} caps {flag('trials')} auto, but a number is set. Give one of the two.")
    if isinstance(settings.photos, Path) and not settings.photos.exists():
        raise ProbeError(f"{settings.photos} does not exist. Give a folder of photos, or a CSV of path and label.")
    for name in ("changes", "curves", "by", "prompt", "twins", "column", "image_root", "classes"):
        if name in settings.flagged and settings.photos is None:
            raise ProbeError(f"{flag(name)} is about your own photos. Give them with {flag('photos')}.")
    if "curve_queries" in settings.flagged and not settings.curves:
        raise ProbeError(f"{flag('curve_queries')} is about curves. Name them with {flag('curves')}.")
    if settings.claims_as and all(column.optional for column in settings.columns):
        raise ProbeError(f"{flag('claims_as')} needs a checkpoint to ask. Give one with {flag('model')}.")
    if "goal" in settings.flagged and not any(column.sweep for column in settings.columns):
        raise ProbeError(f"{flag('goal')} chooses among the steps of a sweep. Give {flag('model')} a quoted glob.")
    names = [column.name for column in settings.columns]
    if against := settings.policy.against:
        _check_against(against, names, settings)
    elif settings.baseline:
        require_same_sample(settings.baseline.run, settings.seed, SAMPLER_VERSION)
        settings.references()  # raises if a column has no match in the baseline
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
