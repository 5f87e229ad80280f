"""What the trained tokenizers share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection

import numpy as np
import torch
from PIL import Image

from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.numerics.distances import Array

SIDE = 256


class QuantizerBackend(TorchBackend):
    """Takes images at 256×256, scaled from `lowest` to 1."""

    def __init__(self, model: torch.nn.Module, codes: torch.Tensor, lowest: int, options: Options) -> None:
        super().__init__(model, Description("tokens", f"bicubic to {SIDE}×{SIDE}, {lowest} to 1"), options)
        self.codes, self.lowest = codes, lowest
        if self.device.type == "cpu" and not options.batch_size:
            self.batch_size = 2  # full-resolution convolutions are large, and gain nothing from more

    @abstractmethod
    def quantize(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
        """The latent, the token maps from coarse to fine, and the quantised latent."""

    @abstractmethod
    def reconstruct(self, maps: list[torch.Tensor]) -> torch.Tensor: ...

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
        tokens = [torch.tensor(m, dtype=torch.long, device=self.device)[None] for m in maps]
        pixels = infer(self.model, lambda: self.reconstruct(tokens))
        scaled = ((pixels[0].float() - self.lowest) / (1 - self.lowest)).clamp(0, 1)
        if not scaled.isfinite().all():
            return scaled.cpu().numpy()  # the engine refuses it
        return (255 * scaled).round().byte().permute(1, 2, 0).cpu().numpy()
