"""Reading state dicts safely, and taking off the wrappers that training puts around them."""

from __future__ import annotations

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors
import safetensors.torch
import torch

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.errors import ProbeError, listed, one_line

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng|random|callbacks|loops|hyper_parameters")
_HARMLESS: list[Any] = [argparse.Namespace, type(Path()), PurePosixPath]


def _damaged(file: Path, error: Exception) -> ProbeError:
    return ProbeError(f"{file} is truncated, damaged or no checkpoint ({one_line(error)}). Copy or save it again.")


def require_whole(files: Iterable[Path]) -> None:
    """Name a damaged file here, since the library that meets it later would not."""
    for file in files:
        try:
            if file.suffix == ".safetensors":
                safetensors.safe_open(file, "pt")
            elif file.suffix == ".bin":
                _read(file)
        except safetensors.SafetensorError as error:
            raise _damaged(file, error) from error


def _read(file: Path) -> Any:
    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load_file(file)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (needed := re.search(r"GLOBAL (\S+)", str(error))):
            raise ProbeError(
                f"{file} holds a pickled {needed[1]}, and unpickling that could run code. Save the weights alone, "
                "with torch.save(model.state_dict(), ...) or as safetensors."
            ) from error
        raise _damaged(file, error) from error


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield _WRAPPERS.sub("", f"{prefix}{key}"), value
        elif not _TRAINING_STATE.search(str(key)):
            yield from _tensors(value, f"{prefix}{key}.")


def read_state(files: Sequence[Path]) -> Tensors:
    """Every tensor of the files, with nested dictionaries joined by dots and optimiser state left out."""
    state = {key: tensor for file in files if file.suffix != ".json" for key, tensor in _tensors(_read(file))}
    if not state:
        raise ProbeError(f"{files[0]} holds no state dict. Save it with torch.save(model.state_dict(), ...).")
    return state


def unwrap(state: Tensors, expected: Collection[str], spec: str, part: str = "") -> tuple[Tensors, list[str]]:
    """The weights under the prefix that best fits the expected keys, and the keys outside it."""
    votes: Counter[str] = Counter()
    for key in state:
        for start in [0, *(dot.end() for dot in re.finditer(r"\.", key))]:
            if key[start:] in expected and (not part or f".{part}." in f".{key[:start]}"):
                votes[key[:start]] += 1
    if part and not votes:
        raise ProbeError(f"{spec} has no weights under {part!r}. Its keys start with {listed(_groups(state))}.")
    most = max(votes.values(), default=0)
    best = [prefix for prefix, count in votes.items() if count > 0.8 * most] or [""]
    if len(best) > 1 and most > 2:
        names = [prefix.rstrip(".") or "(top level)" for prefix in best]
        raise ProbeError(
            f"{spec} holds several copies of the model: {listed(names)}. Choose one: BASE+FILE#{names[-1]}"
        )
    inside = {key.removeprefix(best[0]): tensor for key, tensor in state.items() if key.startswith(best[0])}
    return inside, [key for key in state if not key.startswith(best[0])]


def _groups(keys: Iterable[str]) -> list[str]:
    return sorted({".".join(key.split(".")[:2]).removesuffix(".weight").removesuffix(".bias") for key in keys})


def require_complete(spec: str, missing: Iterable[str], mismatched: Iterable[str] = ()) -> None:
    if wrong := sorted(mismatched):
        raise ProbeError(
            f"{spec} has weights of the wrong shape: {listed(wrong, 3)}. Check that the architecture fits."
        )
    if absent := sorted(key for key in missing if not key.endswith("num_batches_tracked")):
        raise ProbeError(
            f"{spec} is missing {len(absent)} of the encoder's weights: {listed(absent, 3)}. Check that the "
            "architecture fits and that the whole model was saved."
        )


def unused_note(keys: Iterable[str]) -> list[str]:
    groups = _groups(key for key in keys if not re.search(r"text_|logit_|position_ids", key))
    return [f"Weights that the readout does not use: {listed(groups)}."] if groups else []


def load_exactly(model: torch.nn.Module, state: Tensors, spec: str) -> list[str]:
    """Load every weight that the model has, and return the keys left over."""
    own = model.state_dict()
    shapes = [
        f"{key} is {tuple(state[key].shape)}, not {tuple(tensor.shape)}"
        for key, tensor in own.items()
        if key in state and state[key].shape != tensor.shape
    ]
    require_complete(spec, own.keys() - state.keys(), shapes)
    return list(model.load_state_dict(state, strict=False).unexpected_keys)
