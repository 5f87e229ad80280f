"""The backends of the trained image tokenizers: VAR's VQ-VAE, and diffusers' VQModel."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection

import numpy as np
import torch
from PIL import Image

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, to_device
from latent_probes.encoders.backends.state_files import read_state, require_readable
from latent_probes.encoders.backends.var_network import VarVae
from latent_probes.encoders.base import Description
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import ModelFiles, read_json
from latent_probes.errors import ProbeError, listed
from latent_probes.numerics.distances import Array

SIDE = 256
_VAR_FIRST_WEIGHT, _VAR_USAGE_COUNTER = "encoder.conv_in.weight", "quantize.ema_vocab_hit_SV"


class TokenizerBackend(TorchBackend):
    """A VQ model that takes 256×256 images with values from `lowest` to 1. `codes` is its codebook."""

    def __init__(self, model: torch.nn.Module, codes: torch.Tensor, lowest: int, options: Options) -> None:
        super().__init__(model, Description("tokens", f"bicubic to {SIDE}×{SIDE}, {lowest} to 1"), options)
        self.codes, self.lowest = codes, lowest
        if self.device.type == "cpu" and not options.batch_size:
            self.batch_size = 2  # full-resolution convolutions are large, and gain nothing from more

    @abstractmethod
    def quantize(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
        """The latent, the token maps from coarse to fine, and the quantised latent."""

    @abstractmethod
    def reconstruct(self, maps: list[torch.Tensor]) -> torch.Tensor:
        """Pixels from token maps, on the scale of the input."""

    def preprocess(self, image: Image.Image) -> Tensors:
        pixels = torch.from_numpy(np.array(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)))
        return {"pixel_values": pixels.permute(2, 0, 1)[None].contiguous() / (255 / (1 - self.lowest)) + self.lowest}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        latent, maps, quantised = self.quantize(inputs["pixel_values"])
        self.description.scales = [scale.shape[1] for scale in maps]
        tokens = torch.cat([scale.flatten(1) for scale in maps], dim=1)
        counts = tokens.new_zeros(len(tokens), len(self.codes), dtype=torch.float32)
        counts.scatter_add_(1, tokens, torch.ones_like(tokens, dtype=torch.float32))
        # A non-finite latent would still have a nearest code, and so go unnoticed.
        histograms = counts.masked_fill(~latent.isfinite().all(), torch.nan)
        return {"tokens": tokens, "vector": histograms, "patches": quantised.permute(0, 2, 3, 1)}

    def codebook(self) -> Array:
        return self.codes.detach().float().cpu().numpy()

    def decode(self, maps: list[Array]) -> Array:
        tokens = [torch.tensor(scale, dtype=torch.long, device=self.device)[None] for scale in maps]
        pixels = infer(self.model, lambda: self.reconstruct(tokens))
        scaled = ((pixels[0].float() - self.lowest) / (1 - self.lowest)).clamp(0, 1)
        if not scaled.isfinite().all():
            return scaled.cpu().numpy()  # not cast to bytes, so that the engine sees it and raises
        return (255 * scaled).round().byte().permute(1, 2, 0).cpu().numpy()


class VarBackend(TokenizerBackend):
    def quantize(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
        latent = self.model.encode(pixels)
        maps = self.model.quantize(latent)
        return latent, maps, self.model.quantize.latent(maps)

    def reconstruct(self, maps: list[torch.Tensor]) -> torch.Tensor:
        return self.model.decode(maps)


def _load_var(files: ModelFiles) -> VarVae:
    """VAR's VQ-VAE, built at the width that the checkpoint has."""
    spec = files.spec.text
    with torch.device("meta"):
        expected = VarVae(32).state_dict()
    state = weights.unwrap(read_state(files.weights), expected, spec).inside
    if _VAR_FIRST_WEIGHT not in state or len(state[_VAR_FIRST_WEIGHT]) % 32:
        raise ProbeError(
            f"{spec} is not VAR's VQ-VAE: it has no {_VAR_FIRST_WEIGHT} with a multiple of 32 channels, and its "
            f"keys start {listed(state, 3)}. For a diffusers VQModel, use vq:FOLDER."
        )
    model = VarVae(len(state[_VAR_FIRST_WEIGHT]))
    if not files.spec.random:
        state[_VAR_USAGE_COUNTER] = model.state_dict()[_VAR_USAGE_COUNTER]  # unused, and its shape varies
        if extra := [key for key in state if key not in expected]:
            raise ProbeError(f"{spec} has weights that VAR's VQ-VAE lacks: {listed(extra, 3)}. Check the file.")
        weights.load_exactly(model, state, spec)
    return model


def build_var(files: ModelFiles, options: Options) -> VarBackend:
    model = to_device(_load_var(files) if files.weights else VarVae(), options)
    return VarBackend(model, model.quantize.embedding.weight, -1, options)


class VqBackend(TokenizerBackend):
    def quantize(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
        latent = self.model.encode(pixels).latents  # not yet quantised
        quantised, _, (*_, indices) = self.model.quantize(latent)
        return latent, [indices.reshape(len(latent), *latent.shape[2:])], quantised

    def reconstruct(self, maps: list[torch.Tensor]) -> torch.Tensor:
        quantised = self.model.quantize.embedding(maps[0]).permute(0, 3, 1, 2).contiguous()
        spatial = quantised if self.model.config.norm_type == "spatial" else None
        return self.model.decoder(self.model.post_quant_conv(quantised), spatial)


def build_vq(files: ModelFiles, options: Options) -> VqBackend:
    from diffusers import VQModel
    from diffusers.utils import logging

    spec, config = files.spec.text, read_json(files.configs[0])
    require_readable(files.weights)
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        if files.spec.random:
            model = VQModel.from_config(config)
        else:
            model, info = VQModel.from_pretrained(files.folder, output_loading_info=True, low_cpu_mem_usage=False)
            weights.require_no_unexpected(spec, info["unexpected_keys"], [model])
            weights.require_complete(spec, info["missing_keys"])
    finally:
        logging.set_verbosity(level)
    model = to_device(model, options)
    return VqBackend(model, model.quantize.embedding.weight, files.settings["lowest"], options)
