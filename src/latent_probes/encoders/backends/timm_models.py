"""timm models, read before their classifier."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import timm
import torch
from PIL import Image

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, choose_readout, place
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.encoders.sources import Source


class TimmBackend(TorchBackend):
    def __init__(self, spec: str, model: Any, transform: Callable[..., Any] | None, options: Options) -> None:
        settings = timm.data.resolve_model_data_config(model)
        self.transform = transform or timm.data.create_transform(**settings)
        has_class_token = getattr(model, "cls_token", None) is not None
        readout = choose_readout(spec, options.readout, ["pooled", "mean", *["cls"] * has_class_token])
        preprocessing = "given" if transform else f"torchvision {json.dumps(settings, sort_keys=True)}"
        super().__init__(model, Description(readout, preprocessing), options)

    def preprocess(self, image: Image.Image) -> Tensors:
        return {"pixel_values": self.transform(image)[None]}

    def run(self, inputs: Tensors, patches: bool) -> Tensors:
        features = self.model.forward_features(inputs["pixel_values"])
        grid = self._grid(features)
        if self.description.readout == "pooled":
            vector = self.model.forward_head(features, pre_logits=True)
        elif self.description.readout == "cls":
            vector = features[:, 0]
        else:
            vector = (features if grid is None else grid).flatten(1, -2).mean(dim=1)
        return {"vector": vector} | ({"patches": grid} if patches and grid is not None else {})

    def _grid(self, features: torch.Tensor) -> torch.Tensor | None:
        if features.ndim == 4:
            channels_last = "NHWC" in str(getattr(self.model, "output_fmt", ""))
            return features if channels_last else features.permute(0, 2, 3, 1)
        size = getattr(getattr(self.model, "patch_embed", None), "grid_size", None)
        leading = getattr(self.model, "num_prefix_tokens", None)
        if size is None or leading is None or features.shape[1] != leading + size[0] * size[1]:
            return None
        return features[:, leading:].unflatten(1, size)


def build(source: Source, options: Options) -> TimmBackend:
    spec = source.spec
    model = timm.create_model(source.facts.get("name") or f"local-dir:{source.folder}", pretrained=False, num_classes=0)
    unused: list[str] = []
    if not spec.random:
        state = weights.read_state(source.state or source.weights)
        state, outside = weights.unwrap(state, model.state_dict(), spec.text, spec.part)
        unused = outside + weights.load_exactly(model, state, spec.text)
    backend = TimmBackend(spec.text, place(model, options), None, options)
    backend.description.notes += weights.unused_note(unused)
    return backend
