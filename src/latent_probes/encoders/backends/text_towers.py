"""The text towers of transformers' CLIP and SigLIP."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.pretrained import from_state, own_state
from latent_probes.encoders.backends.runtime import Tensors, TorchTextTower, place
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import ModelFiles


class TransformersText(TorchTextTower):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model)
        self.tokenizer = tokenizer

    def run(self, texts: list[str]) -> torch.Tensor:
        config = self.model.config
        # SigLIP reads its last position, which is padding, and was trained with every text padded to full length.
        is_siglip = config.model_type.startswith("siglip")
        padding = "max_length" if is_siglip else "longest"
        if is_siglip and getattr(self.tokenizer, "init_kwargs", {}).get("do_lower_case", True):
            texts = [text.lower() for text in texts]  # as in training; Gemma's tokenizer ignores that setting
        length = config.text_config.max_position_embeddings
        inputs = self.tokenizer(texts, padding=padding, truncation=True, max_length=length, return_tensors="pt")
        wanted = {name: inputs[name].to(self.device) for name in ("input_ids", "attention_mask") if name in inputs}
        features = self.model.get_text_features(**wanted)
        return features if isinstance(features, torch.Tensor) else features.pooler_output


def _text_state(state: Tensors, own: Tensors, source: ModelFiles) -> Tensors:
    """The tower under whatever name the training code gave it, and the projection beside it."""
    tower = {key.removeprefix("text_model."): t for key, t in own.items() if key.startswith("text_model.")}
    found = weights.unwrap(state, tower, source.spec.text, weights.text_part(state, source.spec.part))
    parent = found.prefix.removesuffix("text_model.")
    projection = {
        k.removeprefix(parent): t for k, t in found.outside.items() if k.startswith(f"{parent}text_projection.")
    }
    return {f"text_model.{key}": tensor for key, tensor in found.inside.items()} | projection


def load_text_tower(source: ModelFiles, config: Any, state: Tensors, options: Options) -> TransformersText:
    spec, kind = source.spec.text, transformers.MODEL_MAPPING[type(config)]
    config.vision_config.num_hidden_layers = 0
    if source.spec.random:
        model = kind(config)
    else:
        loaded = from_state(kind, config, _text_state(state, own_state(kind, config), source))
        weights.require_a_place(spec, loaded.unused, [model := loaded.model])
        weights.require_complete(spec, [key for key in loaded.missing if key.startswith("text_")], loaded.misshapen)
    model.vision_model = None
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, trust_remote_code=options.trust_remote_code)
    return TransformersText(place(model, options), tokenizer)
