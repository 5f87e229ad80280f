"""Finding the encoder in a state dict, and accounting for every weight."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import torch

from latent_probes.encoders.backends.renaming import unchunked, unnumbered
from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.errors import ProbeError, listed

#: What a model works out for itself, or uses only in training.
_NOT_LEARNT = re.compile(
    r"(mask_token|position_ids|num_batches_tracked|inv_freq|attn_mask|relative_position_index|relative_coords_table"
    r"|attention_bias_idxs|total_ops|total_params|input_resolution|context_length|vocab_size)$"
)
#: DataParallel's wrapper. LeViT has a layer of that name, which gets it back.
_PARALLEL = re.compile(r"(?<![^.])module\.")
_BESIDE_THE_IMAGE_TOWER = re.compile(r"text|language|decoder|logit_|head|classifier")
_LOW_RANK = re.compile(r"(?<![a-z])lora|\.base_layer\.", re.IGNORECASE)
_LEARNT_TOKENS = re.compile(r"token|pos_embed|prompt")
_TEXT = re.compile(r"text_model\.|text_projection|token_embedding|(^|\.)text\.")
#: Lightning's weight averaging keeps the raw weights here, and puts the average where `load_from_checkpoint` reads.
_RAW_WEIGHTS = "current_model_state"
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg)(?![a-z])|averag|teacher", re.IGNORECASE)


@dataclass(frozen=True)
class Unwrapped:
    prefix: str
    #: The weights under the prefix, without it, and the others.
    inside: Tensors
    outside: Tensors


def unwrap(state: Tensors, own: Tensors, spec: str, part: str = "") -> Unwrapped:
    """Choose the prefix under which the state best fits the model's `own`."""
    state = {_PARALLEL.sub("", key): tensor for key, tensor in state.items()}
    if _RAW_WEIGHTS not in part and any(key.startswith("state_dict.") for key in state):
        state = {key: tensor for key, tensor in state.items() if not key.startswith(f"{_RAW_WEIGHTS}.")}
    names = {_PARALLEL.sub("", key): key for key in own}
    state = unnumbered(unchunked(state, own), own)
    matches: dict[str, set[str]] = defaultdict(set)
    for key in state:
        for start in [0, *(dot.end() for dot in re.finditer(r"\.", key))]:
            if key[start:] in names and (not part or f".{part}." in f".{key[:start]}"):
                matches[key[:start]].add(key[start:])
    if part and not matches:
        raise ProbeError(f"{spec} has no weights under {part!r}. Its keys start with {listed(_groups(state))}.")
    # A text tower has the same blocks as an image tower. Only a copy of the model has its first layer too.
    first = next((key for key in names if key.endswith("weight")), "")
    candidates = {prefix: keys for prefix, keys in matches.items() if first in keys} or matches
    most = max(map(len, candidates.values()), default=0)
    copies = [prefix for prefix, keys in candidates.items() if len(keys) > 0.8 * most] or [""]
    if len(copies) > 1 and most > 2:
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


def _require_floats(spec: str, state: Tensors, own: Collection[str]) -> None:
    """torch's quantised layers save a `zero_point`, and their weight under another name or as integers."""
    packed = [key for key in state if key.endswith(".zero_point") and key.replace(".zero_point", ".weight") in own]
    if packed or any(key.endswith("weight") and key in own and t.element_size() == 1 for key, t in state.items()):
        raise ProbeError(
            f"{spec} holds quantised weights, which only the quantised model can run. Export that to ONNX or "
            "TorchScript and give it as the FILE, or wrap it in a py: factory."
        )


def holds_text(keys: Iterable[str]) -> bool:
    return any(_TEXT.search(key) for key in keys)


def text_part(state: Tensors, part: str) -> str:
    """The chosen copy, unless the file's copies share one text tower."""
    return part if holds_text(key for key in state if f".{part}." in f".{key}") else ""


def _groups(keys: Iterable[str]) -> list[str]:
    return sorted({".".join(key.split(".")[:2]).removesuffix(".weight").removesuffix(".bias") for key in keys})


def _low_rank_error(spec: str, keys: Iterable[str]) -> ProbeError:
    return ProbeError(
        f"{spec} holds LoRA weights that are not merged into the encoder: {listed(sorted(keys), 2)}. The file does "
        "not say how they are scaled. Merge them (in PEFT, merge_and_unload()) and save again, or save the adapter "
        "with save_pretrained() and give BASE+FOLDER. If they are another network's, name the encoder's #PART."
    )


def require_merged(spec: str, keys: Iterable[str]) -> None:
    """LoRA matrices change the encoder, wherever the training code kept them."""
    if found := [key for key in keys if _LOW_RANK.search(key) and not _BESIDE_THE_IMAGE_TOWER.search(key)]:
        raise _low_rank_error(spec, found)


def require_a_place(spec: str, unused: Collection[str], modules: Sequence[torch.nn.Module]) -> None:
    """Only weights outside the encoder may go unused. `unused` are named as within one of the `modules`."""
    buffers = {name for module in modules for name, _ in module.named_buffers()}

    def is_inside(key: str) -> bool:
        first, _, rest = key.partition(".")
        if key in buffers or _NOT_LEARNT.search(key):
            return False
        if any(hasattr(module, first) for module in modules):
            return True
        return not rest and bool(_LEARNT_TOKENS.search(first)) and not _BESIDE_THE_IMAGE_TOWER.search(first)

    inside = sorted(filter(is_inside, unused))
    if low_rank := [key for key in inside if _LOW_RANK.search(key)]:
        raise _low_rank_error(spec, low_rank)
    require_merged(spec, unused)
    if inside:
        raise ProbeError(
            f"{spec} has {len(inside)} weights inside the encoder that its base has no place for: "
            f"{listed(inside, 3)}. Give the base that it was trained on, with any constructor arguments: "
            "BASE(NAME=VALUE)+FILE."
        )


def require_complete(spec: str, missing: Iterable[str], mismatched: Iterable[str] = ()) -> None:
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


def unused_note(keys: Iterable[str]) -> list[str]:
    groups = _groups(key for key in keys if not re.search(r"text_|logit_", key) and not _NOT_LEARNT.search(key))
    return [f"Weights that the readout does not use: {listed(groups)}."] if groups else []


def load_exactly(model: torch.nn.Module, state: Tensors, spec: str, heads: Collection[str] = ()) -> list[str]:
    """Load every weight that the model has, and return the keys left over. `heads` are its children that may have."""
    own = model.state_dict()
    unused = [key for key in state if key not in own]
    shapes = [
        f"{key} is {tuple(state[key].shape)}, not {tuple(tensor.shape)}"
        for key, tensor in own.items()
        if key in state and state[key].shape != tensor.shape
    ]
    require_complete(spec, [], shapes)
    require_a_place(spec, [key for key in unused if key.partition(".")[0] not in heads], [model])
    require_complete(spec, own.keys() - state.keys())
    model.load_state_dict({key: state[key] for key in own if key in state}, strict=False)
    return unused
