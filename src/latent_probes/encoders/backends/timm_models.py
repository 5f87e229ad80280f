"""timm models, read before their classifier."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

import timm
import torch
from PIL import Image

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.runtime import (
    Tensors,
    TorchBackend,
    block_outputs,
    choose_readout,
    norm_output,
    patch_mean,
    patch_output,
    recorded_tokens,
    to_device,
)
from latent_probes.encoders.backends.state_files import read_state
from latent_probes.encoders.base import Description
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import ModelFiles

#: The SPEC arguments that go to the preprocessing instead of the constructor.
_PREPROCESSING = ("input_size", "mean", "std", "interpolation", "crop_pct", "crop_mode")


class TimmBackend(TorchBackend):
    """A timm model. Without a `transform`, one is made from the data config `settings`, or else the model's own."""

    def __init__(
        self,
        spec: str,
        model: Any,
        transform: Callable[..., Any] | None,
        options: Options,
        settings: dict[str, Any] | None = None,
    ) -> None:
        settings = timm.data.resolve_model_data_config(model, pretrained_cfg=settings)
        self.transform = transform or timm.data.create_transform(**settings)
        has_class_token = getattr(model, "cls_token", None) is not None
        readouts = ["pooled", "mean", "cls"] if has_class_token else ["pooled", "mean"]
        readout = choose_readout(spec, options.readout, readouts)
        pools_class_token = readout == "pooled" and getattr(model, "global_pool", None) == "token"
        # CaiT and XCiT have a class token, but add it only after their blocks.
        self.reads_class_token = (
            getattr(model, "num_prefix_tokens", 0) > 0 and has_class_token and (readout == "cls" or pools_class_token)
        )
        if isinstance(getattr(model, "fc_norm", None), torch.nn.Identity) and pools_class_token:
            self.pooled_as = "cls"
        elif isinstance(model, timm.models.ResNet) and model.global_pool.pool_type == "avg":
            self.pooled_as = "mean"
        preprocessing = "given" if transform else f"torchvision {json.dumps(settings, sort_keys=True)}"
        super().__init__(model, Description(readout, preprocessing), options)

    def preprocess(self, image: Image.Image) -> Tensors:
        return {"pixel_values": self.transform(image)[None]}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        outputs: Tensors = {}

        def read_block(number: int, _: object, __: object, state: Any) -> None:
            if isinstance(state, torch.Tensor):
                state = state.clone()  # the next layer may work in place
                class_token = self.reads_class_token and state.ndim == 3
                outputs.update(block_outputs(number, state, self._grid(state), class_token, patches))

        last_block = next(reversed(self._blocks()), None) if patches else None
        with ExitStack() as hooks:
            last_states = hooks.enter_context(recorded_tokens(last_block))
            for number, module in enumerate(self._blocks() if blocks else [], start=1):
                if number in blocks:
                    hooks.enter_context(module.register_forward_hook(partial(read_block, number)))
            features = self.model.forward_features(inputs["pixel_values"])
        grid = self._grid(features)
        if self.description.readout == "pooled":
            vector = self.model.forward_head(features, pre_logits=True)
        elif self.description.readout == "cls":
            vector = features[:, 0]
        else:
            vector = patch_mean(features, grid)
        if last_states:
            outputs |= norm_output(self._grid(last_states[-1]))
        return outputs | {"vector": vector} | patch_output(grid, patches)

    def grid_of(self, hidden: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor | None:
        return self._grid(hidden)

    def _blocks(self) -> list[torch.nn.Module]:
        """The modules whose outputs timm's own feature extraction returns."""
        modules = dict(self.model.named_modules())
        names = [entry["module"] for entry in getattr(self.model, "feature_info", [])]
        return [modules[name] for name in names] if all(name in modules for name in names) else []

    def _grid(self, features: torch.Tensor) -> torch.Tensor | None:
        if features.ndim == 4:
            channels_last = "NHWC" in str(getattr(self.model, "output_fmt", ""))
            return features if channels_last else features.permute(0, 2, 3, 1)
        size = getattr(getattr(self.model, "patch_embed", None), "grid_size", None)
        leading = getattr(self.model, "num_prefix_tokens", None)
        if size is None or leading is None or features.shape[1] != leading + size[0] * size[1]:
            return None
        return features[:, leading:].unflatten(1, size)


def _create(files: ModelFiles, arguments: dict[str, Any]) -> Any:
    """The model with random weights and no classifier."""
    name = files.settings.get("name") or f"local-dir:{files.folder}"
    preprocessing = {key: value for key, value in arguments.items() if key in _PREPROCESSING}
    constructor = {"num_classes": 0} | {key: value for key, value in arguments.items() if key not in _PREPROCESSING}
    size = constructor.pop("img_size", None) or preprocessing.get("input_size", [])[1:]
    model = timm.create_model(name, pretrained=False, **constructor)
    if size:
        sides = [size, size] if isinstance(size, int) else size
        preprocessing["input_size"] = (3, *sides)
        if model.pretrained_cfg.get("fixed_input_size") or hasattr(model, "pos_embed"):  # the others take any size
            model = timm.create_model(name, pretrained=False, img_size=tuple(sides), **constructor)
    model.pretrained_cfg = model.pretrained_cfg | preprocessing
    return model


def _arguments_from_weights(state: Tensors, model: Any) -> dict[str, Any]:
    """The constructor arguments that the checkpoint's keys and shapes imply."""
    expected = model.state_dict()
    arguments: dict[str, Any] = {}
    if side := weights.trained_side(state, expected, model.pretrained_cfg["input_size"][-1]):
        arguments["img_size"] = side
    if isinstance(model, timm.models.VisionTransformer):
        if "blocks.0.ls1.gamma" in state.keys() - expected.keys():
            arguments["init_values"] = 1.0
        if "fc_norm.weight" in state.keys() - expected.keys() and "norm.weight" not in state:  # as a fine-tuned MAE has
            arguments["global_pool"] = "avg"
    return arguments


def build(files: ModelFiles, options: Options) -> TimmBackend:
    spec = files.spec
    model, notes = _create(files, spec.arguments), []
    head: Tensors = {}
    if not spec.random:
        unwrapped = weights.unwrap(read_state(files.state or files.weights), model.state_dict(), spec.text, spec.part)
        state = weights.dinov2_for_timm(unwrapped.inside, model.state_dict())
        implied = _arguments_from_weights(state, model)
        inferred = {key: value for key, value in implied.items() if key not in spec.arguments}
        if inferred:
            model = _create(files, inferred | spec.arguments)
            notes.append(f"To fit its weights, it is built with {', '.join(f'{k}={v}' for k, v in inferred.items())}.")
        classifiers = model.pretrained_cfg.get("classifier") or "head"
        heads = [name.partition(".")[0] for name in ([classifiers] if isinstance(classifiers, str) else classifiers)]
        unused = weights.load_exactly(model, state, spec.text, heads)
        notes += weights.unused_note([*unwrapped.outside, *unused])
        head = unwrapped.outside | {key: state[key] for key in unused if key.partition(".")[0] not in heads}
    backend = TimmBackend(spec.text, to_device(model, options), None, options)
    backend.description.notes += notes
    backend.description.head_digest = weights.head_digest(head, spec.part)
    return backend
