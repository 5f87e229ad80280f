"""A callback for the transformers `Trainer`."""

from __future__ import annotations

import inspect
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.training.modules import refuse_sharding
from latent_probes.training.monitor import ProbeMonitor


def _handler() -> CallbackHandler | None:
    """What called this callback. It is the only way to the Trainer's loggers, which a callback is not given."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


class ProbeCallback(TrainerCallback):  # type: ignore[misc]
    """Takes the arguments of `ProbeMonitor`. It measures at each evaluation, or without any at each save."""

    def __init__(self, processor: Any, *, encoder: Any = None, report: Any = "probe-report", **options: Any) -> None:
        self.monitor = ProbeMonitor(processor, encoder=encoder, report=report, **options)
        self._logged: int | None = None
        self._training = False

    def _log(self, figures: dict[str, float], args: Any, state: Any, control: Any) -> dict[str, float]:
        """The Trainer has logged its own metrics before `on_evaluate`, so these are sent after them."""
        named = {f"eval_{name}": value for name, value in figures.items()}
        if self._logged != state.global_step and (handler := _handler()):
            self._logged, due = state.global_step, control.should_log
            state.log_history.append(named | {"step": state.global_step})
            handler.on_log(args, state, control, dict(named))
            control.should_log = due
        control.should_training_stop |= self.monitor.should_stop
        return named

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.fsdp:
            raise refuse_sharding("FSDP")

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._training, self._logged = True, None
        figures = self.monitor.start(model, state.global_step)
        best = (args.metric_for_best_model or "").removeprefix("eval_")
        if best not in figures and "." in best and (hint := did_you_mean(best, figures)):
            raise ProbeError(f"metric_for_best_model is {best!r}, which no probe gives.{hint}")
        self._log(figures, args, state, control)

    def on_evaluate(
        self, args: Any, state: Any, control: Any, model: Any = None, metrics: Any = None, **_: Any
    ) -> None:
        """After training, the weights may be those of an earlier step, so nothing more is measured."""
        if self._training:
            metrics.update(self._log(self.monitor.measure(model, state.global_step), args, state, control))

    def on_save(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if args.eval_strategy == "no":
            self._log(self.monitor.measure(model, state.global_step), args, state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if not args.load_best_model_at_end:
            self._log(self.monitor.measure(model, state.global_step), args, state, control)
        self._training = False
