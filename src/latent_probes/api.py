"""The probes as a Python call."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from latent_probes.columns import Column
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.spec import LINE_UP
from latent_probes.errors import NotApplicableError, ProbeError, did_you_mean
from latent_probes.gate import Gate
from latent_probes.options import OPTIONS
from latent_probes.probing.catalogue import BUILT_IN, Probe
from latent_probes.probing.run import Run
from latent_probes.results.baseline import require_whole
from latent_probes.results.merge import absorb, finish
from latent_probes.results.model import Findings, Results
from latent_probes.settings import Given, settings_from

_PASSED_ON = OPTIONS.keys() - {"model", "claims_as", "report", "cifar", "baseline"}


def evaluate(
    model: Any,
    processor: Any = None,
    *,
    name: str | None = None,
    probes: Sequence[str] | None = None,
    baseline: Results | str | os.PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Probe one model, and return what a run would save. Its mode, its device and the random state are kept.

    `model` is a SPEC, an encoder, a transformers, timm or open_clip model, any torch module with the
    transform for one image as `processor`, or a callable from Pillow images to vectors. `options` are the
    `--probe-*` options by their last words: `trials=48`, `search=0`, `pairs={"night": "data/pairs"}`.
    """
    spec = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    flags = _flags(options) | {"baseline": None if isinstance(baseline, Results) else baseline}
    if spec is not None:
        flags["model"] = [f"{name}={spec}" if name else spec]
    elif name in LINE_UP:
        raise ProbeError(f"The name {name!r} is reserved for the line-up's model. Choose another.")
    column = Column(name=name or "model", spec=getattr(model, "spec", "") or type(model).__name__, root=Path.cwd())
    given = require_whole(baseline, "The baseline") if isinstance(baseline, Results) else None
    with _random_state_kept():
        run = Run(settings_from(Given(flags, Path.cwd()), None if spec is not None else [column], given))
        if spec is None:
            _adopt(run, column, model, processor)
        try:
            return _probe(run, probes)
        finally:
            run.store.close()


def _flags(options: dict[str, Any]) -> dict[str, Any]:
    flags = {}
    for key, value in options.items():
        if key not in _PASSED_ON:
            raise ProbeError(f"evaluate() has no option {key!r}.{did_you_mean(key, _PASSED_ON)}")
        if isinstance(value, Mapping):
            value = [f"{k}={v}" for k, v in value.items()]
        elif OPTIONS[key][0] == "linelist" and not isinstance(value, list | tuple | None):
            value = [str(value)]
        flags[key] = "off" if key == "cache" and value is False else value
    return flags


def _adopt(run: Run, column: Column, model: Any, processor: Any) -> None:
    """A model in memory runs where it is, and is cached for this call only."""
    backend = None
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from latent_probes.encoders.backends.in_memory import wrap

        if backend := wrap(column.spec, model, processor, run.options):
            actual = replace(run.options, device=backend.device.type, dtype=str(backend.dtype).removeprefix("torch."))
            run.options = run.lineup.options = actual

    def encoder() -> Encoder:
        if backend is not None:
            return CachedEncoder(Engine(column.spec, "memory", Cache(None), lambda: backend), None)
        return model if isinstance(model, Encoder) else from_factory(column.spec, lambda: model, run.store, run.options)

    run.lineup.in_memory[column.name] = encoder


def _chosen(run: Run, names: Sequence[str] | None) -> tuple[list[Probe], list[str]]:
    known = BUILT_IN | {probe.id: probe for probe in run.own_data}
    names = [names] if isinstance(names, str) else list(known if names is None else names)
    for name in [*names, *run.settings.policy.required]:
        if name not in known:
            raise ProbeError(f"Unknown probe {name!r}.{did_you_mean(name, known)} See `latent-probes list`.")
    names = list(dict.fromkeys([*names, *run.settings.policy.required]))
    if not names:
        raise ProbeError("No probe was asked for. Leave probes= out to run them all.")
    return [known[name] for name in names], [name for name in known if name not in names]


def _probe(run: Run, names: Sequence[str] | None) -> Results:
    chosen, left_out = _chosen(run, names)
    results, settings = run.empty_results(), run.settings
    run.gate = Gate(settings.policy, len(chosen) * len(settings.columns))
    results.run.probe_tests, results.run.deselected = run.gate.tests, left_out
    in_baseline = {result.probe for result in settings.baseline.results} if settings.baseline else set()
    absent = sorted(in_baseline - {probe.id for probe in chosen}) if names is None else []
    for column in settings.columns:
        for probe in chosen:
            found = Findings()
            try:
                run.measure(probe, column.name, found)
                if probe.strategy and settings.search:
                    run.search(probe, column.name, found)
            except NotApplicableError as error:
                run.gap(probe.id, column.name, "not-applicable", str(error), found)
            absorb(results, found)
        for name in absent:
            run.gap(name, column.name, "not-run", "evaluate() was not given it", found := Findings())
            absorb(results, found)
    results.encoders, results.complete = run.lineup.news(), True
    return finish(results)


@contextmanager
def _random_state_kept() -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            restore.enter_context(torch.random.fork_rng(devices=list(cards)))
        yield
