"""Running transformers models: an image tower, a vision-language model's projector, and a text tower."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from PIL import Image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from latent_probes.encoders.architectures import LLM_INPUT_MODELS, POOLED_AS, UNKNOWN, classifies_the_mean, layout_of
from latent_probes.encoders.backends.pretrained import preprocessing_of
from latent_probes.encoders.backends.runtime import (
    Tensors,
    TorchBackend,
    TorchTextTower,
    block_outputs,
    choose_readout,
    norm_output,
    patch_mean,
    patch_output,
    recorded_tokens,
)
from latent_probes.encoders.backends.speed import class_token_only, plain_blocks
from latent_probes.encoders.base import Description
from latent_probes.encoders.devices import Options
from latent_probes.encoders.spec import LLM_INPUT
from latent_probes.errors import ProbeError

_LLM_IMAGE_INPUTS = ("pixel_values", "image_sizes", "image_grid_thw")


def _takes_images(module: Any) -> bool:
    return hasattr(module, "config") and "pixel_values" in inspect.signature(module.forward).parameters


def _return_dict(function: Callable[..., Any]) -> dict[str, bool]:
    """`return_dict=True` as keyword arguments, if the function accepts it."""
    parameters = inspect.signature(function).parameters.values()
    return {"return_dict": True} if any(p.name == "return_dict" or p.kind is p.VAR_KEYWORD for p in parameters) else {}


def _pair(size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, list | tuple) else (size, size)


def _masked_mean(inputs: Tensors, hidden: torch.Tensor, grid: torch.Tensor | None) -> torch.Tensor:
    """The mean of the patches, without the padding that NaFlex adds to give every image as many."""
    mask = inputs.get("pixel_attention_mask", inputs.get("attention_mask"))
    if mask is None or mask.shape != hidden.shape[:-1]:
        return patch_mean(hidden, grid)
    return (hidden * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def _last_block(tower: Any) -> torch.nn.Module | None:
    """The last block of a transformer whose blocks stand in one list. None for any other model."""
    depth = getattr(tower.config, "num_hidden_layers", None)
    lists = (module for module in tower.modules() if isinstance(module, torch.nn.ModuleList))
    return next((blocks[-1] for blocks in lists if depth and len(blocks) == depth), None)


def _unsupported(spec: str, config: Any, what: str) -> ProbeError:
    return ProbeError(
        f"{spec} is a {type(config).model_type} model, which {what} a py: factory that returns its vectors."
    )


def image_tower(model: Any, spec: str) -> tuple[Any, Any]:
    """The model, which holds any projection, and the image tower inside it. They may be the same module."""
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
    raise _unsupported(spec, model.config, "has no image tower that takes pixel_values alone. Wrap it in")


def possible_readouts(model: Any, tower: Any) -> list[str]:
    """The readouts that a model may have, with the default first."""
    projects = hasattr(model, "visual_projection") or (
        hasattr(model, "get_text_features") and not model.config.model_type.startswith("siglip")
    )
    readouts = list(layout_of(tower.config).readouts)
    if getattr(tower.config, "use_mean_pooling", False):
        readouts.sort(key=lambda readout: readout != "pooled")
    if classifies_the_mean(type(model)):
        readouts.sort(key=lambda readout: readout != "mean")
    return ["projected", *readouts] if projects else readouts


class TowerBackend(TorchBackend):
    """Reads vectors, patches and blocks from the image tower of a transformers model.

    With `shortcuts`, the last block computes only the class token when no patches are needed. That uses hooks, so it is
    not for a model that the caller holds.
    """

    def __init__(self, spec: str, model: Any, processor: Any, options: Options, shortcuts: bool = False) -> None:
        model, self.tower = image_tower(model, spec)
        self.spec, self.processor, self.requested_readout = spec, processor, options.readout
        self.layout, self.readouts = layout_of(self.tower.config), possible_readouts(model, self.tower)
        self.parameters = set(inspect.signature(self.tower.forward).parameters)
        readout = choose_readout(spec, options.readout, self.readouts)
        super().__init__(model, Description(readout, preprocessing_of(processor)), options)
        self.pooled_as = POOLED_AS.get(self.tower.config.model_type)
        pools_patches = readout == "mean" or getattr(self.tower.config, "use_mean_pooling", False)
        self.reads_class_token = "cls" in self.layout.readouts and not pools_patches
        self.last_blocks = plain_blocks(self.tower)[-1:] if shortcuts and self.reads_class_token else []

    def preprocess(self, image: Image.Image) -> Tensors:
        inputs = self.processor(images=[image], return_tensors="pt")
        if "pixel_attention_mask" in inputs.keys() - self.parameters:  # SigLIP 2's name for it in transformers 4
            inputs["attention_mask"] = inputs["pixel_attention_mask"]
        return {name: value for name, value in inputs.items() if name in self.parameters}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        size = tuple(inputs["pixel_values"].shape[-2:])
        blocks = () if self.layout.first_block is None else blocks
        with ExitStack() as stack:
            last_states = stack.enter_context(recorded_tokens(_last_block(self.tower) if patches else None))
            if not patches:
                for block in self.last_blocks:
                    stack.enter_context(class_token_only(block))
            output, hidden, projected = self._call(inputs, hidden_states=bool(blocks))
        grid = self.grid_of(hidden, size)
        readouts = self._readouts(output, projected, hidden, _masked_mean(inputs, hidden, grid))
        self.description.readout = choose_readout(self.spec, self.requested_readout, list(readouts))
        outputs = {"vector": readouts[self.description.readout]}
        if projected is not None:
            outputs |= {f"readout:{name}": vector for name, vector in readouts.items() if name != "mean"}
        if blocks:
            states = (output.get("hidden_states") or ())[self.layout.first_block :]
            outputs |= self._block_outputs(states, size, patches, blocks)
        if last_states and last_states[-1].shape == hidden.shape:
            outputs |= norm_output(self.grid_of(last_states[-1], size))
        return outputs | patch_output(grid, patches)

    def every_readout(self, inputs: Tensors) -> Tensors:
        output, hidden, projected = self._call(inputs, hidden_states=False)
        grid = self.grid_of(hidden, tuple(inputs["pixel_values"].shape[-2:]))
        readouts = self._readouts(output, projected, hidden, _masked_mean(inputs, hidden, grid))
        if hidden.ndim == 3:
            readouts |= {"first": hidden[:, 0], "tokens": hidden.mean(dim=1)}
        return readouts if grid is None else readouts | {"max": grid.amax(dim=(1, 2))}

    def _forward_arguments(self, pixels: torch.Tensor, hidden_states: bool) -> dict[str, Any]:
        config, size = self.tower.config, tuple(pixels.shape[-2:])
        settings: dict[str, Any] = _return_dict(self.tower.forward)
        if hidden_states:
            settings["output_hidden_states"] = True
        if config.model_type == "vit_mae":  # it shuffles its patches even when it hides none
            patch_count = math.prod(size) // config.patch_size**2
            settings["noise"] = torch.arange(patch_count, device=self.device).expand(len(pixels), -1)
        if "interpolate_pos_encoding" in self.parameters and _pair(getattr(config, "image_size", size)) != size:
            settings["interpolate_pos_encoding"] = True
            if self.layout.grid == "patch":
                self.note("Its position embeddings are interpolated to the size that its processor gives.")
        return settings

    def _call(self, inputs: Tensors, hidden_states: bool) -> tuple[dict[str, Any], torch.Tensor, torch.Tensor | None]:
        """The tower's output, its last hidden state, and the projected vector if the model has one.

        `get_image_features` neither passes arguments to the tower nor returns its output, so hooks do both.
        """
        settings = self._forward_arguments(inputs["pixel_values"], hidden_states)
        output: dict[str, Any] = {}
        states: list[torch.Tensor] = []

        def add_settings(_: object, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return args, kwargs | settings

        def record_output(_: object, __: object, tower_output: Any) -> None:
            if hasattr(tower_output, "keys"):
                output.update(tower_output)

        def record_state(_: object, __: object, state: torch.Tensor) -> None:
            states.append(state)

        with ExitStack() as hooks:
            hooks.enter_context(self.tower.register_forward_pre_hook(add_settings, with_kwargs=True))
            hooks.enter_context(self.tower.register_forward_hook(record_output))
            if hidden_states and self.tower.config.model_type == "siglip_vision_model":
                for layer in self.tower.encoder.layers:  # in transformers 4, SigLIP returns no hidden states
                    hooks.enter_context(layer.register_forward_hook(record_state))
            if "projected" not in self.readouts:
                self.tower(**inputs)
                projected = None
            elif hasattr(self.model, "get_image_features"):
                features = self.model.get_image_features(**inputs, **_return_dict(self.model.get_image_features))
                projected = features if isinstance(features, torch.Tensor) else features.pooler_output
            else:
                projected = self.model.visual_projection(self.tower(**inputs).pooler_output)
        if states:
            output.setdefault("hidden_states", [None, *states])
        hidden = output.get("encoder_last_hidden_state", output.get("last_hidden_state"))
        if hidden is None or (projected is not None and projected.ndim != 2):
            raise _unsupported(self.spec, self.model.config, "gives no vector in a known form. Wrap it in")
        return output, hidden, projected

    def _readouts(
        self, output: dict[str, Any], projected: torch.Tensor | None, hidden: torch.Tensor, mean: torch.Tensor
    ) -> Tensors:
        """The vectors that this output provides, by readout, with the default first."""
        first_token = hidden[:, 0] if hidden.ndim == 3 else output.get("cls_token_value")
        pooled = output.get("pooler_output")
        vectors = {"projected": projected, "cls": first_token, "pooled": pooled, "mean": mean}
        names = self.readouts
        if self.layout is UNKNOWN and self.requested_readout is None and projected is None:
            if pooled is None:
                remedy = (
                    "has no pooled output and whose layout is not known. Choose --probe-readout cls (its first "
                    "token) or mean (of all its tokens), or wrap it in"
                )
                raise _unsupported(self.spec, self.tower.config, remedy)
            names = ["cls" if first_token is not None and torch.equal(pooled, first_token) else "pooled"]
        return {name: vector.flatten(1) for name in names if (vector := vectors[name]) is not None}

    def _block_outputs(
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


def reads_llm_input(spec: str, config: Any, options: Options) -> bool:
    """Whether a vision-language model is read after its projector. Any other readout is its image tower's."""
    if options.readout != LLM_INPUT:
        return False
    if (kind := type(config).model_type) not in LLM_INPUT_MODELS:
        raise ProbeError(
            f"{spec} is a {kind} model, and how it feeds its language model is not known. Wrap that in "
            "a py: factory, or try --probe-readout mean for its image tower alone, without the projector."
        )
    return True


class LlmInputBackend(TorchBackend):
    """Reads the image tokens that a vision-language model gives its language model, after the projector."""

    def __init__(self, model: Any, processor: Any, options: Options) -> None:
        super().__init__(model, Description(LLM_INPUT, preprocessing_of(processor)), options)
        self.processor = processor

    def preprocess(self, image: Image.Image) -> Tensors:
        inputs = self.processor(images=[image], return_tensors="pt")
        return {name: torch.as_tensor(inputs[name]) for name in _LLM_IMAGE_INPUTS if name in inputs}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        features = getattr(self.model, "model", self.model).get_image_features(**inputs)
        tokens = torch.stack(list(getattr(features, "pooler_output", features)))
        grid = self._grid(inputs, tokens.shape[1]) if patches else None
        return {"vector": tokens.mean(dim=1)} | ({"patches": tokens.unflatten(1, grid)} if grid else {})

    def _grid(self, inputs: Tensors, count: int) -> tuple[int, int] | None:
        """The rows and columns of an image's `count` tokens, or None if they form no known grid."""
        if "image_grid_thw" in inputs:
            _, rows, columns = inputs["image_grid_thw"][0].tolist()
            merge_size = self.model.config.vision_config.spatial_merge_size
            return rows // merge_size, columns // merge_size
        pixels, side = inputs["pixel_values"], math.isqrt(count)
        is_one_square = pixels.ndim == 4 and pixels.shape[-2] == pixels.shape[-1]
        return (side, side) if is_one_square and side**2 == count else None


class TransformersText(TorchTextTower):
    """The text tower of a CLIP or SigLIP model."""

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
