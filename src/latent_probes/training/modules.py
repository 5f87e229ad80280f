"""Torch helpers for a module in training: picking out its encoder, turning off autocast, and working on one rank."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any, TypeAlias

import torch
from torch import distributed

from latent_probes.encoders.backends.torch_private import unwrapped
from latent_probes.errors import ProbeError

#: A dotted attribute, such as "model.vision", or a function of the module in training.
EncoderPicker: TypeAlias = str | Callable[[Any], Any] | None


def sharding_error(kind: str) -> ProbeError:
    return ProbeError(
        f"The model is sharded by {kind}, so no one process can run it alone. Train with DDP, or probe the saved "
        "checkpoints with --probe-model 'run/step-*'."
    )


def require_unsharded(module: Any) -> None:
    """Refuse a sharded model. This needs no communication, so every rank raises the error itself."""
    if not isinstance(module, torch.nn.Module):
        return
    kinds = {kind.__name__ for part in module.modules() for kind in type(part).__mro__}
    if kinds & {"FullyShardedDataParallel", "FSDPModule"}:
        raise sharding_error("FSDP")
    for parameter in module.parameters():
        if hasattr(parameter, "ds_id"):
            raise sharding_error("DeepSpeed ZeRO-3")
        if hasattr(parameter, "placements"):
            raise sharding_error("tensor parallelism (DTensor)")


def pick_encoder(module: Any, encoder: EncoderPicker) -> Any:
    """The part of the module that `encoder` names, without wrappers such as DDP's."""
    module = unwrapped(module) if isinstance(module, torch.nn.Module) else module
    if not isinstance(encoder, str):
        return encoder(module) if encoder else module
    try:
        return attrgetter(encoder)(module)
    except AttributeError as error:
        children = ", ".join(name for name, _ in module.named_children())
        raise ProbeError(f"{type(module).__name__} has no {encoder!r}. Give encoder= one of: {children}.") from error


@contextmanager
def without_autocast(model: Any) -> Iterator[None]:
    """Turn autocast off, so that figures do not depend on training's precision. Accelerate's is inside `forward`."""
    with ExitStack() as stack:
        if isinstance(model, torch.nn.Module):
            for device in {parameter.device.type for parameter in model.parameters()}:
                stack.enter_context(torch.autocast(device, enabled=False))
            for part in model.modules():
                if original := vars(part).get("_original_forward"):
                    stack.callback(setattr, part, "forward", part.forward)
                    part.forward = original
        yield


def on_first_rank(work: Callable[[], Any]) -> Any:
    """Call `work` on rank 0 only. Every rank gets its return value or its error."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return work()
    value, message = None, None
    if distributed.get_rank() == 0:
        try:
            value = work()
        except Exception as error:  # raising now would leave the other ranks waiting
            message = str(error) if isinstance(error, ProbeError) else f"{type(error).__name__}: {error}"
    broadcast: list[Any] = [value, message]
    distributed.broadcast_object_list(broadcast, src=0)
    value, message = broadcast
    if message is not None:
        raise ProbeError(message)
    return value
