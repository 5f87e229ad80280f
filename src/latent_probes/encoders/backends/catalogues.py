"""Looking a name up in timm's or open_clip's list of models."""

from __future__ import annotations

from typing import Any

from latent_probes.errors import ProbeError, did_you_mean, listed


def timm_entry(name: str) -> dict[str, Any]:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        hint = did_you_mean(name, [*timm.list_models(), *timm.list_pretrained()])
        raise ProbeError(f"timm has no model {name!r}.{hint} See timm.list_pretrained().")
    return {"repository": config.hf_hub_id}


def open_clip_entry(name: str) -> dict[str, Any]:
    import open_clip

    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models():
        hint = did_you_mean(architecture, open_clip.list_models())
        raise ProbeError(f"open_clip has no architecture {architecture!r}.{hint} See open_clip.list_models().")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    config = open_clip.get_pretrained_cfg(architecture, tag)
    if tag and not config:
        raise ProbeError(f"{tag!r} is neither a file nor a tag of open_clip's {architecture}. Tags: {listed(tags)}.")
    inherited = ("mean", "std", "interpolation", "resize_mode", "quick_gelu")
    settings = {key: config[key] for key in inherited if key in config}
    return {"repository": config.get("hf_hub", ""), "tags": tags, "settings": settings}
