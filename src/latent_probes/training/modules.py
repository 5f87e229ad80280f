"""Finding the encoder in a module that is in training, and agreeing across the processes that train it."""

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
Picker: TypeAlias = str | Callable[[Any], Any] | None


def refuse_sharding(kind: str) -> ProbeError:
    return ProbeError(
        f"The model is sharded by {kind}, so no one process can run it alone. Train with DDP, or probe the saved "
        "checkpoints with --probe-model 'run/step-*'."
    )


def require_whole(module: Any) -> None:
    """Every rank can tell this by itself."""
    if not isinstance(module, torch.nn.Module):
        return
    kinds = {kind.__name__ for part in module.modules() for kind in type(part).__mro__}
    if kinds & {"FullyShardedDataParallel", "FSDPModule"}:
        raise refuse_sharding("FSDP")
    for parameter in module.parameters():
        if hasattr(parameter, "ds_id"):
            raise refuse_sharding("DeepSpeed ZeRO-3")
        if hasattr(parameter, "placements"):
            raise refuse_sharding("tensor parallelism (DTensor)")


def picked(module: Any, encoder: Picker) -> Any:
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
    """Figures then do not depend on the precision that training uses. Accelerate puts its autocast into `forward`."""
    with ExitStack() as stack:
        if isinstance(model, torch.nn.Module):
            for device in {parameter.device.type for parameter in model.parameters()}:
                stack.enter_context(torch.autocast(device, enabled=False))
            for part in model.modules():
                if plain := vars(part).get("_original_forward"):
                    stack.callback(setattr, part, "forward", part.forward)
                    part.forward = plain
        yield


def on_first_rank(work: Callable[[], Any]) -> Any:
    """Every rank gets what the first rank's call returns, or the error that it raises."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return work()
    outcome: list[Any] = [None, None]
    if distributed.get_rank() == 0:
        try:
            outcome[0] = work()
        except Exception as error:  # the others would wait for ever
            outcome[1] = str(error) if isinstance(error, ProbeError) else f"{type(error).__name__}: {error}"
    distributed.broadcast_object_list(outcome, src=0)
    if outcome[1] is not None:
        raise ProbeError(outcome[1])
    return outcome[0]
