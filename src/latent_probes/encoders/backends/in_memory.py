"""A torch model that the caller already holds. It runs where it is, and is not changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from latent_probes.encoders.backends.runtime import Tensors, TorchBackend
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.errors import ProbeError


class ModuleBackend(TorchBackend):
    """Any module from a batch of pixels to (n, d), with the transform that makes its input."""

    def __init__(self, name: str, model: Any, transform: Callable[..., Any], options: Options) -> None:
        super().__init__(model, Description("custom", "given"), options)
        self.name, self.transform = name, transform

    def preprocess(self, image: Image.Image) -> Tensors:
        return {"pixel_values": self.transform(image)[None]}

    def run(self, inputs: Tensors, patches: bool) -> Tensors:
        vectors = self.model(inputs["pixel_values"])
        if not isinstance(vectors, torch.Tensor) or vectors.squeeze().ndim > 2:
            raise ProbeError(f"{self.name} must return one vector for each image. Wrap it in a function that does.")
        return {"vector": vectors.flatten(1)}


def wrap(name: str, model: Any, processor: Any, options: Options) -> TorchBackend | None:
    """None for a module that takes Pillow images itself."""
    while isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel) or hasattr(
        model, "_orig_mod"
    ):
        model = model._orig_mod if hasattr(model, "_orig_mod") else model.module
    if hasattr(getattr(model, "config", None), "model_type"):
        from latent_probes.encoders.backends.hugging_face import image_processor
        from latent_probes.encoders.backends.towers import TowerBackend

        if getattr(model.config, "mask_ratio", 0) and model.config.model_type == "vit_mae":
            raise ProbeError(f"{name} hides patches at random. Set its config.mask_ratio to 0 first.")
        try:
            processor = processor or image_processor(model.name_or_path)
        except (OSError, ValueError) as error:
            raise ProbeError(
                f"The preprocessing of {name} is unknown. Pass its image processor as processor=."
            ) from error
        return TowerBackend(name, model, getattr(processor, "image_processor", processor), options)
    if hasattr(model, "pretrained_cfg"):
        from latent_probes.encoders.backends.timm_models import TimmBackend

        return TimmBackend(name, model, processor, options)
    if hasattr(getattr(model, "visual", None), "preprocess_cfg"):
        from latent_probes.encoders.backends.open_clip_models import OpenClipBackend

        return OpenClipBackend(name, model.visual, processor, options)
    return ModuleBackend(name, model, processor, options) if processor else None
