"""open_clip's image towers."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from typing import Any

import open_clip
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, choose_readout, place
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.encoders.sources import Source


class OpenClipBackend(TorchBackend):
    def __init__(self, spec: str, visual: Any, transform: Callable[..., Any] | None, options: Options) -> None:
        settings = visual.preprocess_cfg
        self.transform = transform or image_transform_v2(PreprocessCfg(**settings), is_train=False)
        preprocessing = "given" if transform else f"torchvision {json.dumps(settings, sort_keys=True)}"
        readout = choose_readout(spec, options.readout, ["projected", "mean"])
        super().__init__(visual, Description(readout, preprocessing), options)

    def preprocess(self, image: Image.Image) -> Tensors:
        return {"pixel_values": self.transform(image)[None]}

    def run(self, inputs: Tensors, patches: bool) -> Tensors:
        mean = self.description.readout == "mean"
        if not patches and not mean:
            return {"vector": self.model(inputs["pixel_values"])}
        output = self.model.forward_intermediates(inputs["pixel_values"], indices=1, output_fmt="NCHW")
        grid = output["image_intermediates"][-1].permute(0, 2, 3, 1)
        vector = grid.mean(dim=(1, 2)) if mean else output["image_features"]
        return {"vector": vector} | ({"patches": grid} if patches else {})


def build(source: Source, options: Options) -> OpenClipBackend:
    spec, settings = source.spec, dict(source.facts)
    architecture, quick_gelu = settings.pop("architecture"), settings.pop("quick_gelu", False)
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it warns that no weights were loaded; they are loaded below
    try:
        visual = open_clip.create_model(
            architecture, force_quick_gelu=quick_gelu, force_preprocess_cfg=settings, pretrained_text=False
        ).visual
    finally:
        logging.disable(level)
    unused: list[str] = []
    if not spec.random:
        state = weights.read_state(source.state or source.weights)
        state, _ = weights.unwrap(state, visual.state_dict(), spec.text, spec.part)  # the rest is the text tower
        unused = weights.load_exactly(visual, state, spec.text)
    backend = OpenClipBackend(spec.text, place(visual, options), None, options)
    backend.description.notes += weights.unused_note(unused)
    return backend
