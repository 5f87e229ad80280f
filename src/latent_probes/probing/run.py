"""One run's probes, searches and gate. The plugin and the Python call both work through this."""

from __future__ import annotations

import shlex
from datetime import UTC, datetime

from latent_probes import __version__
from latent_probes.encoders.devices import choose_device, library_version
from latent_probes.encoders.engine import Options
from latent_probes.errors import EncoderError, IncomparableError, UnavailableError
from latent_probes.gate import Gate, require_comparable, same_weights
from latent_probes.probing.catalogue import Probe, own_data_probes
from latent_probes.probing.evidence import Evidence
from latent_probes.probing.lineup import LineUp
from latent_probes.probing.scoring import score
from latent_probes.probing.search import search
from latent_probes.results.baseline import counterpart
from latent_probes.results.model import (
    EncoderInfo,
    Findings,
    Gap,
    GapStatus,
    ProbeResult,
    Results,
    RunInfo,
    SearchResult,
)
from latent_probes.settings import Settings
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from latent_probes.stimuli.trials import Grid, grid_to_json

_LIBRARIES = ("torch", "transformers", "numpy", "pillow", "scikit-learn", "hypothesis")


class Run:
    def __init__(self, settings: Settings, *, worker: int = 0, threads: int | None = None) -> None:
        self.settings, self.store = settings, settings.cache.open()
        self.options = Options(
            choose_device(settings.device, self.store, worker),
            settings.dtype,
            settings.readout,
            settings.trust_remote_code,
            settings.batch_size,
            threads,
            settings.seed,
        )
        self.lineup = LineUp(settings.columns, self.options, self.store)
        self.own_data = own_data_probes(settings)
        self.gate = Gate(settings.policy, 1)
        self._started = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        self._first_steps: dict[tuple[str, str], ProbeResult] = {}
        self._drifted: set[str] = set()

    def empty_results(self) -> Results:
        settings = self.settings
        versions = {name: version for name in _LIBRARIES if (version := library_version(name))}
        run = RunInfo(
            versions={"latent-probes": __version__} | versions,
            device=self.options.device.partition(":")[0],
            dtype=settings.dtype,
            seed=settings.seed,
            trials=settings.trials,
            photo_trials=settings.photo_trials,
            search=settings.search,
            sampler=SAMPLER_VERSION,
            started=self._started,
        )
        return Results.model_validate({"complete": False, "run": run})

    def check_data(self, probe: Probe) -> None:
        """Read the user's sample now, so that a bad file stops the run before any model is loaded."""
        for trial in probe.sample(self.settings.seed, self.settings.photo_trials):
            for stimulus in trial.stimuli:
                stimulus.draw()

    def _score(self, probe: Probe, name: str, pictures: dict[str, str]) -> ProbeResult:
        settings = self.settings
        result = score(
            probe,
            self.lineup.get(name),
            name,
            seed=settings.seed,
            count=settings.photo_trials if probe.own_data else settings.trials,
            evidence=Evidence(pictures, settings.show_photos),
        )
        if self._first_step(name) == name:
            self._first_steps[probe.id, name] = result
        return result

    def measure(self, probe: Probe, name: str, found: Findings) -> ProbeResult:
        """Score the probe, and compare it with its baseline if it has one."""
        result = self._score(probe, name, found.pictures)
        result.required = self.settings.policy.required.get(probe.id)
        found.results.append(result)
        if (reference := self._reference(probe, name)) is None:
            return result
        against, old_info, old = reference
        info = self.lineup.infos[name]
        require_comparable(against, old_info, info)
        if name not in self._drifted:
            self._drifted.add(name)
            found.drift.append(self.gate.drift(against, old_info, name, info))
        if old is None:
            result.notes.append("The baseline lacks this probe, so it is not gated.")
        else:
            found.comparison.append(self.gate.compare(old, result, same_weights(old_info, info)))
        return result

    def _first_step(self, name: str) -> str | None:
        sweep = self.lineup.columns[name].sweep
        return next((column.name for column in self.settings.columns if sweep and column.sweep == sweep), None)

    def _reference(self, probe: Probe, name: str) -> tuple[str, EncoderInfo, ProbeResult | None] | None:
        if baseline := self.settings.baseline:
            against = counterpart(baseline, name)
            return against, baseline.encoders[against], baseline.get(probe.id, against)
        if (first := self._first_step(name)) is None or first == name:
            return None
        try:  # in another worker or another order, this test may come before the first step's own
            old = self._first_steps.get((probe.id, first)) or self._score(probe, first, {})
        except (EncoderError, UnavailableError) as error:
            raise IncomparableError(
                f"The sweep's first step, {first}, gave nothing to compare with. {error}"
            ) from error
        return first, self.lineup.infos[first], old

    def gap(self, probe: str, name: str, status: GapStatus, reason: str, found: Findings) -> None:
        """Record a probe that gave no result, which the gate holds against it if the baseline has one."""
        required = probe in self.settings.policy.required
        found.gaps.append(Gap(probe=probe, encoder=name, status=status, reason=reason, required=required))
        baseline = self.settings.baseline
        if baseline and not found.results and (old := baseline.get(probe, counterpart(baseline, name))):
            found.comparison.append(self.gate.missing(old, name, reason))

    def search(self, probe: Probe, name: str, found: Findings) -> SearchResult:
        settings = self.settings
        outcome = search(probe, self.lineup.get(name), budget=settings.search, seed=settings.seed)
        result = SearchResult(probe=probe.id, encoder=name, images=outcome.images, exhausted=outcome.exhausted)
        if outcome.failure:
            grid, scored = outcome.failure
            result.counterexample = Evidence(found.pictures, settings.show_photos).example(grid, scored)
            result.counterexample.replay = self._replay(probe, name, grid)
        found.searches.append(result)
        return result

    def _replay(self, probe: Probe, name: str, grid: Grid) -> str | None:
        if (text := grid_to_json(grid)) is None or name in self.lineup.in_memory:
            return None
        settings = self.settings
        words = [
            "latent-probes",
            "replay",
            probe.method.__name__,
            text,
            f"--probe-model={self.lineup.columns[name].spec}",
        ]
        words += [f"--probe-readout={settings.readout}"] * bool(settings.readout)
        words += [f"--probe-dtype={settings.dtype}"] * (settings.dtype != "float32")
        words += [f"--probe-seed={settings.seed}"] * bool(settings.seed)
        return shlex.join(words + ["--probe-trust-remote-code"] * settings.trust_remote_code)

    def close(self) -> None:
        self.lineup.release()
        self.store.close()
