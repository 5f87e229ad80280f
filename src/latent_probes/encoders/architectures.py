"""What is known of transformers' vision architectures, by `model_type`. Nothing is guessed about the others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

#: For each model whose text tower is read, the readout that shares its space.
TEXT_READOUTS = {"clip": "projected", "metaclip_2": "projected", "siglip": "pooled", "siglip2": "pooled"}

#: Models whose `get_image_features` gives the tokens that their language model is given, and nothing else.
LLM_INPUT_MODELS = ("llava", "llava_next", "vipllava", "paligemma", "gemma3", "qwen2_vl", "qwen2_5_vl")

#: Their class NAMEForImageClassification reads the mean of the patches, and never trains the tower's pooled output.
MEAN_CLASSIFIERS = {"clip": "CLIP", "metaclip_2": "MetaClip2", "siglip": "Siglip", "siglip2": "Siglip2"}


@dataclass(frozen=True)
class Layout:
    #: The usual one comes first. One that the model does not give, such as an absent pooler, is passed over.
    readouts: tuple[str, ...]
    #: How a sequence of tokens folds into a grid: by the patch size, as a square, or in no known way.
    grid: Literal["patch", "square"] | None = None
    #: The tokens before the patches, apart from registers and further class tokens that the configuration counts.
    leading: int = 0
    channels_last: bool = False
    #: Where block 1 stands in `hidden_states`. None where the entries are not one for each block.
    first_block: int | None = 1


_CLASS_TOKEN, _POOLED, _MEAN = ("cls", "pooled", "mean"), ("pooled", "mean"), ("mean",)
_POOLED_OR_CLASS = ("pooled", "cls", "mean")

_BY_LAYOUT = {
    Layout(_CLASS_TOKEN, "patch", 1): """vit vit_mae vit_msn dinov2 dinov2_with_registers dinov3_vit dpt beit
        data2vec-vision tipsv2_vision_model internvl_vision""",
    Layout(_CLASS_TOKEN, "patch", 2): "deit",
    Layout(_CLASS_TOKEN, None, 1, first_block=None): "yolos pvt",
    Layout(("cls", "mean"), first_block=0): "cvt",
    Layout(_POOLED_OR_CLASS, "patch", 1): """clip_vision_model altclip_vision_model chinese_clip_vision_model
        clipseg_vision_model metaclip_2_vision_model mlcd mlcd_vision_model blip_vision_model blip_2_vision_model
        instructblip_vision_model git_vision_model owlvit_vision_model owlv2_vision_model""",
    Layout(_POOLED, "patch"): "siglip_vision_model aimv2_vision_model ijepa pixio",
    Layout(_POOLED, "square"): "swin swinv2 donut-swin focalnet levit",
    Layout(_POOLED, "square", 1): "dinov3_convnext",
    Layout(_POOLED): """resnet regnet bit convnext convnextv2 efficientnet align_vision_model textnet hiera
        swiftformer vitdet""",
    Layout(_POOLED, first_block=0): "mobilenet_v1 mobilenet_v2 mobilevit mobilevitv2",
    Layout(_POOLED, first_block=None): "siglip2_vision_model groupvit_vision_model",
    Layout(_POOLED, channels_last=True): "dinat",
    Layout(_MEAN, first_block=0): "poolformer segformer pvt_v2 glpn",
    Layout(_MEAN, first_block=None): "sam_vision_model sam_hq_vision_model",
}
LAYOUTS = {name: layout for layout, names in _BY_LAYOUT.items() for name in names.split()}

#: The types whose pooled output is another readout under a second name, and so can be had from the last hidden state.
POOLED_AS = dict.fromkeys(["dinov2", "dinov2_with_registers", "dinov3_vit"], "cls") | dict.fromkeys(
    ["resnet", "regnet", "bit", "mobilenet_v1", "mobilenet_v2", "mobilevit", "swin", "swinv2", "focalnet", "levit"],
    "mean",
)

#: Only the model's own pooled output is read unasked.
UNKNOWN = Layout(_POOLED_OR_CLASS, first_block=None)


def layout_of(config: Any) -> Layout:
    """A configuration that subclasses a known one has its layout."""
    names = (getattr(kind, "model_type", "") for kind in type(config).__mro__)
    return next((LAYOUTS[name] for name in names if name in LAYOUTS), UNKNOWN)


def classifies_the_mean(kind: type) -> bool:
    names = {f"{name}ForImageClassification" for name in MEAN_CLASSIFIERS.values()}
    return any(parent.__name__ in names for parent in kind.__mro__)


def feeds_language_model(config: Mapping[str, Any]) -> bool:
    """BLIP-2 and its kin are left out: transformers gives their tower's output as their image features."""
    if config.get("model_type") in LLM_INPUT_MODELS:
        return True
    has_image_token = "image_token_id" in config or "image_token_index" in config
    return "vision_config" in config and has_image_token and "blip" not in config.get("model_type", "")
