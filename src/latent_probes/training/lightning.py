"""A callback for Lightning."""

from __future__ import annotations

from typing import Any

from lightning.pytorch import Callback

from latent_probes.errors import ProbeError
from latent_probes.training.modules import refuse_sharding
from latent_probes.training.monitor import ProbeMonitor

_SHARDING = {"FSDPStrategy": "FSDP", "ModelParallelStrategy": "model parallelism"}


class ProbeCallback(Callback):  # type: ignore[misc]
    """Takes the arguments of `ProbeMonitor`. It measures at each validation, or without any after each epoch."""

    def __init__(self, processor: Any, *, encoder: Any = None, report: Any = "probe-report", **options: Any) -> None:
        self.monitor = ProbeMonitor(processor, encoder=encoder, report=report, **options)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        for kind in type(trainer.strategy).__mro__:
            if stage == "fit" and kind.__name__ in _SHARDING:
                raise refuse_sharding(_SHARDING[kind.__name__])

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        figures = self.monitor.start(pl_module, trainer.global_step)
        for callback in [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]:
            watched = getattr(callback, "monitor", None)
            if watched in figures and callback.mode == "min" and "/" not in watched:
                raise ProbeError(
                    f"{type(callback).__name__} watches {watched} with mode='min', Lightning's default, so it would "
                    "prefer the worst step. Give it mode='max'."
                )
        for logger in trainer.loggers:
            logger.log_metrics(figures, step=trainer.global_step)

    def _measure(self, trainer: Any, pl_module: Any) -> None:
        pl_module.log_dict(self.monitor.measure(pl_module, trainer.global_step), sync_dist=True, reduce_fx="max")
        trainer.should_stop |= self.monitor.should_stop

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Lightning forbids logging in `on_validation_end`."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._measure(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.enable_validation:
            self._measure(trainer, pl_module)
