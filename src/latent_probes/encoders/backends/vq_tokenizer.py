"""`vq:`: a diffusers VQModel."""

from __future__ import annotations

import torch
from diffusers import VQModel
from diffusers.utils import logging

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.quantizers import QuantizerBackend
from latent_probes.encoders.backends.runtime import place
from latent_probes.encoders.backends.state_files import require_whole
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import ModelFiles, read_json


class VqBackend(QuantizerBackend):
    def quantize(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
        latent = self.model.encode(pixels).latents  # not yet quantised
        quantised, _, (*_, indices) = self.model.quantize(latent)
        return latent, [indices.reshape(len(latent), *latent.shape[2:])], quantised

    def reconstruct(self, maps: list[torch.Tensor]) -> torch.Tensor:
        quantised = self.model.quantize.embedding(maps[0]).permute(0, 3, 1, 2).contiguous()
        spatial = quantised if self.model.config.norm_type == "spatial" else None
        return self.model.decoder(self.model.post_quant_conv(quantised), spatial)


def build(source: ModelFiles, options: Options) -> VqBackend:
    spec, config = source.spec.text, read_json(source.configs[0])
    require_whole(source.weights)
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        if source.spec.random:
            model = VQModel.from_config(config)
        else:
            model, info = VQModel.from_pretrained(source.folder, output_loading_info=True, low_cpu_mem_usage=False)
            weights.require_a_place(spec, info["unexpected_keys"], [model])
            weights.require_complete(spec, info["missing_keys"])
    finally:
        logging.set_verbosity(level)
    model = place(model, options)
    return VqBackend(model, model.quantize.embedding.weight, source.facts["lowest"], options)
