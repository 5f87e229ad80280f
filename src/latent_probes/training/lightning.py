"""A callback for Lightning."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning.pytorch import Callback, callbacks

from latent_probes.errors import ProbeError
from latent_probes.training.modules import sharding_error
from latent_probes.training.monitor import ProbeMonitor

_SHARDING = {"FSDPStrategy": "FSDP", "ModelParallelStrategy": "model parallelism"}


def _averaging_callbacks(trainer: Any) -> list[Any]:
    averaging = getattr(callbacks, "WeightAveraging", None)  # older releases of Lightning lack it
    return [callback for callback in trainer.callbacks if averaging and isinstance(callback, averaging)]


def _saved_averaging(trainer: Any) -> Any:
    """The `WeightAveraging` callback whose average goes into checkpoints, if any. Weights-only ones do not get it."""
    savers = trainer.checkpoint_callbacks
    if savers and all(getattr(callback, "save_weights_only", False) for callback in savers):
        return None
    return next(iter(_averaging_callbacks(trainer)), None)


@contextmanager
def _weights_as_saved(trainer: Any, pl_module: Any) -> Iterator[None]:
    """Swap in the weights that a checkpoint would hold. Before the first step there is no average yet."""
    if not (trainer.global_step and (averaging := _saved_averaging(trainer))):
        yield
        return
    averaging.on_validation_epoch_start(trainer, pl_module)
    try:
        yield
    finally:
        averaging.on_validation_epoch_end(trainer, pl_module)


def _callbacks_monitoring(trainer: Any, figure: str) -> list[Any]:
    candidates = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
    return [callback for callback in candidates if getattr(callback, "monitor", None) == figure]


def _value_for_nan(trainer: Any, figure: str) -> float:
    """The worst value that does not trigger early stopping. Callbacks get it in place of NaN, which would."""
    monitoring = _callbacks_monitoring(trainer, figure)
    thresholds = [getattr(callback, "divergence_threshold", None) for callback in monitoring]
    limits = [threshold for threshold in thresholds if threshold is not None]
    if any(callback.mode == "min" for callback in monitoring):
        return float(min([1, *limits]))
    return float(max([0, *limits]))


class ProbeCallback(Callback):  # type: ignore[misc]
    """Takes the arguments of `ProbeMonitor`. It measures at each validation, or without any after each epoch."""

    def __init__(self, processor: Any, *, encoder: Any = None, report: Any = "probe-report", **options: Any) -> None:
        self.monitor = ProbeMonitor(processor, encoder=encoder, report=report, **options)
        self._measured_step: int | None = None
        self._saved_step: int | None = None
        #: Whether a checkpoint was written, and so perhaps another deleted, since the report was.
        self._report_is_stale = False

    def _checkpoint_key(self, trainer: Any) -> str:
        """The history's key in a checkpoint. It goes by position, since arguments may change when a run is resumed."""
        probe_callbacks = [callback for callback in trainer.callbacks if isinstance(callback, ProbeCallback)]
        return f"latent_probes_{probe_callbacks.index(self)}"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        for kind in type(trainer.strategy).__mro__:
            if kind.__name__ in _SHARDING:
                raise sharding_error(_SHARDING[kind.__name__])
        # Averaging swaps and updates its weights in the hooks in which this callback measures, so it must go first.
        averaging, position = _averaging_callbacks(trainer), trainer.callbacks.index(self)
        if averaging and trainer.callbacks.index(averaging[0]) > position:
            rest = [callback for callback in trainer.callbacks[position:] if callback not in averaging]
            trainer.callbacks = [*trainer.callbacks[:position], *averaging, *rest]

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[self._checkpoint_key(trainer)] = self.monitor.state_dict()

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self.monitor.load_state_dict(checkpoint.get(self._checkpoint_key(trainer), {}))

    def _save_checkpoint(
        self, trainer: Any, save: Any, filepath: Any, weights_only: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        """Wraps `trainer.save_checkpoint` to learn each checkpoint's path, which no hook is given."""
        holds_raw_weights = weights_only and _saved_averaging(trainer)
        if not holds_raw_weights:
            self.monitor.add_checkpoint(trainer.global_step, filepath)
        self._saved_step, self._report_is_stale = trainer.global_step, True
        save(filepath, weights_only, *args, **kwargs)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.monitor.track_checkpoints()
        if trainer.global_step and trainer.ckpt_path:
            self.monitor.add_checkpoint(trainer.global_step, trainer.ckpt_path)
        with _weights_as_saved(trainer, pl_module):  # an average may be updated between measuring and saving
            figures = self.monitor.start(pl_module, trainer.global_step, again=bool(_averaging_callbacks(trainer)))
        for figure, better in self.monitor.directions.items():
            mode = {"higher": "max", "lower": "min"}[better]
            for callback in _callbacks_monitoring(trainer, figure):
                if callback.mode != mode:
                    raise ProbeError(
                        f"{type(callback).__name__} watches {figure} with mode={callback.mode!r}, so it would prefer "
                        f"the worst step. Give it mode={mode!r}."
                    )
        trainer.save_checkpoint = partial(self._save_checkpoint, trainer, trainer.save_checkpoint)
        self._log(trainer, figures)

    def _log(self, trainer: Any, figures: dict[str, float]) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(figures, step=trainer.global_step)
            logger.save()

    def _measure(self, trainer: Any, pl_module: Any, *, again: bool = False) -> None:
        with _weights_as_saved(trainer, pl_module):
            figures = self.monitor.measure(pl_module, trainer.global_step, again=again)
        self._measured_step = trainer.global_step
        self._log(trainer, figures)
        finite = {
            name: _value_for_nan(trainer, name) if math.isnan(value) else value for name, value in figures.items()
        }
        pl_module.log_dict(finite, logger=False, sync_dist=True, reduce_fx="max")
        trainer.should_stop |= self.monitor.should_stop

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Measure here, since Lightning forbids logging in `on_validation_end`."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._measure(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Measure if there is no validation, or if the averaged weights have changed since and are not saved yet."""
        averaging, step = _saved_averaging(trainer), trainer.global_step
        average_has_changed = averaging and averaging.should_update(epoch_idx=trainer.current_epoch)
        if not trainer.enable_validation:
            self._measure(trainer, pl_module)
        elif average_has_changed and step == self._measured_step and step != self._saved_step:
            self._measure(trainer, pl_module, again=True)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        if self._report_is_stale:
            self._report_is_stale = False
            self.monitor.update_report()

    def _finish(self, trainer: Any) -> None:
        if "save_checkpoint" in vars(trainer):  # the wrapper that `on_train_start` set
            del trainer.save_checkpoint
        self.monitor.finish()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._finish(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._finish(trainer)
