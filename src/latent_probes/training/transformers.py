"""A callback for the transformers `Trainer`."""

from __future__ import annotations

import inspect
import zlib
from pathlib import Path
from typing import Any

import torch
from transformers import DefaultFlowCallback, TrainerCallback
from transformers.trainer_callback import CallbackHandler

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.training.modules import sharding_error
from latent_probes.training.monitor import ProbeMonitor


def _calling_handler() -> CallbackHandler | None:
    """The `CallbackHandler` up the call stack. It is the only way to the Trainer's loggers and other callbacks."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def _checksum(model: Any) -> tuple[int, int]:
    """Checksums of which weights are trained, and of the start of each. Loading them in bfloat16 changes neither."""
    trained = bytes(weight.requires_grad for weight in model.parameters())
    starts = [weight.detach().flatten()[:1024].cpu() for weight in model.parameters() if weight.requires_grad]
    values = b"".join(start.to(torch.bfloat16).float().numpy().tobytes() for start in starts)
    return zlib.crc32(trained), zlib.crc32(values)


class ProbeCallback(TrainerCallback):  # type: ignore[misc]
    """Takes the arguments of `ProbeMonitor`. It measures at each evaluation, or without any at each save."""

    def __init__(self, processor: Any, *, encoder: Any = None, report: Any = "probe-report", **options: Any) -> None:
        self.monitor = ProbeMonitor(processor, encoder=encoder, report=report, **options)
        self._logged_step: int | None = None
        self._training = False
        #: The Trainer's callbacks in the user's order, which is restored after training.
        self._original_callbacks: list[Any] = []
        #: The key of the history in the Trainer's state.
        self._state_key = "latent_probes_0"

    def _store_history(self, state: Any) -> None:
        """Put the history in the state that the Trainer saves with each checkpoint and reads back when it resumes."""
        state.stateful_callbacks[self._state_key] = self.monitor.state_dict()

    def _checksums(self, state: Any) -> dict[str, tuple[int, int]]:
        """The `_checksum` of each step that may have been saved. Like the history, they go into each checkpoint."""
        return state.stateful_callbacks.setdefault(f"{self._state_key}_checksums", {})

    def _require_loaded(self, model: Any, step: str, state: Any, remedy: str) -> None:
        """Refuse a model that the Trainer has loaded in part. Some releases skip the weights that saving renames."""
        saved, (trained, values) = self._checksums(state).get(step), _checksum(model)
        if saved and saved[0] == trained and saved[1] != values:  # after unfreezing, the two cannot be compared
            raise ProbeError(
                f"The Trainer loaded checkpoint-{step}, but the model does not have that step's weights. Its warning "
                f'of "missing keys" names those that it skipped. The checkpoint itself is whole. {remedy}'
            )

    def _note_checkpoint(self, args: Any, state: Any) -> None:
        """Tell the monitor where this step would be saved. In a hyperparameter search that folder is unknown."""
        if not state.is_hyper_param_search:
            self.monitor.add_checkpoint(state.global_step, Path(args.output_dir, f"checkpoint-{state.global_step}"))

    def _log(self, figures: dict[str, float], args: Any, state: Any, control: Any) -> dict[str, float]:
        """Send the figures to the Trainer's loggers, once for each step, and return them under their `eval_` names.

        The Trainer logs its own metrics before `on_evaluate`, so adding to those would not log them.
        """
        metrics = {f"eval_{name}": value for name, value in figures.items()}
        if self._logged_step != state.global_step and (handler := _calling_handler()):
            self._logged_step, should_log = state.global_step, control.should_log
            state.log_history.append(metrics | {"step": state.global_step})
            handler.on_log(args, state, control, dict(metrics))
            control.should_log = should_log
        self._store_history(state)
        control.should_training_stop |= self.monitor.should_stop
        return metrics

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.fsdp:
            raise sharding_error("FSDP")

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._training, self._logged_step = True, None
        if handler := _calling_handler():
            # Go first, to add the figures before early stopping reads them and before the loggers close. Only the
            # default flow, which decides when to save, stays ahead.
            self._original_callbacks = handler.callbacks
            handler.callbacks = sorted(
                handler.callbacks, key=lambda callback: not isinstance(callback, DefaultFlowCallback | ProbeCallback)
            )
            probe_callbacks = [callback for callback in handler.callbacks if isinstance(callback, ProbeCallback)]
            self._state_key = f"latent_probes_{probe_callbacks.index(self)}"
        remedy = "Build the model with from_pretrained(CHECKPOINT), and then resume from that checkpoint."
        self._require_loaded(model, str(state.global_step), state, remedy)
        self.monitor.load_state_dict(state.stateful_callbacks.get(self._state_key, {}))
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

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if control.should_save:  # `on_save` comes after the state is written
            self._checksums(state)[str(state.global_step)] = _checksum(model)

    on_epoch_end = on_step_end

    def on_evaluate(
        self, args: Any, state: Any, control: Any, model: Any = None, metrics: Any = None, **_: Any
    ) -> None:
        """Measure during training only. Afterwards the model may hold the weights of an earlier, best step."""
        if self._training:
            self._checksums(state)[str(state.global_step)] = _checksum(model)
            metrics.update(self._log(self.monitor.measure(model, state.global_step), args, state, control))

    def on_save(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._note_checkpoint(args, state)
        if args.eval_strategy == "no":
            self._log(self.monitor.measure(model, state.global_step), args, state, control)
        self.monitor.update_report()
        self._store_history(state)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if not args.load_best_model_at_end:
            self._log(self.monitor.measure(model, state.global_step), args, state, control)
        self.monitor.finish()
        self._training = False
        handler = _calling_handler()
        if handler and set(map(id, handler.callbacks)) == set(map(id, self._original_callbacks)):
            handler.callbacks = self._original_callbacks
        if args.load_best_model_at_end and (best := state.best_model_checkpoint):
            remedy = f"Training is complete: load it with from_pretrained({best!r}), not load_best_model_at_end."
            self._require_loaded(model, best.rpartition("-")[2], state, remedy)
