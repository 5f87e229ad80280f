"""Backends for a torch model that the caller already holds. It runs on its own device, and is left unchanged."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from PIL import Image

from latent_probes.encoders.architectures import TEXT_READOUTS, feeds_language_model
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend
from latent_probes.encoders.backends.torch_private import unwrapped
from latent_probes.encoders.base import CUSTOM, Description, EmbedTexts
from latent_probes.encoders.checks import require_text_space
from latent_probes.encoders.devices import Options
from latent_probes.errors import NotApplicableError, ProbeError

_NO_TOKENIZER = "its tokenizer is unknown; pass processor=(preprocessing, tokenizer)"


class ModuleBackend(TorchBackend):
    """Any module from a batch of pixels to (n, d), with the user's transform as its preprocessing."""

    def __init__(self, name: str, model: Any, transform: Callable[..., Any], options: Options) -> None:
        super().__init__(model, Description(CUSTOM, "given"), options)
        self.name, self.transform = name, transform

    def preprocess(self, image: Image.Image) -> Tensors:
        return {"pixel_values": self.transform(image.copy())[None]}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        vectors = self.model(inputs["pixel_values"])
        if not isinstance(vectors, torch.Tensor) or vectors.squeeze().ndim > 2:
            raise ProbeError(f"{self.name} must return one vector for each image. Wrap it in a function that does.")
        return {"vector": vectors.flatten(1)}


def _transformers_backend(name: str, model: Any, processor: Any, tokenizer: Any, options: Options) -> TorchBackend:
    import transformers

    from latent_probes.encoders.backends.pretrained import image_processor
    from latent_probes.encoders.backends.towers import LlmInputBackend, TowerBackend, TransformersText, reads_llm_input

    config = model.config
    if getattr(config, "mask_ratio", 0) and config.model_type == "vit_mae":
        raise ProbeError(f"{name} hides patches at random. Set its config.mask_ratio to 0 first.")
    try:
        processor = processor or image_processor(model.name_or_path)
    except (OSError, ValueError) as error:
        raise ProbeError(f"The preprocessing of {name} is unknown. Pass its image processor as processor=.") from error
    tokenizer = tokenizer or getattr(processor, "tokenizer", None)
    processor = getattr(processor, "image_processor", processor)
    if feeds_language_model(config.to_dict()):
        options = options.for_language_model()
        if reads_llm_input(name, config, options):
            return LlmInputBackend(model, processor, options)
    backend = TowerBackend(name, model, processor, options)

    def find_text_tower() -> EmbedTexts:
        require_text_space(backend.description.readout, TEXT_READOUTS[config.model_type])
        try:
            text_tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(model.name_or_path)
        except (OSError, ValueError, TypeError, ImportError) as error:
            raise NotApplicableError(_NO_TOKENIZER) from error
        # For a folder without tokenizer files, transformers 5 returns an empty tokenizer instead of raising.
        if len(text_tokenizer) <= len(text_tokenizer.all_special_ids) + 2:
            raise NotApplicableError(_NO_TOKENIZER)
        return TransformersText(model, text_tokenizer)

    if config.model_type in TEXT_READOUTS and hasattr(model, "get_text_features"):
        backend.text_tower = find_text_tower
    return backend


def _timm_backend(name: str, model: Any, processor: Any, options: Options, settings: Any = None) -> TorchBackend:
    """`settings` is timm's data config, which transformers' wrapper keeps in its config instead of on the model."""
    from latent_probes.encoders.backends.timm_models import TimmBackend

    transform = processor
    if hasattr(processor, "data_config"):  # the wrapper's own processor
        transform, settings = None, processor.data_config
    elif hasattr(processor, "preprocess"):  # another of transformers' processors

        def transform(image: Image.Image) -> torch.Tensor:
            return processor(images=[image], return_tensors="pt")["pixel_values"][0]

    return TimmBackend(name, model, transform, options, settings)


def _open_clip_backend(name: str, model: Any, transform: Any, tokenizer: Any, options: Options) -> TorchBackend:
    import open_clip

    from latent_probes.encoders.backends.open_clip_models import OpenClipBackend, OpenClipText, image_tower

    backend = OpenClipBackend(name, image_tower(name, model), transform, options)

    def find_text_tower() -> EmbedTexts:
        require_text_space(backend.description.readout, "projected")
        if tokenizer is not None:
            return OpenClipText(model, tokenizer)
        shipped = open_clip.SimpleTokenizer(context_length=model.context_length)
        if getattr(getattr(model, "text", model), "vocab_size", None) != shipped.vocab_size:
            raise NotApplicableError(_NO_TOKENIZER)
        return OpenClipText(model, shipped)

    if hasattr(model, "encode_text"):
        backend.text_tower = find_text_tower
    return backend


def wrap(name: str, model: Any, processor: Any, options: Options) -> TorchBackend | None:
    """The backend for a model of transformers, timm or open_clip, or for any module that comes with a `processor`.

    Returns None for any other module, which then has to take Pillow images itself. `processor` may be a pair of
    preprocessing and tokenizer.
    """
    model = unwrapped(model)
    processor, tokenizer = processor if isinstance(processor, tuple) else (processor, None)
    if hasattr(getattr(model, "config", None), "model_type"):
        if hasattr(model, "get_base_model"):  # a PEFT wrapper, whose adapters live inside the base
            model = model.get_base_model()
        if model.config.model_type == "timm_wrapper":
            return _timm_backend(
                name, model.timm_model, processor, options, getattr(model.config, "pretrained_cfg", None)
            )
        return _transformers_backend(name, model, processor, tokenizer, options)
    if hasattr(model, "pretrained_cfg"):
        return _timm_backend(name, model, processor, options)
    if hasattr(getattr(model, "visual", None), "preprocess_cfg"):
        return _open_clip_backend(name, model, processor, tokenizer, options)
    return ModuleBackend(name, model, processor, options) if processor else None
