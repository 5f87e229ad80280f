"""Savings that leave a transformer's vectors as they are, but for rounding."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface

from latent_probes.encoders.backends.torch_private import PackedLinear, can_pack, has_bfloat16_without_amx

#: Models whose blocks are known to use their linear layers by calling them, and to act token by token
#: everywhere but in attention.
PLAIN_TRANSFORMERS = ("vit", "deit", "dinov2", "dinov2_with_registers", "clip_vision_model", "siglip_vision_model")


def packing_pays(dtype: str) -> bool:
    """With AVX2 alone, oneDNN is a tenth slower than torch's usual product.

    Timing both here would let the last digits vary from run to run, so the instruction set decides.
    """
    return dtype in ("float32", "bfloat16") and torch.backends.cpu.get_cpu_capability() == "AVX512"


def plain_blocks(tower: nn.Module) -> list[Any]:
    return [module for module in tower.modules() if hasattr(module, "mlp") and _attention(module) is not None]


def _attention(block: nn.Module) -> Any:
    found = getattr(block, "self_attn", None) or getattr(block, "attention", None)
    return found if hasattr(found, "q_proj") else None


def pack_linear_layers(tower: nn.Module) -> None:
    """For the CPU. A GELU is fused into the layer before it."""
    if not can_pack(next(tower.parameters()).dtype):
        return
    for block in plain_blocks(tower):
        for parent in (_attention(block), block.mlp):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, PackedLinear(child))
        gelus = {"GELUActivation": "none", "GELUTanh": "tanh"}
        variant = gelus.get(type(getattr(block.mlp, "activation_fn", None)).__name__)
        if variant and isinstance(getattr(block.mlp, "fc1", None), PackedLinear):
            block.mlp.fc1.activation, block.mlp.activation_fn = ("gelu", [], variant), nn.Identity()


def plain_attention_pays(dtype: str) -> bool:
    """With AVX-512's bfloat16 instructions and no AMX, torch's fused attention takes twice as long as two products."""
    return dtype == "bfloat16" and has_bfloat16_without_amx()


def _plain_attention(
    _: nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *__: Any, scaling: float, **___: Any
) -> tuple[torch.Tensor, None]:
    """These towers mask nothing. The library's own eager attention is slower, as it copies the scores to float32."""
    key = key - key.mean(dim=2, keepdim=True)  # the softmax ignores this shift, and smaller scores round better
    weights = torch.softmax((query * scaling) @ key.transpose(2, 3), dim=-1)
    return (weights @ value).transpose(1, 2).contiguous(), None


def use_plain_attention(tower: Any) -> None:
    AttentionInterface.register("latent_probes", _plain_attention)
    tower.config._attn_implementation = "latent_probes"


@contextmanager
def class_token_only(block: Any) -> Iterator[None]:
    """Within this block, compute queries, the attention output and the MLP for the first token alone.

    Its result is broadcast over the others, so only the first token is right afterwards.
    """
    attention = _attention(block)
    length = 0

    def first_token(_: nn.Module, args: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
        nonlocal length
        length = args[0].shape[1]
        return (args[0][:, :1].contiguous(),)

    def broadcast(_: nn.Module, __: object, output: torch.Tensor) -> torch.Tensor:
        return output.expand(-1, length, -1).contiguous()

    with ExitStack() as hooks:
        for module in (attention.q_proj, getattr(attention, "o_proj", None) or attention.out_proj, block.mlp):
            hooks.enter_context(module.register_forward_pre_hook(first_token))
        hooks.enter_context(attention.q_proj.register_forward_hook(broadcast))
        yield


def tune_for_the_cpu(tower: nn.Module, dtype: str) -> None:
    if packing_pays(dtype):
        pack_linear_layers(tower)
    if plain_attention_pays(dtype):
        use_plain_attention(tower)
