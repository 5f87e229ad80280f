"""Measuring a model before its first step, and gating each later evaluation against that."""

from __future__ import annotations

import base64
import logging
import math
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from latent_probes.reports.folder import check_folder, require_apart, write_report
from latent_probes.results.baseline import read_baseline
from latent_probes.results.model import Results
from latent_probes.results.publishing import published
from latent_probes.runner.kept import Kept
from latent_probes.training.checkpoints import checkpoint_path, on_disk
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
        self._policy, self._report = policy_from(given), Path(report).expanduser()
        if isinstance(baseline, str | os.PathLike):
            require_apart(self._report, {Path(baseline): "the baseline"})
            baseline = read_baseline(Path(baseline))
        if not isinstance(baseline, Results | None):
            raise wrong_type("baseline", "a path or an earlier call's results", baseline)
        self._baseline = baseline and published(baseline)
        defaults = (
            {"search": 0} if self._baseline else {"search": 0, "trials": GATE_TRIALS, "photo_trials": GATE_TRIALS}
        )
        self._options = defaults | {name: value for name, value in options.items() if name not in ("goal", "drift")}
        self._processor, self._encoder, self._stops = processor, encoder, stop_on_regression
        self._probes = None if probes is None else probes_from(probes)
        self._kept = Kept(Inputs(int(keep_gb * 1e9)))
        self._course: Course | None = None
        self._latest: tuple[int, dict[str, float]] | None = None
        #: The history from the checkpoint that is being resumed.
        self._loaded: Results | None = None
        #: The step that was last saved to each path. None while nothing is known of checkpoints.
        self._written: dict[str, int] | None = None
        #: The checkpoints that the report knows of, and its text in the CI job's summary.
        self._reported: dict[str, str] | None = None
        self._summary = ""
        #: For each figure that has a better end, "higher" or "lower".
        self.directions: dict[str, str] = {}
        #: The sweep so far. Only the first rank has it.
        self.results: Results | None = None
        #: With `stop_on_regression`, whether the last evaluation has shown one.
        self.should_stop = False

    def start(self, model: Any, step: int = 0) -> dict[str, float]:
        """Anything wrong with the model, the options or the photos is raised here.

        A step past 0 resumes a run. Its history is the one given to `load_state_dict`, or else the report's, if that
        measured these same weights at this step. With neither, and no `baseline`, it is refused.
        """
        require_whole(model)
        figures, self.directions = on_first_rank(partial(self._start, model, step))
        self._latest, self.should_stop = (step, figures), False
        return figures

    def measure(self, model: Any, step: int, *, again: bool = False) -> dict[str, float]:
        """The figures, as `Results.metrics` gives them. A fault is logged and gives NaN, so that training goes on.

        The latest step is measured only once, unless `again` says that its weights have changed.
        """
        if self._latest is None:
            return self.start(model, step)
        if again or step != self._latest[0]:
            figures, self.should_stop = on_first_rank(partial(self._measure, model, step))
            self._latest = step, figures
        return self._latest[1]

    def state_dict(self) -> dict[str, Any]:
        """The run's history, as plain data to keep in a checkpoint. Only the first rank has it."""
        if self.results is None:
            return {}
        packed = zlib.compress(self.results.model_dump_json(by_alias=True).encode(), level=1)
        written = None if self._written is None else dict(self._written)
        return {"results": base64.b64encode(packed).decode(), "checkpoints": written}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Call it before `start`, with the `state_dict` of the checkpoint that is resumed."""
        try:
            self._loaded = None
            if state:
                self._loaded = Results.model_validate_json(zlib.decompress(base64.b64decode(state["results"])))
                self._written = None if state["checkpoints"] is None else dict(state["checkpoints"])
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise ProbeError(
                "The probes' history in the checkpoint is damaged. Resume from another checkpoint, and give "
                "load_state_dict what state_dict returned."
            ) from error

    def track_checkpoints(self) -> None:
        """From now on, only a step that is given to `add_checkpoint`, and is still on disk, is recommended."""
        self._written = self._written or {}

    def add_checkpoint(self, step: int, path: str | os.PathLike[str]) -> None:
        """Say where a step is saved. This starts `track_checkpoints`, and shows in the next report."""
        self._written = (self._written or {}) | {checkpoint_path(path): step}

    def update_report(self) -> None:
        """Write the report again, if checkpoints were added or deleted since it was written."""
        try:
            if self._course and self._checkpoints() != self._reported:
                self._judge()
                self._write()
        except Exception:
            _log.exception("latent-probes could not write the report. Training goes on.")

    def _checkpoints(self) -> dict[str, str] | None:
        if self._written is None or self._course is None:
            return None
        return on_disk({path: step for path, step in self._written.items() if step in self._course.steps})

    def _judge(self) -> Results:
        assert self._course is not None
        self._reported = self._checkpoints()
        self.results = published(self._course.judged(self._reported))
        return self.results

    def _write(self) -> None:
        assert self.results is not None
        self._summary = write_report(self.results, self._report, replaces=self._summary)

    def _evaluate(self, model: Any, step: int, baseline: Results | None) -> Results:
        with without_autocast(model):
            encoder, name = picked(model, self._encoder), step_name(step)
            with opened_run(encoder, self._processor, name, baseline, self._options, self._kept) as runner:
                return run_probes(runner, self._probes, quiet=self._course is not None)

    def _history(self, step: int) -> tuple[Course | None, bool]:
        """The steps up to a resumed one, and whether its checkpoint or this monitor vouches for them."""
        loaded, self._loaded = self._loaded, None
        if not step:
            return None, False
        saved = loaded or self.results
        with suppress(ProbeError):  # there is no report
            saved = saved or read_results(self._report / "results.json")
        course = Course.resumed(saved, step, self._baseline, self._policy) if saved else None
        goes_on = self.results is not None and self._latest is not None and step >= self._latest[0]
        return course, loaded is not None or goes_on

    def _start(self, model: Any, step: int) -> tuple[dict[str, float], dict[str, str]]:
        check_folder(self._report)
        self._course, self._kept = None, Kept(Inputs(self._kept.inputs.limit))
        course, is_own = self._history(step)
        results = self._evaluate(model, step, course.reference if course else self._baseline)
        require_apart(self._report, results.local.inputs)
        if course and not (is_own or course.led_to(step, results)):
            course = None
        if step and not (course or self._baseline):
            raise ProbeError(
                f"Training resumes at step {step}, but neither its checkpoint nor {self._report} has this run's "
                "earlier steps, so a loss before now would go unseen. Restore the run's report, or give baseline= the "
                "results of evaluate() on the weights to gate against. In your own loop, keep monitor.state_dict() in "
                "each checkpoint, and start a new run at step 0."
            )
        if not results.results:
            raise ProbeError("None of the probes applies to this model. Choose others with probes=.")
        if (goal := self._policy.goal) and not results.get(goal):
            raise ProbeError(f"The goal {goal} is not among the probes that ran. Add it to probes=, or choose another.")
        self._policy.goal = goal or next((r.probe for r in results.results if r.gallery and r.gallery.plain), None)
        self._course = course or Course(results, self._baseline, self._policy)
        if not self._course.has_measured(step):
            self._course.add(step, results)
        if self._written:  # those of later steps, or of another run, are not of the weights that are now trained
            self._written = {path: at for path, at in self._written.items() if at == step or (course and at < step)}
        if not course:
            self._summary = ""
        self._judge()
        self._write()
        return results.metrics(), self._directions(results)

    def _directions(self, results: Results) -> dict[str, str]:
        """A probe that the user wants lower, steady or ignored is left out."""
        return {
            f"{result.probe}/{figure.name}" if place else result.probe: figure.direction
            for result in results.results
            if self._policy.direction(result.probe) == "higher"
            for place, figure in enumerate(result.figures)
        }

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
            judged = self._judge()
            if stop := self._stops and course.has_regressed(step, judged):
                _log.warning("latent-probes stops the training: step %d has regressed. See %s.", step, self._report)
            elif self._stops and step_name(step) not in judged.sweeps[0].passing:
                _log.warning("Step %d fails the gate of latent-probes, but not so clearly as to stop training.", step)
            self._write()
        except Exception:
            _log.exception("latent-probes could not write the report of step %d. Training goes on.", step)
        return figures, stop
