"""Loading a transformers checkpoint, with every weight of its image tower accounted for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.utils import logging

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.runtime import Tensors, choose_readout, place
from latent_probes.encoders.backends.speed import PLAIN_TRANSFORMERS, pack_linear_layers, packing_pays
from latent_probes.encoders.backends.towers import TowerBackend, image_tower, usual_readouts
from latent_probes.encoders.engine import Options
from latent_probes.encoders.sources import Source, read_json
from latent_probes.errors import ProbeError

_NEVER_USED = re.compile(r"mask_token|logit_|(^|\.)(text_|language_model)")
_POOLER = re.compile(r"(^|\.)pooler\.")


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers' own loading report is replaced by errors and notes."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def image_processor(where: Any, trust_remote_code: bool = False) -> Any:
    """Always the Pillow backend where there is one: the default changes when torchvision is installed."""
    with _quiet():
        return transformers.AutoImageProcessor.from_pretrained(
            where, backend="pil", trust_remote_code=trust_remote_code
        )


def _model_class(source: Source, options: Options) -> tuple[Any, Any]:
    """The smallest class that holds the image tower and its projection, and that class's configuration."""
    raw = read_json(source.folder / "config.json")
    if "auto_map" in raw and raw.get("model_type") not in transformers.CONFIG_MAPPING and not options.trust_remote_code:
        raise ProbeError(f"{source.spec.text} runs code of its own. If you trust it, pass --probe-trust-remote-code.")
    config = transformers.AutoConfig.from_pretrained(source.folder, trust_remote_code=options.trust_remote_code)
    saved_as = (config.architectures or ["CLIPModel"])[0]
    if config.model_type in ("clip", "clip_vision_model"):
        vision = getattr(config, "vision_config", config)
        vision.projection_dim = config.projection_dim
        projects = saved_as in ("CLIPModel", "CLIPVisionModelWithProjection")
        return (transformers.CLIPVisionModelWithProjection if projects else transformers.CLIPVisionModel, vision)
    if config.model_type in ("siglip", "siglip2"):
        return transformers.MODEL_MAPPING[type(config.vision_config)], config.vision_config
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    if options.trust_remote_code and "AutoModel" in raw.get("auto_map", {}):
        with torch.device("meta"):
            return type(transformers.AutoModel.from_config(config, trust_remote_code=True)), config
    if hasattr(config, "vision_config") or type(config) not in transformers.MODEL_MAPPING:
        return getattr(transformers, saved_as), config
    return transformers.MODEL_MAPPING[type(config)], config


def _load(kind: Any, config: Any, source: Source, state: Tensors | None) -> tuple[Any, dict[str, Any]]:
    """`from_pretrained` takes a state dict too, and renames the keys of older releases on the way."""
    outside: list[str] = []
    if state is not None:
        with torch.device("meta"):
            expected = set(kind(config).state_dict())
        state, outside = weights.unwrap(state, expected, source.spec.text, source.spec.part)
    model, info = kind.from_pretrained(
        source.folder if state is None else None,
        config=config,
        state_dict=state,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    return model, info | {"unexpected_keys": [*info["unexpected_keys"], *outside]}


def build(source: Source, options: Options) -> TowerBackend:
    spec = source.spec.text
    weights.require_whole(source.weights + source.adapter)
    with _quiet():
        kind, config = _model_class(source, options)
        kind = kind[0] if isinstance(kind, tuple) else kind
        info: dict[str, Any] = {"missing_keys": [], "unexpected_keys": [], "mismatched_keys": []}
        if source.spec.random:
            model = kind(config)
        elif source.adapter:
            from latent_probes.encoders.backends.adapters import merged_state

            model, info = _load(kind, config, source, merged_state(source, options))
        else:
            model, info = _load(kind, config, source, weights.read_state(source.state) if source.state else None)

    model, tower = image_tower(model, spec)
    readouts = usual_readouts(model, tower)
    path = next((f"{name}." for name, module in model.named_modules() if name and module is tower), "")
    missing = [
        key
        for key in info["missing_keys"]
        if not _NEVER_USED.search(key) and (key.startswith(path) or "projected" in readouts)
    ]
    if choose_readout(spec, options.readout, readouts) not in ("pooled", "projected"):
        missing = [key for key in missing if not _POOLER.search(key)]  # ViTModel adds an untrained one
    shapes = [f"{key} is {tuple(found)}, not {tuple(own)}" for key, found, own in info["mismatched_keys"]]
    weights.require_complete(spec, missing, shapes)

    for name, _ in list(model.named_children()):
        if name in ("text_model", "language_model") or (name == "decoder" and tower is not model):
            setattr(model, name, None)
    processor = image_processor(source.folder, options.trust_remote_code)
    plain = tower.config.model_type in PLAIN_TRANSFORMERS
    backend = TowerBackend(spec, place(model, options), processor, options, shortcuts=plain)
    backend.description.notes += weights.unused_note(info["unexpected_keys"])
    if plain and (options.device, options.dtype) == ("cpu", "float32") and packing_pays():
        pack_linear_layers(tower)
    return backend
