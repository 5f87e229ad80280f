"""`infer`: running a model in evaluation mode and full float32, and restoring its modes and torch's settings.

torch has two sets of TF32 flags: the legacy `allow_tf32`, and from 2.9 a tree of `fp32_precision` settings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_PRECISION = "fp32_precision"


def _read_legacy_flag(read: Callable[[], Any], default: Any) -> Any:
    """Read a legacy flag, or return `default` if torch refuses because it disagrees with `fp32_precision`."""
    try:
        return read()
    except RuntimeError:
        return default


@contextmanager
def _tf32_off(set_legacy_cudnn_flag: bool) -> Iterator[None]:
    """Turn TF32 off, and afterwards restore every setting, including which ones inherit from their parent.

    cuDNN's convolutions start in a state that cannot be set again, so they are turned off through their parent.
    """
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    has_tree = hasattr(cudnn, "conv")  # from torch 2.9
    parent_was_set = has_tree and cudnn.fp32_precision != "none"
    with ExitStack() as restore:
        if has_tree:
            # Parents are cleared first, so that a child reports its own value and not an inherited one.
            for node in (backends, cudnn, backends.cuda.matmul, onednn.matmul, onednn.conv):
                restore.callback(setattr, node, _PRECISION, node.fp32_precision)
                if node is backends or node is cudnn:
                    node.fp32_precision = "none"
        allowed = _read_legacy_flag(lambda: cudnn.allow_tf32, True)
        restore.callback(
            torch.set_float32_matmul_precision, _read_legacy_flag(torch.get_float32_matmul_precision, "highest")
        )
        torch.set_float32_matmul_precision("highest")
        if has_tree:
            previous = [(node, node.fp32_precision) for node in (cudnn.conv, cudnn.rnn)]
            cudnn.fp32_precision = onednn.conv.fp32_precision = "ieee"
            set_legacy_cudnn_flag |= any(node.fp32_precision == "tf32" for node, _ in previous)
            if set_legacy_cudnn_flag:
                for node, value in previous:
                    was_inherited = parent_was_set and node.fp32_precision != value
                    restore.callback(setattr, node, _PRECISION, "none" if was_inherited else value)
        if set_legacy_cudnn_flag or not has_tree:
            restore.callback(setattr, cudnn, "allow_tf32", allowed)
            cudnn.allow_tf32 = False
        yield


def _set_modes(training: dict[torch.nn.Module, bool]) -> None:
    """Set each module's training mode, parents first.

    The module's own `train` and `eval` are called, since some override them to clear caches or merge weights.
    """
    for module, mode in training.items():
        if module.training != mode:
            with suppress(NotImplementedError):  # a module from torch.export has its mode built in
                if mode:
                    module.train()
                else:
                    module.eval()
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
            with _tf32_off(set_legacy_cudnn_flag=False):
                return run()
        except RuntimeError as error:
            if "allow_tf32" not in str(error):
                raise
        with _tf32_off(set_legacy_cudnn_flag=True):  # the model reads the legacy flag, as `cudnn.flags()` does
            return run()
