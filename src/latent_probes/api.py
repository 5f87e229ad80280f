"""The probes as a Python call."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from latent_probes.common.progress import print_to_stderr
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.spec import LINE_UP
from latent_probes.errors import NoSuchOutputError, NotApplicableError, ProbeError, UnavailableError, did_you_mean
from latent_probes.gate.judge import require_compared
from latent_probes.options.columns import Column, columns_from
from latent_probes.options.settings import settings_from
from latent_probes.options.values import RawOptions, flags_from, wrong_type
from latent_probes.probe import Probe
from latent_probes.reports.folder import report_files
from latent_probes.results.baseline import require_complete, save_if_passed
from latent_probes.results.merge import absorb
from latent_probes.results.outputs import require_not_input
from latent_probes.results.publishing import published
from latent_probes.results.results import Results, Selection
from latent_probes.results.schema import PartialResults
from latent_probes.runner.derived_columns import add_derived_columns
from latent_probes.runner.eval_cache import EvalCache
from latent_probes.runner.plan import LOST, Plan, Task, checked_plan, lost_probes
from latent_probes.runner.registry import ProbeRegistry
from latent_probes.runner.runner import Runner


def evaluate(
    model: Any,
    processor: Any = None,
    *,
    name: str | None = None,
    probes: Sequence[str | Probe] | None = None,
    baseline: Results | str | os.PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Probe one model or several, and return the results that a run would save, without the study's claims.

    A model in memory runs on the device where it is. Its training mode and the random state of Python, NumPy and torch
    are left as they were. A failing gate raises nothing: read `passed` on the results.

    Args:
        model: What `--probe-model` takes; an `Encoder`; a transformers, timm or open_clip model; any torch module; or a
            callable from Pillow images to vectors. `{NAME: model, ...}` gives several.
        processor: A transformers image processor, or the transform of one image. A plain torch module needs it. The
            text probes need a full processor, or a pair `(transform, tokenizer)`. For several models, give one for all
            or `{NAME: processor, ...}`.
        name: What the results call a single model.
        probes: Probe ids, and `Probe` values of your own. The default is all the built-in ones.
        baseline: A file or an earlier call's results, to gate against.
        **options: Each `--probe-NAME` flag is the keyword `NAME`: `trials=48`, `against="old"`, `cache=False`,
            `pairs={"night": "data/pairs"}`.

    Raises:
        ProbeError: An argument is wrong, an encoder is broken, or the baseline cannot be applied.
    """
    selected = None if probes is None else probes_from(probes)
    with opened_run(model, processor, name, baseline, options) as runner:
        check_save_baseline(runner)
        results = run_probes(runner, selected)
    if runner.settings.save_baseline:
        print_to_stderr(save_if_passed(results, runner.settings.save_baseline))
    return results


def check_save_baseline(runner: Runner) -> None:
    """Refuse to save a baseline over an input or a file of the report. The run's own baseline may be updated."""
    settings = runner.settings
    if settings.save_baseline:
        taken = {file: role for file, role in runner.inputs.items() if file != settings.baseline_file}
        taken |= {file: f"the report's own {file.name}" for file in report_files(settings.report)}
        require_not_input([settings.save_baseline], taken, "Save the baseline to another file.")


def run_probes(runner: Runner, selected: list[str | Probe] | None, *, quiet: bool = False) -> Results:
    plan, chosen = _plan(runner, selected)
    print_to_stderr([] if quiet else runner.photos.summary())
    return _run(runner, plan, chosen)


@contextmanager
def opened_run(
    model: Any, processor: Any, name: Any, baseline: Any, options: Mapping[str, Any], training: EvalCache | None = None
) -> Iterator[Runner]:
    """Check `evaluate`'s arguments, and give a runner for them."""
    if not isinstance(name, str | None):
        raise wrong_type("name", "text", name)
    if not isinstance(baseline, Results | str | os.PathLike | None):
        raise wrong_type("baseline", "a path or an earlier call's results", baseline)
    models = _models_from(model, name)
    processors = _processors_from(processor, models)
    flags = flags_from(options) | {"baseline": None if isinstance(baseline, Results) else baseline}
    given = published(require_complete(baseline, "The baseline")) if isinstance(baseline, Results) else None
    settings = settings_from(RawOptions(flags, Path.cwd()), _columns(models), given)
    with _preserved_random_state(), closing(Runner(settings, training=training)) as runner:
        for key, one in models.items():
            if not isinstance(one, str | os.PathLike):
                _add_in_memory_model(runner, key or "model", one, processors[key])
        yield runner


def _models_from(model: Any, name: str | None) -> dict[str | None, Any]:
    if not isinstance(model, Mapping):
        return {name or None: model}
    if name is not None:
        raise ProbeError("evaluate() takes its names from the keys of {NAME: model}. Leave name= out.")
    if not model or not all(isinstance(key, str) and key.strip() and key.isprintable() for key in model):
        raise ProbeError("evaluate() takes several models as {NAME: model, ...}, each with a name in plain text.")
    return dict(model)


def _processors_from(processor: Any, models: Mapping[str | None, Any]) -> dict[str | None, Any]:
    given = dict(processor) if isinstance(processor, Mapping) else dict.fromkeys(models, processor)
    for key, one in given.items():
        if key not in models:
            raise ProbeError(f"evaluate()'s processor= names {key!r}, which is not among the models. Check the keys.")
        if not (one is None or callable(one) or (isinstance(one, tuple) and len(one) == 2 and all(map(callable, one)))):
            raise wrong_type("processor", "an image processor or a transform", one)
    return dict.fromkeys(models) | given


def _columns(models: Mapping[str | None, Any]) -> list[Column]:
    columns = []
    for name, model in models.items():
        if isinstance(model, str | os.PathLike):
            if not (spec := os.fspath(model)).strip():
                raise ProbeError("evaluate() was given an empty SPEC. Name a model.")
            columns += columns_from([f"{name}={spec}" if name else spec], Path.cwd())
        elif name in LINE_UP:
            raise ProbeError(f"The name {name!r} is reserved for the line-up's model. Choose another.")
        else:
            spec = str(getattr(model, "spec", "") or type(model).__name__)
            columns.append(Column(name=name or "model", spec=spec, root=Path.cwd()))
    if len({column.name for column in columns}) < len(columns):
        raise ProbeError("A model has the name of a sweep's step. Give it another.")
    return columns


def probes_from(probes: object) -> list[str | Probe]:
    many = isinstance(probes, Iterable) and not isinstance(probes, str | bytes)
    given: list[Any] = list(probes) if many else [probes]  # type: ignore[call-overload]
    for probe in given:
        if not isinstance(probe, str | Probe):
            raise wrong_type("probes", "a list of probe ids or Probe values", probe)
    return given


def _add_in_memory_model(runner: Runner, name: str, model: Any, processor: Any) -> None:
    """Register a model that was passed as an object. It runs on its own device, and is cached for this call only."""
    backend, pool, column = None, runner.pool, runner.pool.columns[name]
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from latent_probes.encoders.backends.in_memory import wrap

        if backend := wrap(column.spec, model, processor, pool.options_for(column.name)):
            dtype = str(backend.dtype).removeprefix("torch.")
            pool.in_memory_options[name] = replace(pool.options, device=backend.device.type, dtype=dtype)

    def encoder() -> Encoder:
        if backend is not None:
            engine = Engine(column.spec, "memory", Cache(None), lambda: backend)
            engine.owns_weights = False
            if runner.training:
                engine.inputs = runner.training.inputs
            return CachedEncoder(engine, None)
        if isinstance(model, Encoder):
            return model
        return from_factory(column.spec, lambda: model, runner.store, pool.options)

    pool.in_memory[column.name] = encoder


def chosen_probes(
    registry: ProbeRegistry, selected: list[str | Probe] | None, required: Sequence[str]
) -> dict[str, Probe]:
    """The probes to run, by id: those given, with their twins, and the required ones. None selects all."""
    values: dict[str, Probe] = {}
    for probe in (probe for probe in selected or [] if isinstance(probe, Probe)):
        if registry.probes.get(probe.id) is not probe:
            registry.replace_built_ins([probe.id])
        if values.setdefault(probe.id, registry.probes.get(probe.id, probe)) is not probe:
            raise ProbeError(f"Two different probes are called {probe.id!r}. Give yours another id.")
    known = registry.probes | values
    names = [one if isinstance(one, str) else one.id for one in selected or []]
    twins = [twin for name in names if name in known and (twin := registry.twin_of(known[name]))]
    known = {twin.id: twin for twin in twins} | known
    names += [twin.id for twin in twins if twin.id not in registry.disabled]
    if selected is None:
        names = [name for name in known if name not in registry.disabled]
    for name in [*names, *required]:
        if name not in known:
            raise ProbeError(f"Unknown probe {name!r}.{did_you_mean(name, known)} See `latent-probes list`.")
    if not names and not required:
        raise ProbeError("No probe was asked for. Leave probes= out to run them all.")
    return {name: known[name] for name in [*names, *required]}


def _plan(runner: Runner, selected: list[str | Probe] | None) -> tuple[Plan, dict[str, Probe]]:
    settings, notes = runner.settings, add_derived_columns(runner.pool)
    registry = runner.registry()
    chosen = chosen_probes(registry, selected, list(settings.policy.required))
    known = {*registry.probes, *registry.disabled, *chosen}
    selection = Selection(probes=None if selected is None else list(chosen))
    tasks = [Task(kind="probe", id=name, encoder=column.name) for column in settings.columns for name in chosen]
    tasks += [Task(kind="probe", id=old.probe, encoder=name) for old, name in lost_probes(settings, known, selection)]
    plan = checked_plan(settings, tasks, known, selection, registry.notes + notes)
    runner.check_all_data(chosen.values())
    return plan, chosen


def _run(runner: Runner, plan: Plan, probes: dict[str, Probe]) -> Results:
    total = PartialResults()
    for task in plan.tasks:
        partial = PartialResults()
        if (probe := probes.get(task.id)) is None:
            task.record_missing(partial, "not-run", LOST)
        else:
            try:
                runner.measure(probe, task.encoder, partial)
                if runner.needs_search(probe, task.encoder, partial):
                    runner.search(probe, task.encoder, partial)
            except NotApplicableError as error:
                task.record_missing(partial, "not-applicable", str(error), isinstance(error, NoSuchOutputError))
            except UnavailableError as error:
                if task.encoder not in runner.settings.compressed:  # a compressed column never fails a run
                    raise
                task.record_missing(partial, "not-run", str(error))
        absorb(total, partial)
    total.encoders = runner.pool.take_updates()
    results = runner.judged(plan, total)
    require_compared(results)
    return results


@contextmanager
def _preserved_random_state() -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            restore.enter_context(torch.random.fork_rng(devices=list(cards)))
        yield
