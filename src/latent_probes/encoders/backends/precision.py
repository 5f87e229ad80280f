"""Running a model at full precision, and leaving torch's switches as they were."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_NEWER = "fp32_precision"


def _readable(read: Callable[[], Any], default: Any) -> Any:
    """torch refuses to read one of its older switches while it disagrees with the newer ones."""
    try:
        return read()
    except RuntimeError:
        return default


@contextmanager
def _tf32_off(older_cudnn_switch: bool) -> Iterator[None]:
    """A newer switch that was never set follows its parent, and must do so afterwards.

    cuDNN's convolutions start in a state that cannot be set again, so they are turned off through their parent.
    """
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    has_newer = hasattr(cudnn, "conv")  # from torch 2.9
    had_parent = has_newer and cudnn.fp32_precision != "none"
    with ExitStack() as restore:
        # Parents come first: with those cleared, a switch shows its own value.
        for switch in [backends, cudnn, backends.cuda.matmul, onednn.matmul, onednn.conv] if has_newer else []:
            restore.callback(setattr, switch, _NEWER, switch.fp32_precision)
            if switch is backends or switch is cudnn:
                switch.fp32_precision = "none"
        allowed = _readable(lambda: cudnn.allow_tf32, True)
        restore.callback(torch.set_float32_matmul_precision, _readable(torch.get_float32_matmul_precision, "highest"))
        torch.set_float32_matmul_precision("highest")
        if has_newer:
            own = [(switch, switch.fp32_precision) for switch in (cudnn.conv, cudnn.rnn)]
            cudnn.fp32_precision = onednn.conv.fp32_precision = "ieee"
            older_cudnn_switch |= any(switch.fp32_precision == "tf32" for switch, _ in own)
            for switch, value in own if older_cudnn_switch else []:
                followed = had_parent and switch.fp32_precision != value
                restore.callback(setattr, switch, _NEWER, "none" if followed else value)
        if older_cudnn_switch or not has_newer:
            restore.callback(setattr, cudnn, "allow_tf32", allowed)
            cudnn.allow_tf32 = False
        yield


def _set_modes(training: dict[torch.nn.Module, bool]) -> None:
    """Parents come first. A module's own `train` and `eval` are called, since some clear caches or merge weights."""
    for module, mode in training.items():
        if module.training != mode:
            with suppress(NotImplementedError):  # a module from torch.export has its mode built in
                module.train() if mode else module.eval()
    for module, mode in training.items():  # those methods may leave a module out, or switch a shared one again
        module.training = mode


@contextmanager
def _evaluation_mode(model: object) -> Iterator[None]:
    modules = model.modules() if isinstance(model, torch.nn.Module) else []
    training = {m: m.training for m in modules if hasattr(m, "training")}  # frozen TorchScript has no mode
    if not any(training.values()):
        yield
        return
    try:
        _set_modes(dict.fromkeys(training, False))
        yield
    finally:
        _set_modes(training)


def infer(model: object, run: Callable[[], T]) -> T:
    """Call `run` in evaluation mode, with no gradients and no TF32. Each is restored afterwards."""
    with _evaluation_mode(model), torch.no_grad():
        try:
            with _tf32_off(older_cudnn_switch=False):
                return run()
        except RuntimeError as error:
            if "allow_tf32" not in str(error):
                raise
        with _tf32_off(older_cudnn_switch=True):  # the model reads it, as `cudnn.flags()` does
            return run()
