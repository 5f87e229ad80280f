"""The only module that uses torch's private names. If one is missing, callers fall back on the public way."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


class PackedLinear(nn.Module):
    """A linear layer with its weight laid out for oneDNN once, instead of at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 1024)
        self.bias = linear.bias
        self.activation: tuple[str, list[Any], str] = ("none", [], "")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *self.activation)


def can_pack(dtype: torch.dtype) -> bool:
    """Whether `PackedLinear` works in this torch, tested against `nn.Linear` with and without a fused GELU."""
    linear, x = nn.Linear(16, 16, dtype=dtype), torch.ones(2, 3, 16, dtype=dtype)
    try:
        packed, tolerance = PackedLinear(linear), 16 * torch.finfo(dtype).eps
        plain, packed.activation = packed(x), ("gelu", [], "tanh")
        fused = nn.functional.gelu(linear(x), approximate="tanh")
        return torch.allclose(plain, linear(x), atol=tolerance) and torch.allclose(packed(x), fused, atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False


def has_bfloat16_without_amx() -> bool:
    try:
        return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    except AttributeError:
        return False


def unwrapped(model: Any) -> Any:
    """The module inside any `torch.compile`, DataParallel and DistributedDataParallel wrappers."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model
