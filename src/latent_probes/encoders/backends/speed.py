"""Speed-ups for standard transformer towers that change their vectors only by rounding."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface

from latent_probes.encoders.backends.torch_private import PackedLinear, can_pack, has_bfloat16_without_amx

#: The towers that these speed-ups are safe for: their blocks call their linear layers as modules, and mix tokens only
#: in attention.
PLAIN_TRANSFORMERS = ("vit", "deit", "dinov2", "dinov2_with_registers", "clip_vision_model", "siglip_vision_model")


def packing_pays(dtype: str) -> bool:
    """Whether oneDNN's packed linear layers are faster here. With only AVX2 they are a tenth slower.

    The instruction set decides, since timing both would let the last digits of a vector vary from run to run.
    """
    return dtype in ("float32", "bfloat16") and torch.backends.cpu.get_cpu_capability() == "AVX512"


def plain_blocks(tower: nn.Module) -> list[Any]:
    """The tower's blocks that have an MLP and a separate query projection."""
    return [module for module in tower.modules() if hasattr(module, "mlp") and _attention(module) is not None]


def _attention(block: nn.Module) -> Any:
    attention = getattr(block, "self_attn", None) or getattr(block, "attention", None)
    return attention if hasattr(attention, "q_proj") else None


def pack_linear_layers(tower: nn.Module) -> None:
    """Replace the blocks' linear layers by `PackedLinear`, and fuse each GELU into the layer before it."""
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
    """Whether two matrix products beat torch's fused attention. With AVX-512 bfloat16 and no AMX, they halve it."""
    return dtype == "bfloat16" and has_bfloat16_without_amx()


def _plain_attention(
    _: nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *__: Any, scaling: float, **___: Any
) -> tuple[torch.Tensor, None]:
    """Attention without a mask. transformers' own eager attention is slower, as it casts the scores to float32."""
    key = key - key.mean(dim=2, keepdim=True)  # the softmax ignores this shift, and smaller scores round better
    weights = torch.softmax((query * scaling) @ key.transpose(2, 3), dim=-1)
    return (weights @ value).transpose(1, 2).contiguous(), None


def use_plain_attention(tower: Any) -> None:
    AttentionInterface.register("latent_probes", _plain_attention)
    tower.config._attn_implementation = "latent_probes"


@contextmanager
def class_token_only(block: Any) -> Iterator[None]:
    """Make a block compute its queries, attention output and MLP for the first token only.

    That token's result is broadcast over the others, so the block's output is right only for the first token.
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


def optimise_for_cpu(tower: nn.Module, dtype: str) -> None:
    if packing_pays(dtype):
        pack_linear_layers(tower)
    if plain_attention_pays(dtype):
        use_plain_attention(tower)
