"""Reading vectors and patches out of a transformers image tower."""

from __future__ import annotations

import inspect
import json
import math
from contextlib import ExitStack
from typing import Any

import torch
from PIL import Image

from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, choose_readout
from latent_probes.encoders.backends.speed import blocks, class_token_only
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.errors import ProbeError

#: Their last stage is a square grid that has been flattened in image order, with no other tokens.
_PYRAMIDS = ("swin", "swinv2", "donut-swin", "focalnet", "levit")


def _takes_images(module: Any) -> bool:
    return hasattr(module, "config") and "pixel_values" in inspect.signature(module.forward).parameters


def image_tower(model: Any, spec: str) -> tuple[Any, Any]:
    """The model that holds the projection, if there is one, and the tower inside it."""
    if hasattr(model, "get_base_model"):  # a PEFT wrapper, whose adapters live inside the base
        model = model.get_base_model()
    if not any(_takes_images(module) for module in model.modules()):
        raise ProbeError(f"{spec} is a text-only model ({model.config.model_type}). Give a vision model.")
    for holder in (model, getattr(model, "base_model", model)):
        for name in ("vision_model", "vision_tower", "vision_encoder", "encoder"):
            if _takes_images(tower := getattr(holder, name, None)):
                return model, tower
    return model, getattr(model, "base_model", model)


def _has_class_token(tower: Any) -> bool:
    return any(name.endswith(("cls_token", "class_embedding")) for name, _ in tower.named_parameters())


def usual_readouts(model: Any, tower: Any) -> list[str]:
    """The readouts that a model may have, its usual one first."""
    projects = hasattr(model, "visual_projection") or (
        hasattr(model, "get_text_features") and not model.config.model_type.startswith("siglip")
    )
    if not _has_class_token(tower):
        own = ["pooled", "mean"]
    elif getattr(tower.config, "use_mean_pooling", False) or hasattr(tower, "post_layernorm"):
        own = ["pooled", "cls", "mean"]
    else:
        own = ["cls", "pooled", "mean"]
    return ["projected", *own] if projects else own


class TowerBackend(TorchBackend):
    """`shortcuts` allows hooks on the last block, so it is for models that we loaded ourselves."""

    def __init__(self, spec: str, model: Any, processor: Any, options: Options, shortcuts: bool = False) -> None:
        model, self.tower = image_tower(model, spec)
        self.spec, self.processor, self.asked = spec, processor, options.readout
        self.readouts = usual_readouts(model, self.tower)
        self.has_class_token = _has_class_token(self.tower)
        self.accepted = set(inspect.signature(self.tower.forward).parameters)
        readout = choose_readout(spec, options.readout, self.readouts)
        settings = {k: v for k, v in json.loads(processor.to_json_string()).items() if "processor" not in k}
        preprocessing = f"{type(processor).__name__} {json.dumps(settings, sort_keys=True)}"
        super().__init__(model, Description(readout, preprocessing), options)
        reads_first_token = shortcuts and self.has_class_token and readout != "mean"
        self.last_blocks = blocks(self.tower)[-1:] if reads_first_token else []

    def preprocess(self, image: Image.Image) -> Tensors:
        inputs = self.processor(images=[image], return_tensors="pt")
        return {name: value for name, value in inputs.items() if name in self.accepted}

    def run(self, inputs: Tensors, patches: bool) -> Tensors:
        height, width = inputs["pixel_values"].shape[-2:]
        if self.tower.config.model_type == "vit_mae":  # it shuffles its patches even when it hides none
            count = height * width // self.tower.config.patch_size**2
            inputs["noise"] = torch.arange(count, device=self.device).expand(len(inputs["pixel_values"]), -1)
        with ExitStack() as stack:
            for block in [] if patches else self.last_blocks:
                stack.enter_context(class_token_only(block))
            output, projected = self._call(inputs)
        hidden = output.get("encoder_last_hidden_state", output.get("last_hidden_state"))
        if hidden is None:
            raise ProbeError(f"{self.spec} gives no hidden state. Wrap it in a py: factory that returns its vectors.")
        grid = self._grid(hidden, height, width)
        vectors = {
            "projected": projected,
            "cls": hidden[:, 0] if self.has_class_token else None,
            "pooled": output.get("pooler_output"),
            "mean": (hidden if grid is None else grid).flatten(1, -2).mean(dim=1),
        }
        present = {name: v.flatten(1) for name in self.readouts if (v := vectors[name]) is not None}
        self.description.readout = choose_readout(self.spec, self.asked, list(present))
        outputs = {"vector": present[self.description.readout]}
        if projected is not None:
            outputs |= {f"readout:{name}": vector for name, vector in present.items() if name != "mean"}
        return outputs | ({"patches": grid} if patches and grid is not None else {})

    def _call(self, inputs: Tensors) -> tuple[Any, torch.Tensor | None]:
        if "projected" not in self.readouts:
            return self.tower(**inputs, return_dict=True), None
        if hasattr(self.model, "get_image_features"):  # it returns the tower's output with the pooler replaced
            seen: list[Any] = []
            with self.tower.register_forward_hook(lambda _, __, output: seen.append(dict(output))):
                features = self.model.get_image_features(**inputs, return_dict=True)
            return seen[0], features.pooler_output
        output = self.tower(**inputs, return_dict=True)
        return output, self.model.visual_projection(output.pooler_output)

    def _grid(self, hidden: torch.Tensor, height: int, width: int) -> torch.Tensor | None:
        """(n, rows, columns, d), or None where the layout cannot be known."""
        config = self.tower.config
        if hidden.ndim == 4:
            return hidden if config.model_type == "dinat" else hidden.permute(0, 2, 3, 1)
        if config.model_type in _PYRAMIDS:
            side = math.isqrt(hidden.shape[1])
            return hidden.unflatten(1, (side, side)) if height == width and side**2 == hidden.shape[1] else None
        patch = getattr(config, "patch_size", None)
        if not isinstance(patch, int):
            return None
        rows, columns = height // patch, width // patch
        leading = self.has_class_token + getattr(config, "num_register_tokens", 0) + (config.model_type == "deit")
        fits = hidden.shape[1] == leading + rows * columns
        return hidden[:, leading:].unflatten(1, (rows, columns)) if fits else None
