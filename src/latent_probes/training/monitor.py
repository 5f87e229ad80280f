"""`ProbeMonitor`, which measures a model before its first step and gates each later evaluation against that."""

from __future__ import annotations

import base64
import json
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
from latent_probes.encoders.engine import InputCache
from latent_probes.errors import DataError, ProbeError, one_line
from latent_probes.gate.verdict import read_results
from latent_probes.options.settings import policy_from
from latent_probes.options.values import RawOptions, flags_from, wrong_type
from latent_probes.probe import Probe
from latent_probes.reports.folder import check_folder, require_apart, write_report
from latent_probes.results.baseline import read_baseline
from latent_probes.results.migrate import migrate
from latent_probes.results.publishing import published
from latent_probes.results.results import Results
from latent_probes.runner.eval_cache import EvalCache
from latent_probes.training.history import TrainingHistory, checkpoint_path, checkpoints_on_disk, step_name
from latent_probes.training.modules import (
    EncoderPicker,
    on_first_rank,
    pick_encoder,
    require_unsharded,
    without_autocast,
)

_log = logging.getLogger("latent_probes")


class ProbeMonitor:
    """Probes a model in your own training loop.

    In every process, call `start` before the first step, `measure` at each evaluation and `finish` at the end.
    `processor`, `probes`, `baseline` and `options` are as for `evaluate`. The option `goal` names the probe by which
    the best step is chosen.

    Args:
        encoder: Picks the encoder out of the module in training: a dotted attribute, or a function.
        report: The report's folder, which is rewritten after each evaluation.
        stop_on_regression: Set `should_stop` after a clear regression.
        keep_gb: How many gigabytes of preprocessed images stay in the host's memory between evaluations.
    """

    def __init__(
        self,
        processor: Any,
        *,
        encoder: EncoderPicker = None,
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
        if unsupported := sorted(options.keys() & {"against", "layers", "compress", "save_baseline"}):
            raise ProbeError(f"{unsupported[0]}= does not apply in training. Use it on the saved checkpoints.")
        raw_options = RawOptions(flags_from(options), Path.cwd())
        for name in raw_options.flags:
            raw_options.value(name)  # raises now if the value is invalid
        self._policy, self._report = policy_from(raw_options), Path(report).expanduser()
        if isinstance(baseline, str | os.PathLike):
            require_apart(self._report, {Path(baseline): "the baseline"})
            baseline = read_baseline(Path(baseline))
        if not isinstance(baseline, Results | None):
            raise wrong_type("baseline", "a path or an earlier call's results", baseline)
        self._baseline = baseline and published(baseline)
        defaults = {"search": 0}
        if not self._baseline:
            defaults |= {"trials": GATE_TRIALS, "photo_trials": GATE_TRIALS}
        self._options = defaults | {name: value for name, value in options.items() if name not in ("goal", "drift")}
        self._processor, self._encoder, self._stop_on_regression = processor, encoder, stop_on_regression
        self._probes = None if probes is None else probes_from(probes)
        self._eval_cache = EvalCache(InputCache(int(keep_gb * 1e9)))
        self._history: TrainingHistory | None = None
        #: The last step that was measured, and its figures.
        self._latest: tuple[int, dict[str, float]] | None = None
        #: The history from the checkpoint that is being resumed.
        self._loaded_history: Results | None = None
        #: The step that was last saved to each path. None while nothing is known of checkpoints.
        self._saved_steps: dict[str, int] | None = None
        self._reported_checkpoints: dict[str, str] | None = None
        #: The text last added to the CI job's summary, which the next report replaces.
        self._job_summary = ""
        #: For each figure, whether "higher" or "lower" is better.
        self.directions: dict[str, str] = {}
        #: The sweep so far. Only the first rank has it.
        self.results: Results | None = None
        #: With `stop_on_regression`, whether the last evaluation has shown one.
        self.should_stop = False

    def start(self, model: Any, step: int = 0, *, again: bool = False) -> dict[str, float]:
        """Measure the model before training and return its figures. Bad options, photos or models raise here.

        A step above 0 resumes a run. Its history is the one given to `load_state_dict`, or else the report's, if that
        measured the same weights at this step. With neither, and no `baseline`, the call is refused. So is a model
        that differs from the history's at this step, unless `again` says that it has changed since it was measured.
        """
        require_unsharded(model)
        figures, self.directions = on_first_rank(partial(self._start, model, step, again))
        self._latest, self.should_stop = (step, figures), False
        return figures

    def measure(self, model: Any, step: int, *, again: bool = False) -> dict[str, float]:
        """Return the step's figures, as `Results.metrics` gives them. An error is logged and gives NaN for each.

        A second call for the latest step returns the same figures, unless `again` says that its weights have changed.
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
        written = None if self._saved_steps is None else dict(self._saved_steps)
        return {"results": base64.b64encode(packed).decode(), "checkpoints": written}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the history from the `state_dict` in the checkpoint that is resumed. Call it before `start`."""
        try:
            self._loaded_history = None
            if state:
                stored = json.loads(zlib.decompress(base64.b64decode(state["results"])))
                self._loaded_history = Results.model_validate(migrate(stored))
                self._saved_steps = None if state["checkpoints"] is None else dict(state["checkpoints"])
        except (AttributeError, KeyError, TypeError, ValueError, zlib.error) as error:
            raise ProbeError(
                "The probes' history in the checkpoint is damaged. Resume from another checkpoint, and give "
                "load_state_dict what state_dict returned."
            ) from error

    def track_checkpoints(self) -> None:
        """From now on, only a step that is given to `add_checkpoint`, and is still on disk, is recommended."""
        self._saved_steps = self._saved_steps or {}

    def add_checkpoint(self, step: int, path: str | os.PathLike[str]) -> None:
        """Record where a step is saved, for the next report. This turns on `track_checkpoints`."""
        self._saved_steps = (self._saved_steps or {}) | {checkpoint_path(path): step}

    def finish(self) -> None:
        """Scan the last step that was measured for biases, and bring the report up to date."""
        self._update_report(has_changed=self._scan())

    def _scan(self) -> bool:
        """Run the scan of the latest evaluation, and return whether there was one to run."""
        job, self._eval_cache.scan = self._eval_cache.scan, None
        if job is None or self._history is None:
            return False
        self._history.add_scan(job.encoder, job.run())
        return True

    def update_report(self) -> None:
        """Write the report again, if checkpoints were added or deleted since it was written."""
        self._update_report(has_changed=False)

    def _update_report(self, *, has_changed: bool) -> None:
        try:
            if self._history and (has_changed or self._checkpoints() != self._reported_checkpoints):
                self._judge()
                self._write()
        except Exception:
            _log.exception("latent-probes could not write the report. Training goes on.")

    def _checkpoints(self) -> dict[str, str] | None:
        if self._saved_steps is None or self._history is None:
            return None
        measured = {path: step for path, step in self._saved_steps.items() if step in self._history.steps}
        return checkpoints_on_disk(measured)

    def _judge(self) -> Results:
        assert self._history is not None
        self._reported_checkpoints = self._checkpoints()
        self.results = published(self._history.judged(self._reported_checkpoints))
        return self.results

    def _write(self) -> None:
        assert self.results is not None
        self._job_summary = write_report(self.results, self._report, replaces=self._job_summary)

    def _evaluate(self, model: Any, step: int, baseline: Results | None) -> Results:
        with without_autocast(model):
            encoder, name = pick_encoder(model, self._encoder), step_name(step)
            with opened_run(encoder, self._processor, name, baseline, self._options, self._eval_cache) as runner:
                return run_probes(runner, self._probes, quiet=self._history is not None)

    def _resumed_history(self, step: int) -> tuple[TrainingHistory | None, bool]:
        """The history up to a resumed step, and whether it is certain to be this run's.

        One from a checkpoint or from this monitor's last steps is. One from the report folder may be another run's.
        """
        loaded, self._loaded_history = self._loaded_history, None
        if not step:
            return None, False
        saved = loaded or self.results
        with suppress(ProbeError):  # there is no report
            saved = saved or read_results(self._report / "results.json")
        history = TrainingHistory.resumed(saved, step, self._baseline, self._policy) if saved else None
        continues = self.results is not None and self._latest is not None and step >= self._latest[0]
        return history, loaded is not None or continues

    def _start(self, model: Any, step: int, again: bool) -> tuple[dict[str, float], dict[str, str]]:
        check_folder(self._report)
        self._history, self._eval_cache = None, EvalCache(InputCache(self._eval_cache.inputs.limit))
        history, is_trusted = self._resumed_history(step)
        results = self._evaluate(model, step, history.reference if history else self._baseline)
        require_apart(self._report, results.local.inputs)
        if history and not (is_trusted or history.matches(step, results)):
            history = None
        if history and not again and history.has_other_vectors(step, results):
            raise ProbeError(
                f"Training resumes at step {step}, but the model's vectors are not those that this run measured at "
                "that step. Check that every weight of its checkpoint was loaded, or start a new run at step 0."
            )
        if step and not (history or self._baseline):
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
        if not goal:
            plain_retrievals = (result.probe for result in results.results if result.gallery and result.gallery.plain)
            self._policy.goal = next(plain_retrievals, None)
        self._history = history or TrainingHistory(results, self._baseline, self._policy)
        if not self._history.has_measured(step):
            self._history.add(step, results)
            self._scan()
        if self._saved_steps:  # forget the checkpoints of later steps, and of another run
            self._saved_steps = {
                path: saved_step
                for path, saved_step in self._saved_steps.items()
                if saved_step == step or (history and saved_step < step)
            }
        if not history:
            self._job_summary = ""
        self._judge()
        self._write()
        return results.metrics(), self._directions(results)

    def _directions(self, results: Results) -> dict[str, str]:
        """The better direction of each figure, leaving out the probes that the user wants lower, steady or ignored."""
        return {
            f"{result.probe}/{figure.name}" if index else result.probe: figure.direction
            for result in results.results
            if self._policy.direction(result.probe) == "higher"
            for index, figure in enumerate(result.figures)
        }

    def _measure(self, model: Any, step: int) -> tuple[dict[str, float], bool]:
        """The step's figures, and whether training should stop. Errors are logged, so that they cannot end training."""
        assert self._history is not None and self._latest is not None
        history, figures, stop = self._history, dict.fromkeys(self._latest[1], math.nan), False
        try:
            results = self._evaluate(model, step, history.reference)
            history.add(step, results)
            figures = results.metrics()
        except Exception as error:
            _log.exception("latent-probes could not measure step %d. Training goes on.", step)
            history.add_error(
                step, "Your images could not be used." if isinstance(error, DataError) else one_line(error)
            )
        try:
            judged = self._judge()
            stop = self._stop_on_regression and history.has_regressed(step, judged)
            if stop:
                _log.warning("latent-probes stops the training: step %d has regressed. See %s.", step, self._report)
            elif self._stop_on_regression and step_name(step) not in judged.sweeps[0].passing:
                _log.warning("Step %d fails the gate of latent-probes, but not so clearly as to stop training.", step)
            self._write()
        except Exception:
            _log.exception("latent-probes could not write the report of step %d. Training goes on.", step)
        return figures, stop
