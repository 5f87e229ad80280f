"""Reading vectors, patches and blocks out of a transformers image tower."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from PIL import Image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from latent_probes.encoders.architectures import POOLED_AS, UNKNOWN, classifies_the_mean, layout_of
from latent_probes.encoders.backends.processors import preprocessing_of
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, block_outputs, choose_readout, patch_mean
from latent_probes.encoders.backends.speed import class_token_only, plain_blocks
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.errors import ProbeError


def _takes_images(module: Any) -> bool:
    return hasattr(module, "config") and "pixel_values" in inspect.signature(module.forward).parameters


def _as_dict(function: Callable[..., Any]) -> dict[str, bool]:
    """The argument that asks for named outputs, where the function takes it."""
    parameters = inspect.signature(function).parameters.values()
    return {"return_dict": True} if any(p.name == "return_dict" or p.kind is p.VAR_KEYWORD for p in parameters) else {}


def _pair(size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, list | tuple) else (size, size)


def _mean(inputs: Tensors, hidden: torch.Tensor, grid: torch.Tensor | None) -> torch.Tensor:
    """Of the patches. NaFlex pads every image to one number of them, and the padding is left out."""
    mask = inputs.get("pixel_attention_mask", inputs.get("attention_mask"))
    if mask is None or mask.shape != hidden.shape[:-1]:
        return patch_mean(hidden, grid)
    return (hidden * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def _unknown_layout(spec: str, config: Any, what: str) -> ProbeError:
    return ProbeError(
        f"{spec} is a {type(config).model_type} model, which {what} a py: factory that returns its vectors."
    )


def image_tower(model: Any, spec: str) -> tuple[Any, Any]:
    """The model that holds the projection, if there is one, and the tower inside it."""
    if hasattr(model, "get_base_model"):  # a PEFT wrapper, whose adapters live inside the base
        model = model.get_base_model()
    base = getattr(model, "base_model", model)
    for holder in (model, base):
        for name in ("vision_model", "vision_tower", "vision_encoder", "encoder"):
            if _takes_images(tower := getattr(holder, name, None)):
                return model, tower
    for tower in (base, model):
        if _takes_images(tower) and not hasattr(getattr(tower, "model", tower), "language_model"):
            return model, tower
    if type(model.config).model_type not in IMAGE_PROCESSOR_MAPPING_NAMES and hasattr(model.config, "vocab_size"):
        raise ProbeError(f"{spec} is a text-only model ({model.config.model_type}). Give a vision model.")
    raise _unknown_layout(spec, model.config, "has no image tower that takes pixel_values alone. Wrap it in")


def usual_readouts(model: Any, tower: Any) -> list[str]:
    """The readouts that a model may have, its usual one first."""
    projects = hasattr(model, "visual_projection") or (
        hasattr(model, "get_text_features") and not model.config.model_type.startswith("siglip")
    )
    own = list(layout_of(tower.config).readouts)
    if getattr(tower.config, "use_mean_pooling", False):
        own.sort(key=lambda readout: readout != "pooled")
    if classifies_the_mean(type(model)):
        own.sort(key=lambda readout: readout != "mean")
    return ["projected", *own] if projects else own


class TowerBackend(TorchBackend):
    """`shortcuts` allows hooks on the last block, so it is for models that we loaded ourselves."""

    def __init__(self, spec: str, model: Any, processor: Any, options: Options, shortcuts: bool = False) -> None:
        model, self.tower = image_tower(model, spec)
        self.spec, self.processor, self.asked = spec, processor, options.readout
        self.layout, self.readouts = layout_of(self.tower.config), usual_readouts(model, self.tower)
        self.accepted = set(inspect.signature(self.tower.forward).parameters)
        readout = choose_readout(spec, options.readout, self.readouts)
        super().__init__(model, Description(readout, preprocessing_of(processor)), options)
        self.pooled_as = POOLED_AS.get(self.tower.config.model_type)
        pools_patches = readout == "mean" or getattr(self.tower.config, "use_mean_pooling", False)
        self.reads_class_token = "cls" in self.layout.readouts and not pools_patches
        self.last_blocks = plain_blocks(self.tower)[-1:] if shortcuts and self.reads_class_token else []

    def preprocess(self, image: Image.Image) -> Tensors:
        inputs = self.processor(images=[image], return_tensors="pt")
        if "pixel_attention_mask" in inputs.keys() - self.accepted:  # SigLIP 2's name for it in transformers 4
            inputs["attention_mask"] = inputs["pixel_attention_mask"]
        return {name: value for name, value in inputs.items() if name in self.accepted}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        size = tuple(inputs["pixel_values"].shape[-2:])
        blocks = () if self.layout.first_block is None else blocks
        with ExitStack() as stack:
            for block in [] if patches else self.last_blocks:
                stack.enter_context(class_token_only(block))
            output, projected = self._call(inputs, self._settings(size, len(inputs["pixel_values"]), bool(blocks)))
        hidden = output.get("encoder_last_hidden_state", output.get("last_hidden_state"))
        if hidden is None or (projected is not None and projected.ndim != 2):
            raise _unknown_layout(self.spec, self.model.config, "gives no vector in a known form. Wrap it in")
        grid = self.grid_of(hidden, size)
        present = self._vectors(output, projected, hidden, _mean(inputs, hidden, grid))
        self.description.readout = choose_readout(self.spec, self.asked, list(present))
        outputs = {"vector": present[self.description.readout]}
        if projected is not None:
            outputs |= {f"readout:{name}": vector for name, vector in present.items() if name != "mean"}
        if blocks:
            outputs |= self._blocks(
                (output.get("hidden_states") or ())[self.layout.first_block :], size, patches, blocks
            )
        return outputs | ({"patches": grid} if patches and grid is not None else {})

    def every_readout(self, inputs: Tensors) -> Tensors:
        size = tuple(inputs["pixel_values"].shape[-2:])
        output, projected = self._call(inputs, self._settings(size, len(inputs["pixel_values"]), False))
        hidden = output["encoder_last_hidden_state" if "encoder_last_hidden_state" in output else "last_hidden_state"]
        grid = self.grid_of(hidden, size)
        found = self._vectors(output, projected, hidden, _mean(inputs, hidden, grid))
        if hidden.ndim == 3:
            found |= {"first": hidden[:, 0], "tokens": hidden.mean(dim=1)}
        return found if grid is None else found | {"max": grid.amax(dim=(1, 2))}

    def _settings(self, size: tuple[int, ...], count: int, hidden_states: bool) -> dict[str, Any]:
        config = self.tower.config
        settings: dict[str, Any] = _as_dict(self.tower.forward)
        if hidden_states:
            settings["output_hidden_states"] = True
        if config.model_type == "vit_mae":  # it shuffles its patches even when it hides none
            settings["noise"] = torch.arange(math.prod(size) // config.patch_size**2, device=self.device).expand(
                count, -1
            )
        if "interpolate_pos_encoding" in self.accepted and _pair(getattr(config, "image_size", size)) != size:
            settings["interpolate_pos_encoding"] = True
            note = (
                "Its processor gives another size than it was built for, so its position embeddings are interpolated."
            )
            if self.layout.grid == "patch" and note not in self.description.notes:
                self.description.notes.append(note)
        return settings

    def _call(self, inputs: Tensors, settings: dict[str, Any]) -> tuple[dict[str, Any], torch.Tensor | None]:
        """The tower's output, and the projected vector. Hooks reach the tower inside `get_image_features`."""
        output: dict[str, Any] = {}
        states: list[torch.Tensor] = []
        with ExitStack() as hooks:
            add = hooks.enter_context
            add(self.tower.register_forward_pre_hook(lambda _, a, k: (a, k | settings), with_kwargs=True))
            add(self.tower.register_forward_hook(lambda _, __, out: output.update(out if hasattr(out, "keys") else {})))
            if "output_hidden_states" in settings and self.tower.config.model_type == "siglip_vision_model":
                for layer in self.tower.encoder.layers:  # in transformers 4 it does not report them itself
                    add(layer.register_forward_hook(lambda _, __, state: states.append(state)))
            if "projected" not in self.readouts:
                self.tower(**inputs)
                projected = None
            elif hasattr(self.model, "get_image_features"):
                features = self.model.get_image_features(**inputs, **_as_dict(self.model.get_image_features))
                projected = features if isinstance(features, torch.Tensor) else features.pooler_output
            else:
                projected = self.model.visual_projection(self.tower(**inputs).pooler_output)
        return ({"hidden_states": [None, *states]} if states else {}) | output, projected

    def _vectors(
        self, output: dict[str, Any], projected: torch.Tensor | None, hidden: torch.Tensor, mean: torch.Tensor
    ) -> Tensors:
        """By readout, the usual one first."""
        first_token = hidden[:, 0] if hidden.ndim == 3 else output.get("cls_token_value")
        pooled = output.get("pooler_output")
        vectors = {"projected": projected, "cls": first_token, "pooled": pooled, "mean": mean}
        names = self.readouts
        if self.layout is UNKNOWN and self.asked is None and projected is None:
            if pooled is None:
                remedy = (
                    "has no pooled output and whose layout is not known. Choose --probe-readout cls (its first "
                    "token) or mean (of all its tokens), or wrap it in"
                )
                raise _unknown_layout(self.spec, self.tower.config, remedy)
            names = ["cls" if first_token is not None and torch.equal(pooled, first_token) else "pooled"]
        return {name: vector.flatten(1) for name in names if (vector := vectors[name]) is not None}

    def _blocks(
        self, states: Sequence[torch.Tensor], size: tuple[int, ...], patches: bool, blocks: Collection[int]
    ) -> Tensors:
        outputs: Tensors = {}
        for number, state in enumerate(states, start=1):
            if number in blocks:
                class_token = self.reads_class_token and state.ndim == 3
                outputs |= block_outputs(number, state, self.grid_of(state, size), class_token, patches)
        return outputs

    def grid_of(self, hidden: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor | None:
        config, layout = self.tower.config, self.layout
        if hidden.ndim == 4:
            channels_last = hidden.shape[1] == hidden.shape[2] if layout is UNKNOWN else layout.channels_last
            return hidden if channels_last else hidden.permute(0, 2, 3, 1)
        leading = layout.leading + getattr(config, "num_register_tokens", 0) + getattr(config, "n_cls_tokens", 0)
        if layout.grid == "patch":
            rows, columns = (side // patch for side, patch in zip(size, _pair(config.patch_size), strict=True))
        elif layout.grid == "square" and size[0] == size[1]:
            rows = columns = math.isqrt(hidden.shape[1] - leading)
        else:
            return None
        fits = hidden.shape[1] == leading + rows * columns
        return hidden[:, leading:].unflatten(1, (rows, columns)) if fits else None
