"""Measuring a model before its first step, and gating each later evaluation against that."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from latent_probes.api import opened_run, probes_from, run_probes
from latent_probes.common.limits import GATE_TRIALS
from latent_probes.encoders.inputs import Inputs
from latent_probes.errors import DataError, ProbeError, one_line
from latent_probes.gate.saved import read_results
from latent_probes.options.given import RawOptions
from latent_probes.options.keywords import flags_from, wrong_type
from latent_probes.options.settings import policy_from
from latent_probes.probe import Probe
from latent_probes.reports.folder import check_folder
from latent_probes.results.baseline import read_baseline
from latent_probes.results.model import Results
from latent_probes.runner.kept import Kept
from latent_probes.training.course import Course, step_name
from latent_probes.training.modules import Picker, on_first_rank, picked, require_whole, without_autocast

_log = logging.getLogger("latent_probes")


class ProbeMonitor:
    """Call `start` before the first step and `measure` at each evaluation, in every process.

    `processor`, `probes`, `baseline` and `options` are as for `evaluate`. `encoder` picks the encoder out of the module
    in training: a dotted attribute, or a function. `goal` is the probe by which the step to ship is chosen. Up to
    `keep_gb` gigabytes of preprocessed images stay in the host's memory from one evaluation to the next. The folder
    `report` is written again after each. With `stop_on_regression`, a clear regression sets `should_stop`.
    """

    def __init__(
        self,
        processor: Any,
        *,
        encoder: Picker = None,
        report: str | os.PathLike[str] = "probe-report",
        probes: Sequence[str | Probe] | None = None,
        baseline: Results | str | os.PathLike[str] | None = None,
        stop_on_regression: bool = False,
        keep_gb: float = 4,
        **options: Any,
    ) -> None:
        if not (encoder is None or isinstance(encoder, str) or callable(encoder)):
            raise wrong_type("encoder", "a dotted attribute or a function", encoder)
        if isinstance(keep_gb, bool) or not isinstance(keep_gb, int | float) or not 0 <= keep_gb < math.inf:
            raise wrong_type("keep_gb", "a number of gigabytes, 0 or more", keep_gb)
        if unfit := sorted(options.keys() & {"against", "layers", "compress", "save_baseline"}):
            raise ProbeError(f"{unfit[0]}= does not apply in training. Use it on the saved checkpoints.")
        given = RawOptions(flags_from(options), Path.cwd())
        for name in given.flags:
            given.value(name)
        self._policy, self._report = policy_from(given), Path(report)
        self._baseline = read_baseline(Path(baseline)) if isinstance(baseline, str | os.PathLike) else baseline
        defaults = (
            {"search": 0} if self._baseline else {"search": 0, "trials": GATE_TRIALS, "photo_trials": GATE_TRIALS}
        )
        self._options = defaults | {name: value for name, value in options.items() if name not in ("goal", "drift")}
        self._processor, self._encoder, self._stops = processor, encoder, stop_on_regression
        self._probes = None if probes is None else probes_from(probes)
        self._kept = Kept(Inputs(int(keep_gb * 1e9)))
        self._course: Course | None = None
        self._latest: tuple[int, dict[str, float]] | None = None
        #: The sweep so far. Only the first rank has it.
        self.results: Results | None = None
        #: With `stop_on_regression`, whether the last evaluation has shown one.
        self.should_stop = False

    def start(self, model: Any, step: int = 0) -> dict[str, float]:
        """Anything wrong with the model, the options or the photos is raised here. A step past 0 resumes the report."""
        require_whole(model)
        self._latest, self.should_stop = (step, on_first_rank(partial(self._start, model, step))), False
        return self._latest[1]

    def measure(self, model: Any, step: int) -> dict[str, float]:
        """The figures, as `Results.metrics` gives them. A fault is logged and gives NaN, so that training goes on."""
        if self._latest is None:
            return self.start(model, step)
        if step != self._latest[0]:
            figures, self.should_stop = on_first_rank(partial(self._measure, model, step))
            self._latest = step, figures
        return self._latest[1]

    def _evaluate(self, model: Any, step: int, baseline: Results | None) -> Results:
        with without_autocast(model):
            encoder, name = picked(model, self._encoder), step_name(step)
            with opened_run(encoder, self._processor, name, baseline, self._options, self._kept) as runner:
                return run_probes(runner, self._probes, quiet=self._course is not None)

    def _start(self, model: Any, step: int) -> dict[str, float]:
        check_folder(self._report)
        self._course, self._kept = None, Kept(Inputs(self._kept.inputs.limit))
        saved = self._report / "results.json"
        course = (
            Course.resumed(read_results(saved), step, self._baseline, self._policy) if step and saved.exists() else None
        )
        results = self._evaluate(model, step, course.reference if course else self._baseline)
        if not results.results:
            raise ProbeError("None of the probes applies to this model. Choose others with probes=.")
        if (goal := self._policy.goal) and not results.get(goal):
            raise ProbeError(f"The goal {goal} is not among the probes that ran. Add it to probes=, or choose another.")
        self._policy.goal = goal or next((r.probe for r in results.results if r.gallery and r.gallery.plain), None)
        self._course = course or Course(results, self._baseline, self._policy)
        self._course.add(step, results)
        self.results = self._course.judged()
        self.results.save(self._report)
        return results.metrics()

    def _measure(self, model: Any, step: int) -> tuple[dict[str, float], bool]:
        assert self._course is not None and self._latest is not None
        course, figures, stop = self._course, dict.fromkeys(self._latest[1], math.nan), False
        try:
            course.add(step, results := self._evaluate(model, step, course.reference))
            figures = results.metrics()
        except Exception as error:
            _log.exception("latent-probes could not measure step %d. Training goes on.", step)
            course.add_fault(
                step, "Your images could not be used." if isinstance(error, DataError) else one_line(error)
            )
        try:
            self.results = course.judged()
            if stop := self._stops and course.has_regressed(step, self.results):
                _log.warning("latent-probes stops the training: step %d has regressed. See %s.", step, self._report)
            elif self._stops and step_name(step) not in self.results.sweeps[0].passing:
                _log.warning("Step %d fails the gate of latent-probes, but not so clearly as to stop training.", step)
            self.results.save(self._report)
        except Exception:
            _log.exception("latent-probes could not write the report of step %d. Training goes on.", step)
        return figures, stop
