"""Loading a transformers checkpoint, with every weight of its image tower accounted for."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import torch
import transformers

from latent_probes.encoders.architectures import MEAN_CLASSIFIERS, classifies_the_mean
from latent_probes.encoders.backends import renaming, weights
from latent_probes.encoders.backends.llm_inputs import LlmInputBackend, reads_llm_input
from latent_probes.encoders.backends.pretrained import (
    LANGUAGE_MODEL,
    Loaded,
    from_state,
    own_state,
    quiet,
    read_config,
    saved_class,
    vision_config,
)
from latent_probes.encoders.backends.processors import sized_processor
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, choose_readout, place
from latent_probes.encoders.backends.speed import PLAIN_TRANSFORMERS, tune_for_the_cpu
from latent_probes.encoders.backends.state_files import read_state
from latent_probes.encoders.backends.text_towers import load_text_tower
from latent_probes.encoders.backends.towers import TowerBackend, image_tower, usual_readouts
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import BORROWED_TEXT, ModelFiles, TextFiles
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import NotApplicableError, ProbeError

_NEVER_USED = re.compile(r"mask_token|logit_|(^|\.)(text_|language_model|lm_head)")
_POOLER = re.compile(r"(^|\.)pooler\.")
_CLASSIFIER_NOTE = "It was trained as a classifier, whose head reads the mean of the patches and not the pooled output."


def _is_mean_classifier(config: Any, state: Tensors) -> bool:
    """Whether it was saved by one of `MEAN_CLASSIFIERS`. A bare state dict shows that by its parts alone."""
    if config.model_type not in MEAN_CLASSIFIERS:
        return False
    if (saved_as := saved_class(config)) and classifies_the_mean(saved_as):
        return True
    holders = {key.removesuffix("classifier.weight") for key in state if key.endswith("classifier.weight")}
    beside_the_tower = any(key.startswith(f"{holder}vision_model.") for holder in holders for key in state)
    return beside_the_tower and not weights.holds_text(state) and not any("visual_projection" in key for key in state)


def _model_class(config: Any, state: Tensors, source: ModelFiles, options: Options) -> tuple[Any, Any]:
    """The smallest class that holds the image tower and its projection, and that class's configuration."""
    saved_as = saved_class(config)
    if _is_mean_classifier(config, state):
        return getattr(transformers, f"{MEAN_CLASSIFIERS[config.model_type]}VisionModel"), config.vision_config
    if config.model_type in ("clip", "clip_vision_model"):
        vision = vision_config(config)
        vision.projection_dim = config.projection_dim
        if saved_as is None:
            projects = config.model_type == "clip" or any("visual_projection." in key for key in state)
        else:
            projects = saved_as in (transformers.CLIPModel, transformers.CLIPVisionModelWithProjection)
        return (transformers.CLIPVisionModelWithProjection if projects else transformers.CLIPVisionModel, vision)
    if config.model_type in ("siglip", "siglip2"):
        return transformers.MODEL_MAPPING[type(config.vision_config)], config.vision_config
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    if options.trust_remote_code and "AutoModel" in getattr(config, "auto_map", {}):
        with torch.device("meta"):
            return type(transformers.AutoModel.from_config(config, trust_remote_code=True)), config
    if source.feeds_language_model and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)], config
    if saved_as and (hasattr(config, "vision_config") or type(config) not in transformers.MODEL_MAPPING):
        return saved_as, config
    if type(config) not in transformers.MODEL_MAPPING:
        raise ProbeError(
            f"transformers has no class for {source.spec.text}, a {config.model_type} model saved as "
            f"{config.architectures}. Put the class's name in its config.json, or wrap it in a py: factory."
        )
    kind = transformers.MODEL_MAPPING[type(config)]
    return kind[0] if isinstance(kind, tuple) else kind, config


def _read(source: ModelFiles, options: Options) -> tuple[Tensors, list[str]]:
    """The weights, and notes on them."""
    if source.spec.random:
        return {}, []
    if source.adapter:
        from latent_probes.encoders.backends.adapters import merged_state

        return merged_state(source, options)
    return read_state(source.state or source.weights, mapped=source.feeds_language_model), []


def _load(source: ModelFiles, config: Any, state: Tensors, options: Options) -> tuple[Loaded, list[str], int | None]:
    """The model, notes on it, and the side of its images where that is not the base's."""
    spec, notes = source.spec, list[str]()
    kind, config = _model_class(config, state, source, options)
    side = spec.arguments.get("image_size")
    if spec.random:
        return Loaded(kind(config)), notes, side
    if source.state and isinstance(source.text, TextFiles) and not weights.holds_text(state):
        notes.append(BORROWED_TEXT)
    if source.feeds_language_model:  # its last norm stays: transformers 4 tells Qwen-VL's layout by it
        state = {k: t for k, t in state.items() if not LANGUAGE_MODEL.search(k) or k.endswith("model.norm.weight")}
    outside: Tensors = {}
    is_own = not (source.state or source.adapter or side)
    if not is_own:
        if config.model_type.startswith("dinov2"):
            state = renaming.dinov2_for_transformers(state)
        own = own_state(kind, config)
        found = weights.unwrap(state, own, spec.text, spec.part)
        state, outside, usual = found.inside, found.outside, getattr(vision_config(config), "image_size", None)
        if isinstance(usual, int) and (trained := renaming.trained_side(state, own, usual)):
            vision_config(config).image_size = trained
            if not side:
                side = trained
                notes.append(renaming.side_note(side))
    # A model's own code, or a quantiser, may open the folder. Any other model reads only what the cache key covers.
    opens_folder = not kind.__module__.startswith("transformers.") or hasattr(config, "quantization_config")
    pools = config.model_type == "data2vec-vision" and any(_POOLER.search(key) for key in state)
    arguments = {"add_pooling_layer": True} if pools else {}
    loaded = from_state(kind, config, state, source.folder if is_own and opens_folder else None, **arguments)
    notes += weights.unused_note([*loaded.unused, *outside])
    heads = _task_heads(loaded.model, state)
    weights.require_merged(spec.text, heads)
    return replace(loaded, unused=[key for key in loaded.unused if key not in heads]), notes, side


def _task_heads(model: Any, state: Tensors) -> set[str]:
    """The keys beside the model, where a class with a task head saved it. They may be named like the model's own."""
    beside = {key for key in state if not key.startswith(f"{model.base_model_prefix}.")}
    return beside if model.base_model is model and len(beside) < len(state) else set()


def _require_fit(spec: str, loaded: Loaded, tower: Any, readout: str) -> None:
    """`tower` is the part of the model that the readout passes through."""
    model = loaded.model
    path = next((f"{name}." for name, module in model.named_modules() if name and module is tower), "")

    def matters(key: str) -> bool:
        unread_pooler = readout in ("cls", "mean") and _POOLER.search(key)  # ViTModel adds an untrained one
        return not _NEVER_USED.search(key) and not unread_pooler

    prefix = f"{model.base_model_prefix}."
    unused = [key.removeprefix(path).removeprefix(prefix) for key in loaded.unused if matters(key)]
    modules = [tower, model.base_model] if tower is model else [tower]
    weights.require_complete(spec, [], filter(matters, loaded.misshapen))
    weights.require_a_place(spec, [key for key in unused if not key.startswith("decoder.")], modules)
    weights.require_complete(spec, [key for key in loaded.missing if matters(key) and key.startswith(path)])


def _drop_text(model: Any) -> None:
    for holder in (model, *model.children()):
        for name in dict(holder.named_children()).keys() & {"text_model", "language_model", "lm_head"}:
            setattr(holder, name, None)


def build(source: ModelFiles, options: Options) -> TorchBackend:
    spec = source.spec.text
    with quiet():
        config = read_config(source, options)
        whole = source.feeds_language_model and reads_llm_input(spec, config, options)
        state, notes = _read(source, options)
        if options.readout is None and _is_mean_classifier(config, state):
            options, notes = replace(options, readout="mean"), [*notes, _CLASSIFIER_NOTE]
        loaded, fit_notes, side = _load(source, config, state, options)
        del state
    if whole:
        _require_fit(spec, loaded, loaded.model, "")
    else:
        model, tower = image_tower(loaded.model, spec)
        readouts = usual_readouts(model, tower)
        readout = choose_readout(spec, options.readout, readouts)
        _require_fit(spec, loaded, model if "projected" in readouts else tower, readout)
        if tower is not model and "decoder" in dict(model.named_children()):
            model.decoder = None
    _drop_text(loaded.model)

    processor = sized_processor(source, options.trust_remote_code, side)
    backend: TorchBackend
    if whole:
        backend = LlmInputBackend(place(loaded.model, options), processor, options)
    else:
        plain = tower.config.model_type in PLAIN_TRANSFORMERS
        backend = TowerBackend(spec, place(model, options), processor, options, shortcuts=plain)
        if plain and options.device == "cpu":
            tune_for_the_cpu(tower, options.dtype)
    backend.description.notes += notes + fit_notes
    backend.truncate_dim = source.facts.get("truncate_dim")
    if backend.truncate_dim:
        backend.description.notes.append(
            f"Its vectors are cut to their first {backend.truncate_dim} numbers, by sentence-transformers' "
            "truncate_dim. If your baseline holds uncut ones, accept a new one."
        )
    return backend


def build_text(source: ModelFiles, options: Options) -> EmbedTexts:
    with quiet():
        state, _ = _read(source, options)
        if source.adapter and not weights.holds_text(state):  # it was trained on the image tower alone
            state = read_state(source.weights)
        if not source.spec.random and not weights.holds_text(state):
            raise NotApplicableError("its weights hold no text tower")
        tower = load_text_tower(source, read_config(source, options), state, options)
    prompt, width = source.facts.get("prompt", ""), source.facts.get("truncate_dim")
    return lambda texts: tower([prompt + text for text in texts])[:, :width]
