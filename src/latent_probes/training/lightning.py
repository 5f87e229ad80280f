"""A callback for Lightning."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning.pytorch import Callback, callbacks

from latent_probes.errors import ProbeError
from latent_probes.training.modules import refuse_sharding
from latent_probes.training.monitor import ProbeMonitor

_SHARDING = {"FSDPStrategy": "FSDP", "ModelParallelStrategy": "model parallelism"}


def _averaging(trainer: Any) -> Any:
    """The callback whose average of the weights is saved. A checkpoint of weights alone is given the raw ones."""
    raw = [getattr(callback, "save_weights_only", False) for callback in trainer.checkpoint_callbacks]
    kind: Any = () if raw and all(raw) else getattr(callbacks, "WeightAveraging", ())
    return next((callback for callback in trainer.callbacks if isinstance(callback, kind)), None)


@contextmanager
def _saved_weights(trainer: Any, pl_module: Any) -> Iterator[None]:
    """The module holds the weights that a checkpoint would. Before the first step there is no average yet."""
    if not (trainer.global_step and (averaging := _averaging(trainer))):
        yield
        return
    averaging.on_validation_epoch_start(trainer, pl_module)
    try:
        yield
    finally:
        averaging.on_validation_epoch_end(trainer, pl_module)


def _watchers(trainer: Any, figure: str) -> list[Any]:
    every = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
    return [callback for callback in every if getattr(callback, "monitor", None) == figure]


def _worst_harmless(trainer: Any, figure: str) -> float:
    """What callbacks see in place of NaN, at which they would stop: the worst value that does not stop them."""
    watchers = _watchers(trainer, figure)
    limits = [limit for one in watchers if (limit := getattr(one, "divergence_threshold", None)) is not None]
    return float(min([1, *limits]) if any(one.mode == "min" for one in watchers) else max([0, *limits]))


class ProbeCallback(Callback):  # type: ignore[misc]
    """Takes the arguments of `ProbeMonitor`. It measures at each validation, or without any after each epoch."""

    def __init__(self, processor: Any, *, encoder: Any = None, report: Any = "probe-report", **options: Any) -> None:
        self.monitor = ProbeMonitor(processor, encoder=encoder, report=report, **options)
        self._measured: int | None = None
        self._saved: int | None = None
        #: Whether a checkpoint was written, and so perhaps another deleted, since the report was.
        self._report_is_stale = False

    def _key(self, trainer: Any) -> str:
        """Of the history in a checkpoint. It does not depend on arguments, which may change when a run is resumed."""
        return f"latent_probes_{[one for one in trainer.callbacks if isinstance(one, ProbeCallback)].index(self)}"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        for kind in type(trainer.strategy).__mro__:
            if kind.__name__ in _SHARDING:
                raise refuse_sharding(_SHARDING[kind.__name__])
        # Averaging swaps and updates its weights in the hooks in which this callback measures, so it must go first.
        first = [one for one in trainer.callbacks if isinstance(one, getattr(callbacks, "WeightAveraging", ()))]
        if first and trainer.callbacks.index(first[0]) > (place := trainer.callbacks.index(self)):
            rest = [one for one in trainer.callbacks[place:] if one not in first]
            trainer.callbacks = [*trainer.callbacks[:place], *first, *rest]

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[self._key(trainer)] = self.monitor.state_dict()

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self.monitor.load_state_dict(checkpoint.get(self._key(trainer), {}))

    def _save_checkpoint(
        self, trainer: Any, save: Any, filepath: Any, weights_only: Any = None, *more: Any, **named: Any
    ) -> None:
        """Stands in for `trainer.save_checkpoint`, since no hook is told a checkpoint's path."""
        holds_raw_weights = weights_only and _averaging(trainer)
        if not holds_raw_weights:
            self.monitor.add_checkpoint(trainer.global_step, filepath)
        self._saved, self._report_is_stale = trainer.global_step, True
        save(filepath, weights_only, *more, **named)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.monitor.track_checkpoints()
        if trainer.global_step and trainer.ckpt_path:
            self.monitor.add_checkpoint(trainer.global_step, trainer.ckpt_path)
        with _saved_weights(trainer, pl_module):
            figures = self.monitor.start(pl_module, trainer.global_step)
        for figure, better in self.monitor.directions.items():
            mode = {"higher": "max", "lower": "min"}[better]
            for callback in _watchers(trainer, figure):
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
        with _saved_weights(trainer, pl_module):
            figures = self.monitor.measure(pl_module, trainer.global_step, again=again)
        self._measured = trainer.global_step
        self._log(trainer, figures)
        finite = {name: _worst_harmless(trainer, name) if math.isnan(x) else x for name, x in figures.items()}
        pl_module.log_dict(finite, logger=False, sync_dist=True, reduce_fx="max")
        trainer.should_stop |= self.monitor.should_stop

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Lightning forbids logging in `on_validation_end`."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._measure(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """An average that is updated by the epoch changes between the validation and the checkpoint."""
        averaging, step = _averaging(trainer), trainer.global_step
        has_moved = averaging and averaging.should_update(epoch_idx=trainer.current_epoch)
        if not trainer.enable_validation:
            self._measure(trainer, pl_module)
        elif has_moved and step == self._measured and step != self._saved:
            self._measure(trainer, pl_module, again=True)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        if self._report_is_stale:
            self._report_is_stale = False
            self.monitor.update_report()

    def _finish(self, trainer: Any) -> None:
        vars(trainer).pop("save_checkpoint", None)
        self.monitor.update_report()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._finish(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._finish(trainer)
