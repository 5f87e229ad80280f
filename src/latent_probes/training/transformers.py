"""A callback for the transformers `Trainer`."""

from __future__ import annotations

import inspect
from pathlib import Path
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
        #: The Trainer's callbacks in the user's order, and the key of the history in the Trainer's state.
        self._order: list[Any] = []
        self._key = "latent_probes_0"

    def _keep_history(self, state: Any) -> None:
        """The Trainer writes this dictionary into each checkpoint, and reads it back when it resumes."""
        state.stateful_callbacks[self._key] = self.monitor.state_dict()

    def _note_checkpoint(self, args: Any, state: Any) -> None:
        """Where this step is, if it was saved. A search for hyperparameters does not tell a callback its folder."""
        if not state.is_hyper_param_search:
            self.monitor.add_checkpoint(state.global_step, Path(args.output_dir, f"checkpoint-{state.global_step}"))

    def _log(self, figures: dict[str, float], args: Any, state: Any, control: Any) -> dict[str, float]:
        """The Trainer has logged its own metrics before `on_evaluate`, so these are sent after them."""
        named = {f"eval_{name}": value for name, value in figures.items()}
        if self._logged != state.global_step and (handler := _handler()):
            self._logged, due = state.global_step, control.should_log
            state.log_history.append(named | {"step": state.global_step})
            handler.on_log(args, state, control, dict(named))
            control.should_log = due
        self._keep_history(state)
        control.should_training_stop |= self.monitor.should_stop
        return named

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.fsdp:
            raise refuse_sharding("FSDP")

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._training, self._logged = True, None
        if handler := _handler():
            # Going first, it adds its figures before early stopping reads them, and before the loggers close.
            self._order = handler.callbacks
            handler.callbacks = sorted(self._order, key=lambda one: not isinstance(one, ProbeCallback))
            self._key = f"latent_probes_{handler.callbacks.index(self)}"
        self.monitor.load_state_dict(state.stateful_callbacks.get(self._key, {}))
        self._note_checkpoint(args, state)
        figures = self.monitor.start(model, state.global_step)
        best = (args.metric_for_best_model or "").removeprefix("eval_")
        if best not in figures and "." in best and (hint := did_you_mean(best, figures)):
            raise ProbeError(f"metric_for_best_model is {best!r}, which no probe gives.{hint}")
        if (better := self.monitor.directions.get(best)) and args.greater_is_better != (better == "higher"):
            raise ProbeError(
                f"metric_for_best_model is {best} with greater_is_better={args.greater_is_better}, so the Trainer "
                f"would prefer the worst step. Give greater_is_better={better == 'higher'}."
            )
        self._log(figures, args, state, control)

    def on_evaluate(
        self, args: Any, state: Any, control: Any, model: Any = None, metrics: Any = None, **_: Any
    ) -> None:
        """After training, the weights may be those of an earlier step, so nothing more is measured."""
        if self._training:
            metrics.update(self._log(self.monitor.measure(model, state.global_step), args, state, control))

    def on_save(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._note_checkpoint(args, state)
        if args.eval_strategy == "no":
            self._log(self.monitor.measure(model, state.global_step), args, state, control)
        self.monitor.update_report()
        self._keep_history(state)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if not args.load_best_model_at_end:
            self._log(self.monitor.measure(model, state.global_step), args, state, control)
        self.monitor.update_report()
        self._training = False
        if (handler := _handler()) and set(map(id, handler.callbacks)) == set(map(id, self._order)):
            handler.callbacks = self._order
