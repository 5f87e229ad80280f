"""The output layout of each of transformers' vision architectures, by `model_type`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

#: The models whose text tower is supported, each with the image readout that is in the text's space.
TEXT_READOUTS = {"clip": "projected", "metaclip_2": "projected", "siglip": "pooled", "siglip2": "pooled"}

#: Vision-language models whose `get_image_features` returns exactly the language model's image tokens.
LLM_INPUT_MODELS = ("llava", "llava_next", "vipllava", "paligemma", "gemma3", "qwen2_vl", "qwen2_5_vl")

#: Class name prefixes. NAMEForImageClassification classifies the mean of the patches, so it never trains the tower's
#: pooled output.
MEAN_CLASSIFIERS = {"clip": "CLIP", "metaclip_2": "MetaClip2", "siglip": "Siglip", "siglip2": "Siglip2"}


@dataclass(frozen=True)
class Layout:
    """Where an architecture keeps its vector, its patches and its blocks."""

    #: The default comes first. A readout that the loaded model lacks, such as an absent pooler, is skipped.
    readouts: tuple[str, ...]
    #: How tokens are reshaped into a grid: by the patch size, as a square, or (None) in no known way.
    grid: Literal["patch", "square"] | None = None
    #: The number of tokens before the patches, without the registers and extra class tokens that the config counts.
    leading: int = 0
    channels_last: bool = False
    #: The index of block 1 in `hidden_states`. None if that list does not have one entry per block.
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

#: The types whose pooled output equals another readout, so that it can be computed from the last hidden state.
POOLED_AS = dict.fromkeys(["dinov2", "dinov2_with_registers", "dinov3_vit"], "cls") | dict.fromkeys(
    ["resnet", "regnet", "bit", "mobilenet_v1", "mobilenet_v2", "mobilevit", "swin", "swinv2", "focalnet", "levit"],
    "mean",
)

#: For any other type. By default only the model's own projected or pooled output is read.
UNKNOWN = Layout(_POOLED_OR_CLASS, first_block=None)


def layout_of(config: Any) -> Layout:
    """The layout of a transformers config, or of the nearest known config that it subclasses."""
    for config_class in type(config).__mro__:
        model_type = getattr(config_class, "model_type", "")
        if model_type in LAYOUTS:
            return LAYOUTS[model_type]
    return UNKNOWN


def classifies_the_mean(model_class: type) -> bool:
    """Whether a model class is one of the `MEAN_CLASSIFIERS`, or a subclass of one."""
    names = {f"{name}ForImageClassification" for name in MEAN_CLASSIFIERS.values()}
    return any(parent.__name__ in names for parent in model_class.__mro__)


def feeds_language_model(config: Mapping[str, Any]) -> bool:
    """Whether a config is a vision-language model's, which passes image tokens to a language model.

    The BLIP family is excluded, since transformers returns its image tower's output as its image features.
    """
    if config.get("model_type") in LLM_INPUT_MODELS:
        return True
    has_image_token = "image_token_id" in config or "image_token_index" in config
    return "vision_config" in config and has_image_token and "blip" not in config.get("model_type", "")
