"""Loading the image and text towers of a transformers checkpoint, with every weight accounted for."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import torch
import transformers

from latent_probes.encoders.architectures import MEAN_CLASSIFIERS, classifies_the_mean
from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.pretrained import (
    LANGUAGE_MODEL,
    LoadedModel,
    expected_state,
    from_state,
    quiet,
    read_config,
    saved_class,
    sized_processor,
    vision_config,
)
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, choose_readout, to_device
from latent_probes.encoders.backends.speed import PLAIN_TRANSFORMERS, optimise_for_cpu
from latent_probes.encoders.backends.state_files import read_state
from latent_probes.encoders.backends.towers import (
    LlmInputBackend,
    TowerBackend,
    TransformersText,
    image_tower,
    possible_readouts,
    reads_llm_input,
)
from latent_probes.encoders.base import EmbedTexts
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import BORROWED_TEXT, ModelFiles, TextFiles
from latent_probes.errors import NotApplicableError, ProbeError

#: Weights that no image vector depends on.
_NEVER_USED = re.compile(r"mask_token|logit_|(^|\.)(text_|language_model|lm_head)")
_POOLER = re.compile(r"(^|\.)pooler\.")
_CLASSIFIER_NOTE = "It was trained as a classifier, whose head reads the mean of the patches and not the pooled output."


def _is_mean_classifier(config: Any, state: Tensors) -> bool:
    """Whether one of the `MEAN_CLASSIFIERS` saved this model. A bare state dict is recognised by its keys."""
    if config.model_type not in MEAN_CLASSIFIERS:
        return False
    saved_as = saved_class(config)
    if saved_as and classifies_the_mean(saved_as):
        return True
    prefixes = {key.removesuffix("classifier.weight") for key in state if key.endswith("classifier.weight")}
    beside_the_tower = any(key.startswith(f"{prefix}vision_model.") for prefix in prefixes for key in state)
    return beside_the_tower and not weights.holds_text(state) and not any("visual_projection" in key for key in state)


def _model_class(config: Any, state: Tensors, files: ModelFiles, options: Options) -> tuple[Any, Any]:
    """The smallest transformers class that has the image tower and its projection, and the config for it."""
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
    if files.feeds_language_model and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)], config
    if saved_as and (hasattr(config, "vision_config") or type(config) not in transformers.MODEL_MAPPING):
        return saved_as, config
    if type(config) not in transformers.MODEL_MAPPING:
        raise ProbeError(
            f"transformers has no class for {files.spec.text}, a {config.model_type} model saved as "
            f"{config.architectures}. Put the class's name in its config.json, or wrap it in a py: factory."
        )
    model_class = transformers.MODEL_MAPPING[type(config)]
    return model_class[0] if isinstance(model_class, tuple) else model_class, config


def _read_weights(files: ModelFiles, options: Options) -> tuple[Tensors, list[str]]:
    """The state dict, with any adapter merged in, and notes for the user."""
    if files.spec.random:
        return {}, []
    if files.adapter:
        from latent_probes.encoders.backends.adapters import merged_state

        return merged_state(files, options)
    return read_state(files.state or files.weights, mmap=files.feeds_language_model), []


def _load_model(
    files: ModelFiles, config: Any, state: Tensors, options: Options
) -> tuple[LoadedModel, list[str], int | None]:
    """The model, notes for the user, and the side of its images if that differs from the base's."""
    spec = files.spec
    notes: list[str] = []
    model_class, config = _model_class(config, state, files, options)
    side = spec.arguments.get("image_size")
    if spec.random:
        return LoadedModel(model_class(config)), notes, side
    if files.state and isinstance(files.text, TextFiles) and not weights.holds_text(state):
        notes.append(BORROWED_TEXT)
    if files.feeds_language_model:
        state = _without_language_model(state)

    outside: Tensors = {}
    is_unmodified = not (files.state or files.adapter or side)
    if not is_unmodified:
        if config.model_type.startswith("dinov2"):
            state = weights.dinov2_for_transformers(state)
        expected = expected_state(model_class, config)
        unwrapped = weights.unwrap(state, expected, spec.text, spec.part)
        state, outside = unwrapped.inside, unwrapped.outside
        base_side = getattr(vision_config(config), "image_size", None)
        trained_side = weights.trained_side(state, expected, base_side) if isinstance(base_side, int) else None
        if trained_side:
            vision_config(config).image_size = trained_side
            if not side:
                side = trained_side
                notes.append(weights.side_note(side))

    # Remote code and quantisers may need the folder. Other models get only the state dict, which the cache key covers.
    needs_folder = not model_class.__module__.startswith("transformers.") or hasattr(config, "quantization_config")
    folder = files.folder if is_unmodified and needs_folder else None
    has_optional_pooler = config.model_type == "data2vec-vision" and any(_POOLER.search(key) for key in state)
    arguments = {"add_pooling_layer": True} if has_optional_pooler else {}
    loaded = from_state(model_class, config, state, folder, **arguments)
    notes += weights.unused_note([*loaded.unused, *outside])
    loaded.head_digest = weights.head_digest(outside | {k: state[k] for k in loaded.unused if k in state}, spec.part)
    heads = _task_head_keys(loaded.model, state)
    weights.require_merged(spec.text, heads)
    return replace(loaded, unused=[key for key in loaded.unused if key not in heads]), notes, side


def _without_language_model(state: Tensors) -> Tensors:
    """The final norm is kept, since transformers 4 recognises Qwen-VL's key layout by it."""
    return {
        key: tensor
        for key, tensor in state.items()
        if not LANGUAGE_MODEL.search(key) or key.endswith("model.norm.weight")
    }


def _task_head_keys(model: Any, state: Tensors) -> set[str]:
    """The keys of a task head that was saved with the model. Their names can clash with the model's own."""
    outside = {key for key in state if not key.startswith(f"{model.base_model_prefix}.")}
    return outside if model.base_model is model and len(outside) < len(state) else set()


def _require_weights_match(spec: str, loaded: LoadedModel, tower: Any, readout: str) -> None:
    """Refuse missing, unexpected or mismatched weights in `tower`, the module that computes the readout."""
    model = loaded.model
    path = next((f"{name}." for name, module in model.named_modules() if name and module is tower), "")

    def matters(key: str) -> bool:
        unread_pooler = readout in ("cls", "mean") and _POOLER.search(key)  # ViTModel adds an untrained one
        return not _NEVER_USED.search(key) and not unread_pooler

    prefix = f"{model.base_model_prefix}."
    unused = [key.removeprefix(path).removeprefix(prefix) for key in loaded.unused if matters(key)]
    modules = [tower, model.base_model] if tower is model else [tower]
    weights.require_complete(spec, [], filter(matters, loaded.mismatched))
    weights.require_no_unexpected(spec, [key for key in unused if not key.startswith("decoder.")], modules)
    weights.require_complete(spec, [key for key in loaded.missing if matters(key) and key.startswith(path)])


def _drop_text_tower(model: Any) -> None:
    for holder in (model, *model.children()):
        for name in dict(holder.named_children()).keys() & {"text_model", "language_model", "lm_head"}:
            setattr(holder, name, None)


def build(files: ModelFiles, options: Options) -> TorchBackend:
    """Load the image tower."""
    spec = files.spec.text
    with quiet():
        config = read_config(files, options)
        is_llm_input = files.feeds_language_model and reads_llm_input(spec, config, options)
        state, notes = _read_weights(files, options)
        if options.readout is None and _is_mean_classifier(config, state):
            options, notes = replace(options, readout="mean"), [*notes, _CLASSIFIER_NOTE]
        loaded, load_notes, side = _load_model(files, config, state, options)
        del state
    if is_llm_input:
        _require_weights_match(spec, loaded, loaded.model, "")
    else:
        model, tower = image_tower(loaded.model, spec)
        readouts = possible_readouts(model, tower)
        readout = choose_readout(spec, options.readout, readouts)
        _require_weights_match(spec, loaded, model if "projected" in readouts else tower, readout)
        if tower is not model and "decoder" in dict(model.named_children()):
            model.decoder = None
    _drop_text_tower(loaded.model)

    processor = sized_processor(files, options.trust_remote_code, side)
    backend: TorchBackend
    if is_llm_input:
        backend = LlmInputBackend(to_device(loaded.model, options), processor, options)
    else:
        plain = tower.config.model_type in PLAIN_TRANSFORMERS
        backend = TowerBackend(spec, to_device(model, options), processor, options, shortcuts=plain)
        if plain and options.device == "cpu":
            optimise_for_cpu(tower, options.dtype)
    backend.description.notes += notes + load_notes
    backend.description.head_digest = loaded.head_digest
    backend.truncate_dim = files.settings.get("truncate_dim")
    if backend.truncate_dim:
        backend.description.notes.append(
            f"Its vectors are cut to their first {backend.truncate_dim} numbers, by sentence-transformers' "
            "truncate_dim. If your baseline holds uncut ones, accept a new one."
        )
    return backend


def build_text(files: ModelFiles, options: Options) -> EmbedTexts:
    """Load the text tower, with the prompt and `truncate_dim` of a sentence-transformers folder."""
    with quiet():
        state, _ = _read_weights(files, options)
        if files.adapter and not weights.holds_text(state):  # it was trained on the image tower alone
            state = read_state(files.weights)
        if not files.spec.random and not weights.holds_text(state):
            raise NotApplicableError("its weights hold no text tower")
        tower = _load_text_tower(files, read_config(files, options), state, options)
    prompt, width = files.settings.get("prompt", ""), files.settings.get("truncate_dim")
    return lambda texts: tower([prompt + text for text in texts])[:, :width]


def _text_state(state: Tensors, expected: Tensors, files: ModelFiles) -> Tensors:
    """The text tower's weights and its projection, under transformers' names, whatever prefix they were saved with."""
    tower = {
        key.removeprefix("text_model."): tensor for key, tensor in expected.items() if key.startswith("text_model.")
    }
    unwrapped = weights.unwrap(state, tower, files.spec.text, weights.text_part(state, files.spec.part))
    parent = unwrapped.prefix.removesuffix("text_model.")
    projection = {
        key.removeprefix(parent): tensor
        for key, tensor in unwrapped.outside.items()
        if key.startswith(f"{parent}text_projection.")
    }
    return {f"text_model.{key}": tensor for key, tensor in unwrapped.inside.items()} | projection


def _load_text_tower(files: ModelFiles, config: Any, state: Tensors, options: Options) -> TransformersText:
    spec, model_class = files.spec.text, transformers.MODEL_MAPPING[type(config)]
    config.vision_config.num_hidden_layers = 0
    if files.spec.random:
        model = model_class(config)
    else:
        loaded = from_state(model_class, config, _text_state(state, expected_state(model_class, config), files))
        model = loaded.model
        weights.require_no_unexpected(spec, loaded.unused, [model])
        weights.require_complete(spec, [key for key in loaded.missing if key.startswith("text_")], loaded.mismatched)
    model.vision_model = None
    tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder, trust_remote_code=options.trust_remote_code)
    return TransformersText(to_device(model, options), tokenizer)
