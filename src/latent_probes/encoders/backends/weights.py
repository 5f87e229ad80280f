"""Fitting a state dict to a model: finding the encoder in it, renaming keys, and accounting for every weight.

Throughout, `state` is the checkpoint's state dict and `expected` is the model's.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import torch

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.cache import digest
from latent_probes.errors import ProbeError, listed

#: Entries that a model computes for itself, or uses only in training.
_NOT_LEARNT = re.compile(
    r"(mask_token|position_ids|num_batches_tracked|inv_freq|attn_mask|relative_position_index|relative_coords_table"
    r"|attention_bias_idxs|total_ops|total_params|input_resolution|context_length|vocab_size)$"
)
#: DataParallel's prefix. It is removed from both sides, since LeViT has a real layer of that name.
_PARALLEL = re.compile(r"(?<![^.])module\.")
_OUTSIDE_THE_IMAGE_TOWER = re.compile(r"text|language|decoder|logit_|head|classifier")
_LORA = re.compile(r"(?<![a-z])lora|\.base_layer\.", re.IGNORECASE)
_LEARNT_TOKENS = re.compile(r"token|pos_embed|prompt")
_TEXT = re.compile(r"text_model\.|text_projection|token_embedding|(^|\.)text\.")
#: With weight averaging, Lightning saves the raw weights under this key, and the average under `state_dict`.
_RAW_WEIGHTS = "current_model_state"
#: Names of the copy that is suggested when a checkpoint holds several.
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg)(?![a-z])|averag|teacher", re.IGNORECASE)
_CHUNK = re.compile(r"(?<![^.])blocks\.\d+\.(\d+)\.")
_POSITIONS = re.compile(r"pos_embed$|position_embeddings?(\.weight)?$|positional_embedding$")
#: From the names in DINOv2's own code to those in transformers' files.
_DINOV2 = {
    r"^(cls_token|mask_token|register_tokens)$": r"embeddings.\1",
    r"^pos_embed$": "embeddings.position_embeddings",
    r"^patch_embed\.proj\.": "embeddings.patch_embeddings.projection.",
    r"^norm\.": "layernorm.",
    r"^blocks\.": "encoder.layer.",
    r"\.attn\.proj\.": ".attention.output.dense.",
    r"\.ls(\d)\.gamma$": r".layer_scale\1.lambda1",
    r"\.mlp\.w12\.": ".mlp.weights_in.",
    r"\.mlp\.w3\.": ".mlp.weights_out.",
}


@dataclass(frozen=True)
class Unwrapped:
    """A state dict, split at the prefix under which the model was found."""

    prefix: str
    #: The weights under the prefix, with the prefix removed.
    inside: Tensors
    outside: Tensors


def unwrap(state: Tensors, expected: Tensors, spec: str, part: str = "") -> Unwrapped:
    """Find the key prefix under which a checkpoint holds the model. `part` is the PART of BASE+FILE#PART.

    A checkpoint with several copies of the model is refused, unless `part` chooses one.
    """
    state = {_PARALLEL.sub("", key): tensor for key, tensor in state.items()}
    if _RAW_WEIGHTS not in part and any(key.startswith("state_dict.") for key in state):
        state = {key: tensor for key, tensor in state.items() if not key.startswith(f"{_RAW_WEIGHTS}.")}
    names = {_PARALLEL.sub("", key): key for key in expected}
    state = _name_sequential_children(_flatten_block_chunks(state, expected), expected)
    matches: dict[str, set[str]] = defaultdict(set)
    for key in state:
        for start in [0, *(dot.end() for dot in re.finditer(r"\.", key))]:
            if key[start:] in names and (not part or f".{part}." in f".{key[:start]}"):
                matches[key[:start]].add(key[start:])
    if part and not matches:
        raise ProbeError(f"{spec} has no weights under {part!r}. Its keys start with {listed(_key_groups(state))}.")
    # A text tower has the same blocks as an image tower. Only a copy of the model has its first layer too.
    first = next((key for key in names if key.endswith("weight")), "")
    candidates = {prefix: keys for prefix, keys in matches.items() if first in keys} or matches
    best_count = max(map(len, candidates.values()), default=0)
    copies = [prefix for prefix, keys in candidates.items() if len(keys) > 0.8 * best_count] or [""]
    if len(copies) > 1 and best_count > 2:
        parts = [prefix.rstrip(".") or "(top level)" for prefix in copies]
        example = next(filter(_AVERAGED.search, parts), parts[-1])
        raise ProbeError(f"{spec} holds several copies of the model: {listed(parts)}. Choose one: BASE+FILE#{example}")
    prefix = copies[0]
    outside = {key: tensor for key, tensor in state.items() if not key.startswith(prefix)}
    if not part:
        require_merged(spec, outside)
    inside = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
    _require_floats(spec, inside, names)
    return Unwrapped(prefix, {names.get(key, key): tensor for key, tensor in inside.items()}, outside)


def _require_floats(spec: str, state: Tensors, expected: Collection[str]) -> None:
    """Refuse quantised weights. torch saves those as integers, or under another name beside a `zero_point`."""
    packed = [key for key in state if key.endswith(".zero_point") and key.replace(".zero_point", ".weight") in expected]
    if packed or any(key.endswith("weight") and key in expected and t.element_size() == 1 for key, t in state.items()):
        raise ProbeError(
            f"{spec} holds quantised weights, which only the quantised model can run. Export that to ONNX or "
            "TorchScript and give it as the FILE, or wrap it in a py: factory."
        )


def holds_text(keys: Iterable[str]) -> bool:
    """Whether any of the keys belongs to a text tower."""
    return any(_TEXT.search(key) for key in keys)


def text_part(state: Tensors, part: str) -> str:
    """The PART in which to look for the text tower. Empty if it has none, as when two copies share one tower."""
    return part if holds_text(key for key in state if f".{part}." in f".{key}") else ""


def _key_groups(keys: Iterable[str]) -> list[str]:
    """The distinct first two components of the keys, for a message."""
    return sorted({".".join(key.split(".")[:2]).removesuffix(".weight").removesuffix(".bias") for key in keys})


def _lora_error(spec: str, keys: Iterable[str]) -> ProbeError:
    return ProbeError(
        f"{spec} holds LoRA weights that are not merged into the encoder: {listed(sorted(keys), 2)}. The file does "
        "not say how they are scaled. Merge them (in PEFT, merge_and_unload()) and save again, or save the adapter "
        "with save_pretrained() and give BASE+FOLDER. If they are another network's, name the encoder's #PART."
    )


def require_merged(spec: str, keys: Iterable[str]) -> None:
    """Refuse LoRA weights among these unused keys. Even outside the encoder's prefix, they are meant to change it."""
    if lora_keys := [key for key in keys if _LORA.search(key) and not _OUTSIDE_THE_IMAGE_TOWER.search(key)]:
        raise _lora_error(spec, lora_keys)


def require_no_unexpected(spec: str, unused: Collection[str], modules: Sequence[torch.nn.Module]) -> None:
    """Refuse unused weights that belong inside the encoder, such as LayerScale or register tokens.

    Weights outside it, such as a head, may go unused. The `unused` keys are relative to one of the `modules`.
    """
    buffers = {name for module in modules for name, _ in module.named_buffers()}

    def is_inside(key: str) -> bool:
        first, _, rest = key.partition(".")
        if key in buffers or _NOT_LEARNT.search(key):
            return False
        if any(hasattr(module, first) for module in modules):
            return True
        return not rest and bool(_LEARNT_TOKENS.search(first)) and not _OUTSIDE_THE_IMAGE_TOWER.search(first)

    inside = sorted(filter(is_inside, unused))
    if lora_keys := [key for key in inside if _LORA.search(key)]:
        raise _lora_error(spec, lora_keys)
    require_merged(spec, unused)
    if inside:
        raise ProbeError(
            f"{spec} has {len(inside)} weights inside the encoder that its base has no place for: "
            f"{listed(inside, 3)}. Give the base that it was trained on, with any constructor arguments: "
            "BASE(NAME=VALUE)+FILE."
        )


def require_complete(spec: str, missing: Iterable[str], mismatched: Iterable[str] = ()) -> None:
    """Refuse missing weights, and weights of the wrong shape."""
    if wrong := sorted(mismatched):
        raise ProbeError(
            f"{spec} has weights of the wrong shape: {listed(wrong, 3)}. Check that the architecture fits, and give "
            "any constructor arguments: BASE(NAME=VALUE)+FILE."
        )
    if absent := sorted(key for key in missing if not key.endswith("num_batches_tracked")):
        raise ProbeError(
            f"{spec} is missing {len(absent)} of the encoder's weights: {listed(absent, 3)}. Check that the "
            "architecture fits and that the whole model was saved."
        )


def _worth_noting(key: str) -> bool:
    return not re.search(r"text_|logit_", key) and not _NOT_LEARNT.search(key)


def unused_note(keys: Iterable[str]) -> list[str]:
    """A note that lists the unused weights that the user may care about, if there are any."""
    groups = _key_groups(key.removeprefix("state_dict.") for key in keys if _worth_noting(key))
    if not groups:
        return []
    return [f"These weights are not run, so no score covers them: {listed(groups)}. A py: factory can run a head."]


def head_digest(unused: Tensors, part: str) -> str | None:
    """A digest of the unused layers, such as a projection head, by which the gate tells that only they differ.

    None if there are none but a classifier, whose output is no vector, or if the user chose the encoder by its `part`.
    """
    layers = [key for key in sorted(unused) if _worth_noting(key) and "classifier" not in key]
    layers = [key for key in layers if unused[key].ndim > 1 and unused[key].is_floating_point()]
    if part or not layers:
        return None
    return digest([zlib.crc32(unused[key].detach().float().numpy().tobytes()) for key in layers])


def load_exactly(model: torch.nn.Module, state: Tensors, spec: str, heads: Collection[str] = ()) -> list[str]:
    """Load all of the model's weights or raise, and return the unused keys. Any under the `heads` may be unused."""
    expected = model.state_dict()
    unused = [key for key in state if key not in expected]
    shapes = [
        f"{key} is {tuple(state[key].shape)}, not {tuple(tensor.shape)}"
        for key, tensor in expected.items()
        if key in state and state[key].shape != tensor.shape
    ]
    require_complete(spec, [], shapes)
    require_no_unexpected(spec, [key for key in unused if key.partition(".")[0] not in heads], [model])
    require_complete(spec, expected.keys() - state.keys())
    model.load_state_dict({key: state[key] for key in expected if key in state}, strict=False)
    return unused


def _flatten_block_chunks(state: Tensors, expected: Tensors) -> Tensors:
    """Rename `blocks.CHUNK.BLOCK` to `blocks.BLOCK`. DINOv2's training code groups its blocks like that for FSDP."""
    if any(_CHUNK.search(key) for key in expected):
        return state
    renamed = {_CHUNK.sub(r"blocks.\1.", key): tensor for key, tensor in state.items()}
    return renamed if len(renamed) == len(state) else state


def _name_sequential_children(state: Tensors, expected: Tensors) -> Tensors:
    """Give the children their names back, where `nn.Sequential(*model.children())` replaced them by numbers.

    Numbered modules are matched with the model's children in order, for as long as their keys fit.
    """
    children: dict[str, set[str]] = defaultdict(set)
    for key in expected:
        child, _, rest = key.partition(".")
        if rest and not rest.endswith("num_batches_tracked"):
            children[child].add(rest)
    sequences: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for key in state:
        for number in re.finditer(r"(?<![^.])(\d+)\.", key):
            sequences[key[: number.start()]][int(number[1])].add(key[number.end() :])
    names = {}
    for prefix, members in sequences.items():
        matched = {}
        for (child, needed), position in zip(children.items(), sorted(members), strict=False):
            if not needed <= members[position]:
                break
            matched[f"{prefix}{position}."] = f"{prefix}{child}."
        if len(matched) > 2 or len(matched) == len(children) > 1:
            names.update(matched)

    def named(key: str) -> str:
        return next((new + key.removeprefix(old) for old, new in names.items() if key.startswith(old)), key)

    return {named(key): tensor for key, tensor in state.items()}


def dinov2_for_transformers(state: Tensors) -> Tensors:
    """Rename the keys of DINOv2's own code to transformers', in every copy of the network, and split `qkv`."""
    prefixes = [key.removesuffix("patch_embed.proj.weight") for key in state if key.endswith("patch_embed.proj.weight")]
    if not prefixes:
        return state
    renamed = {}
    for key, tensor in _flatten_block_chunks(state, {}).items():
        prefix = max((p for p in prefixes if key.startswith(p)), key=len, default=None)
        if prefix is None:
            renamed[key] = tensor
            continue
        name = key.removeprefix(prefix)
        for pattern, replacement in _DINOV2.items():
            name = re.sub(pattern, replacement, name)
        if name.endswith((".attn.qkv.weight", ".attn.qkv.bias")):
            for role, third in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                renamed[prefix + name.replace(".attn.qkv.", f".attention.attention.{role}.")] = third.clone()
        else:
            renamed[prefix + name] = tensor
    return renamed


def dinov2_for_timm(state: Tensors, expected: Tensors) -> Tensors:
    """Rename the keys of DINOv2's own code to timm's.

    With registers, timm has no position embedding for the class token, so that is added to the token itself.
    """
    state = {key.replace(".mlp.w12.", ".mlp.fc1.").replace(".mlp.w3.", ".mlp.fc2."): t for key, t in state.items()}
    if {"register_tokens", "cls_token", "pos_embed"} <= state.keys() and "reg_token" in expected:
        state["reg_token"] = state.pop("register_tokens")
        state["cls_token"] = state["cls_token"] + state["pos_embed"][:, :1]
        state["pos_embed"] = state["pos_embed"][:, 1:]
    return state


def trained_side(state: Tensors, expected: Tensors, side: int) -> int | None:
    """The image side that the checkpoint's position embeddings are for, if it differs from the model's `side`."""
    for key, built in expected.items():
        saved = state.get(key)
        if saved is None or not _POSITIONS.search(key) or saved.ndim != built.ndim or saved.ndim not in (2, 3):
            continue
        if saved.shape[-1] != built.shape[-1] or saved.shape == built.shape:
            continue
        built_grid = math.isqrt(built.shape[-2])
        extra_tokens = built.shape[-2] - built_grid**2
        patches = saved.shape[-2] - extra_tokens
        if patches > 0 and math.isqrt(patches) ** 2 == patches:
            return side // built_grid * math.isqrt(patches)
    return None


def side_note(side: int) -> str:
    return f"Its position embeddings are those of {side}×{side} images, so it runs at that size."
