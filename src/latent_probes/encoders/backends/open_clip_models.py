"""open_clip's image and text towers."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Collection
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.runtime import (
    Tensors,
    TorchBackend,
    TorchTextTower,
    choose_readout,
    norm_output,
    to_device,
)
from latent_probes.encoders.backends.state_files import read_state
from latent_probes.encoders.base import Description
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import BORROWED_TEXT, ModelFiles
from latent_probes.errors import NotApplicableError, ProbeError

#: The settings that go to the preprocessing, and those that `create_model` takes as `force_NAME`.
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
_FORCED = ("quick_gelu", "image_size", "context_length")
_DEFAULT_CONTEXT_LENGTH = 77


def image_tower(spec: str, model: Any) -> Any:
    if getattr(model, "attn_pool_contrastive", None) is not None:
        raise ProbeError(
            f"{spec} is a CoCa model on a timm tower, which pools outside that tower. Wrap its encode_image in a py: "
            "factory."
        )
    return model.visual


def _pooled(output: Any) -> Any:
    """The vector in an image tower's output. A captioning model, such as CoCa, also returns its tokens."""
    if isinstance(output, dict):
        return output["pooled"]
    return output[0] if isinstance(output, tuple) else output


class OpenClipBackend(TorchBackend):
    def __init__(self, spec: str, visual: Any, transform: Callable[..., Any] | None, options: Options) -> None:
        settings = visual.preprocess_cfg
        self.transform = transform or image_transform_v2(PreprocessCfg(**settings), is_train=False)
        preprocessing = "given" if transform else f"torchvision {json.dumps(settings, sort_keys=True)}"
        readout = choose_readout(spec, options.readout, ["projected", "mean"])
        super().__init__(visual, Description(readout, preprocessing), options)

    def preprocess(self, image: Image.Image) -> Tensors:
        return {"pixel_values": self.transform(image)[None]}

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        reads_mean = self.description.readout == "mean"
        if not patches and not reads_mean:
            return {"vector": _pooled(self.model(inputs["pixel_values"]))}
        output = self.model.forward_intermediates(inputs["pixel_values"], indices=1, output_fmt="NCHW")
        grid = output["image_intermediates"][-1].permute(0, 2, 3, 1)
        vector = grid.mean(dim=(1, 2)) if reads_mean else output["image_features"]
        if not patches:
            return {"vector": vector}
        is_transformer = hasattr(self.model, "transformer") or hasattr(getattr(self.model, "trunk", None), "pos_embed")
        return {"vector": vector, "patches": grid} | norm_output(grid if is_transformer else None)


class OpenClipText(TorchTextTower):
    def __init__(self, model: Any, tokenizer: Callable[[list[str]], torch.Tensor]) -> None:
        super().__init__(model)
        self.tokenizer = tokenizer

    def run(self, texts: list[str]) -> torch.Tensor:
        return self.model.encode_text(self.tokenizer(texts).to(self.device))


def _model_name(files: ModelFiles) -> str:
    return files.settings.get("architecture") or f"local-dir:{files.folder}"


def _create(files: ModelFiles, **overrides: Any) -> Any:
    """The model with random weights. The SPEC's arguments win over `overrides`, and those over the tag's settings."""
    settings = {key: value for key, value in files.settings.items() if key != "architecture"} | overrides
    settings |= files.spec.arguments
    preprocessing = {key: settings.pop(key) for key in _PREPROCESSING if key in settings}
    forced = {f"force_{key}": settings.pop(key) for key in _FORCED if key in settings}
    if files.spec.arguments.get("quick_gelu") is False:  # force_quick_gelu can only turn it on
        settings["quick_gelu"] = False
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it warns that no weights were loaded; they are loaded afterwards
    try:
        return open_clip.create_model(
            _model_name(files),
            load_weights=False,
            pretrained_text=False,
            force_preprocess_cfg=preprocessing,
            **forced | settings,
        )
    finally:
        logging.disable(level)


def build(files: ModelFiles, options: Options) -> OpenClipBackend:
    spec = files.spec
    model, notes = _create(files), []
    visual, own_names = image_tower(spec.text, model), {key.partition(".")[0] for key in model.state_dict()}
    del model  # frees the text tower
    head: Tensors = {}
    if not spec.random:
        checkpoint = read_state(files.state or files.weights)
        unwrapped = weights.unwrap(checkpoint, visual.state_dict(), spec.text, spec.part)
        state = unwrapped.inside
        if files.state:  # what belongs to neither tower
            head = {key: t for key, t in unwrapped.outside.items() if own_names.isdisjoint(key.split("."))}
        size = visual.image_size
        if side := weights.trained_side(state, visual.state_dict(), size if isinstance(size, int) else size[0]):
            visual = _create(files, image_size=side).visual
            notes.append(weights.side_note(side))
        notes += weights.unused_note([*head, *weights.load_exactly(visual, state, spec.text)])
        if spec.overlay and not weights.holds_text(checkpoint):
            notes.append(BORROWED_TEXT)
    backend = OpenClipBackend(spec.text, to_device(visual, options), None, options)
    backend.description.notes += notes
    backend.description.head_digest = weights.head_digest(head, spec.part)
    return backend


def _tokenizer(files: ModelFiles) -> Any:
    """The tokenizer, at the config's context length. On a transformers text tower, that attribute is only a limit."""
    arguments = files.spec.arguments
    length = arguments.get("context_length") or arguments.get("force_context_length")
    if "text_cfg" in arguments:
        length = length or arguments["text_cfg"].get("context_length", _DEFAULT_CONTEXT_LENGTH)
    if not files.also_read or files.configs:
        return open_clip.get_tokenizer(_model_name(files), context_length=length)
    # A hub tokenizer is built here, so that it is read from the files that the cache key covers.
    text = open_clip.get_model_config(_model_name(files))["text_cfg"]
    mode = {"tokenizer_mode": text["tokenizer_mode"]} if "tokenizer_mode" in text else {}
    length = length or text.get("context_length", _DEFAULT_CONTEXT_LENGTH)
    return open_clip.tokenizer.HFTokenizer(str(files.folder), length, **mode, **text.get("tokenizer_kwargs", {}))


def build_text(files: ModelFiles, options: Options) -> OpenClipText:
    spec, model = files.spec, _create(files)
    model.visual = None
    if not spec.random:
        checkpoint = read_state(files.state or files.weights)
        if not weights.holds_text(checkpoint):
            raise NotApplicableError("its weights hold no text tower")
        expected = model.state_dict()
        # `unwrap` recognises a tower by its first weight, so the embeddings go first.
        tower = {key: expected[key] for key in sorted(expected, key=lambda key: "embedding" not in key)}
        state = weights.unwrap(checkpoint, tower, spec.text, weights.text_part(checkpoint, spec.part)).inside
        # No vector depends on the logit scale and bias, so the checkpoint need not have them.
        scales = {key: tensor for key, tensor in expected.items() if key.startswith("logit_")}
        weights.load_exactly(model, state | scales, spec.text, ["visual"])
    return OpenClipText(to_device(model, options), _tokenizer(files))
