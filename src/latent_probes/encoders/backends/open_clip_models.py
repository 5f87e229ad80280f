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

from latent_probes.encoders.backends import renaming, weights
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, TorchTextTower, choose_readout, place
from latent_probes.encoders.backends.state_files import read_state
from latent_probes.encoders.base import Description
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import BORROWED_TEXT, ModelFiles
from latent_probes.errors import NotApplicableError, ProbeError

#: The settings that are about preprocessing, and not for the constructor.
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
_FORCED = ("quick_gelu", "image_size", "context_length")
_USUAL_LENGTH = 77


def image_tower(spec: str, model: Any) -> Any:
    if getattr(model, "attn_pool_contrastive", None) is not None:
        raise ProbeError(
            f"{spec} is a CoCa model on a timm tower, which pools outside that tower. Wrap its encode_image in a py: "
            "factory."
        )
    return model.visual


def _pooled(output: Any) -> Any:
    """The tower of a model that also writes captions, such as CoCa, gives its tokens too."""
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
        mean = self.description.readout == "mean"
        if not patches and not mean:
            return {"vector": _pooled(self.model(inputs["pixel_values"]))}
        output = self.model.forward_intermediates(inputs["pixel_values"], indices=1, output_fmt="NCHW")
        grid = output["image_intermediates"][-1].permute(0, 2, 3, 1)
        vector = grid.mean(dim=(1, 2)) if mean else output["image_features"]
        return {"vector": vector} | ({"patches": grid} if patches else {})


class OpenClipText(TorchTextTower):
    def __init__(self, model: Any, tokenizer: Callable[[list[str]], torch.Tensor]) -> None:
        super().__init__(model)
        self.tokenizer = tokenizer

    def run(self, texts: list[str]) -> torch.Tensor:
        return self.model.encode_text(self.tokenizer(texts).to(self.device))


def _name(source: ModelFiles) -> str:
    return source.facts.get("architecture") or f"local-dir:{source.folder}"


def _create(source: ModelFiles, **told: Any) -> Any:
    settings = {key: value for key, value in source.facts.items() if key != "architecture"} | told
    settings |= source.spec.arguments
    preprocessing = {key: settings.pop(key) for key in _PREPROCESSING if key in settings}
    forced = {f"force_{key}": settings.pop(key) for key in _FORCED if key in settings}
    if source.spec.arguments.get("quick_gelu") is False:  # force_quick_gelu can only turn it on
        settings["quick_gelu"] = False
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it warns that no weights were loaded; they are loaded afterwards
    try:
        return open_clip.create_model(
            _name(source),
            load_weights=False,
            pretrained_text=False,
            force_preprocess_cfg=preprocessing,
            **forced | settings,
        )
    finally:
        logging.disable(level)


def build(source: ModelFiles, options: Options) -> OpenClipBackend:
    spec = source.spec
    visual, notes = image_tower(spec.text, _create(source)), []
    if not spec.random:
        whole = read_state(source.state or source.weights)
        state = weights.unwrap(whole, visual.state_dict(), spec.text, spec.part).inside  # the rest is the text tower
        size = visual.image_size
        if side := renaming.trained_side(state, visual.state_dict(), size if isinstance(size, int) else size[0]):
            visual = _create(source, image_size=side).visual
            notes.append(renaming.side_note(side))
        notes += weights.unused_note(weights.load_exactly(visual, state, spec.text))
        if spec.overlay and not weights.holds_text(whole):
            notes.append(BORROWED_TEXT)
    backend = OpenClipBackend(spec.text, place(visual, options), None, options)
    backend.description.notes += notes
    return backend


def _tokenizer(source: ModelFiles) -> Any:
    """Its length is the configuration's. A transformers text tower's own `context_length` is only its limit."""
    given = source.spec.arguments
    length = given.get("context_length") or given.get("force_context_length")
    if "text_cfg" in given:
        length = length or given["text_cfg"].get("context_length", _USUAL_LENGTH)
    if not source.also_read or source.configs:
        return open_clip.get_tokenizer(_name(source), context_length=length)
    text = open_clip.get_model_config(_name(source))["text_cfg"]  # its tokenizer is read from the files in the key
    mode = {"tokenizer_mode": text["tokenizer_mode"]} if "tokenizer_mode" in text else {}
    length = length or text.get("context_length", _USUAL_LENGTH)
    return open_clip.tokenizer.HFTokenizer(str(source.folder), length, **mode, **text.get("tokenizer_kwargs", {}))


def build_text(source: ModelFiles, options: Options) -> OpenClipText:
    spec, model = source.spec, _create(source)
    model.visual = None
    if not spec.random:
        whole = read_state(source.state or source.weights)
        if not weights.holds_text(whole):
            raise NotApplicableError("its weights hold no text tower")
        own = model.state_dict()
        tower = {key: own[key] for key in sorted(own, key=lambda key: "embedding" not in key)}  # the first layer first
        state = weights.unwrap(whole, tower, spec.text, weights.text_part(whole, spec.part)).inside
        scales = {key: tensor for key, tensor in own.items() if key.startswith("logit_")}  # no vector depends on them
        weights.load_exactly(model, state | scales, spec.text, ["visual"])
    return OpenClipText(place(model, options), _tokenizer(source))
