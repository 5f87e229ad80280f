"""`open_clip:ARCH/TAG`, `open_clip:ARCH/FILE`, and folders and `hf-hub:` ids with their own configuration."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.encoders.checkpoint import open_checkpoint, wants_weights, with_overlay
from latent_probes.encoders.devices import library_version
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.locations import OPEN_CLIP, Location, model_folder
from latent_probes.encoders.model_files import ModelFiles, TextFiles, need, read_json
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import PARTS, Source
from latent_probes.encoders.spec import Spec, local
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import NotApplicableError, ProbeError, did_you_mean, listed

CONFIG = "open_clip_config.json"


def _build(source: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.open_clip_models import build

    return build(source, options)


def _build_text(source: ModelFiles, options: Options) -> EmbedTexts:
    from latent_probes.encoders.backends.open_clip_models import build_text

    return build_text(source, options)


def _entry(architecture: str, tag: str) -> dict[str, Any]:
    import open_clip

    if architecture not in open_clip.list_models():
        hint = did_you_mean(architecture, open_clip.list_models())
        raise ProbeError(f"open_clip has no architecture {architecture!r}.{hint} See open_clip.list_models().")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    config = open_clip.get_pretrained_cfg(architecture, tag)
    if tag and not config:
        raise ProbeError(f"{tag!r} is neither a file nor a tag of open_clip's {architecture}. Tags: {listed(tags)}.")
    inherited = ("mean", "std", "interpolation", "resize_mode", "quick_gelu")
    return {
        "repository": config.get("hf_hub", ""),
        "tags": tags,
        "settings": {key: config[key] for key in inherited if key in config},
        "tokenizer": open_clip.get_model_config(architecture).get("text_cfg", {}).get("hf_tokenizer_name"),
    }


def _source(spec: Spec, tokenizer: Location | None, base_weights: Callable[[], list[Path]], **found: Any) -> ModelFiles:
    """`tokenizer` is None for the one that open_clip ships."""

    def find(source: ModelFiles, borrowed: bool) -> ModelFiles:
        files = tokenizer.tokenizer("save its tokenizer there") if tokenizer else []
        source = replace(source, also_read=files, folder=tokenizer.folder if tokenizer else source.folder)
        return replace(source, weights=base_weights(), state=[]) if borrowed else source

    if wants_weights(spec) and "state" not in found:
        found["weights"] = base_weights()
    libraries = ["open_clip_torch", "timm", "torchvision"]
    text = TextFiles("projected", find, _build_text)
    return with_overlay(ModelFiles(spec, "open_clip_models", libraries, _build, text=text, **found), OPEN_CLIP)


def open_clip_source(spec: Spec, location: Location, file: Path | None = None) -> ModelFiles:
    """A folder or repository with its own configuration. `file` replaces its usual weights."""
    need("open_clip_torch", spec)
    configs = location.files([CONFIG], "Give open_clip:ARCH/TAG or open_clip:ARCH/FILE.")
    named = read_json(configs[0]).get("model_cfg", {}).get("text_cfg", {}).get("hf_tokenizer_name")
    return _source(
        spec,
        location if named else None,
        lambda: [file] if file else location.weights(OPEN_CLIP),
        folder=location.folder,
        configs=configs,
        notes=location.notes,
    )


def _from_catalogue(spec: Spec, opening: Opening) -> ModelFiles:
    architecture, _, tag = spec.target.partition("/")
    tag = "" if spec.path else tag
    key = digest("open_clip catalogue", library_version("open_clip_torch"), architecture, tag)
    entry = opening.store.fact(key, lambda: _entry(architecture, tag))  # asking imports torch
    facts = {"architecture": architecture, **entry["settings"]}
    tokenizer = opening.repository(entry["tokenizer"], frozen=True) if entry["tokenizer"] else None
    if spec.path:

        def no_base() -> list[Path]:
            raise NotApplicableError("its file holds no text weights, and it has no base to take them from")

        note = f"With no tag to inherit from, {architecture}'s default activation and preprocessing apply."
        state = Location(str(spec.path), spec.path).weights(OPEN_CLIP) if spec.path.is_dir() else [spec.path]
        return _source(spec, tokenizer, no_base, facts=facts, state=state, notes=[note])
    if not tag and not spec.random:
        raise ProbeError(
            f"{spec.text} needs a tag, which decides the preprocessing and QuickGELU: open_clip:{architecture}/TAG "
            f"with {listed(entry['tags'])}. For the architecture's defaults, give open_clip:{architecture}/FILE."
        )
    repository, _, file = entry["repository"].rpartition("/")
    location = opening.repository(repository)

    def base_weights() -> list[Path]:
        if not repository:
            raise ProbeError(f"{spec.text} is not on the Hugging Face hub. Download it, and give {spec.text}+FILE.")
        return location.files([file], "Give the weights as a local file.") if file else location.weights(OPEN_CLIP)

    return _source(spec, tokenizer, base_weights, facts=facts, notes=location.notes)


def open_open_clip(spec: Spec, opening: Opening) -> Encoder:
    need("open_clip_torch", spec)
    if spec.revision and not spec.target.startswith("hf-hub:"):
        raise ProbeError(f"In {spec.text!r}, only a Hugging Face id can have an @REVISION. Remove it.")
    if spec.target.startswith("hf-hub:"):
        source = open_clip_source(spec, opening.location(spec, spec.target.removeprefix("hf-hub:")))
    elif spec.path and (spec.path / CONFIG).is_file():
        source = open_clip_source(spec, opening.location(spec))
    elif spec.path and spec.path.name in OPEN_CLIP and (spec.path.parent / CONFIG).is_file():
        source = open_clip_source(spec, Location(str(spec.path.parent), spec.path.parent), spec.path)
    else:
        source = _from_catalogue(spec, opening)
    return open_checkpoint(source, opening)


def _locate(target: str, root: Path) -> Path | None:
    """A folder with its own configuration, or the FILE of ARCH/FILE."""
    if (folder := model_folder(target, root)) and (folder / CONFIG).is_file():
        return folder
    if target.startswith("local-dir:"):
        raise ProbeError(f"{target!r} has no {CONFIG}. Check the path.")
    return None if target.startswith("hf-hub:") else local(target.partition("/")[2], root)


OPEN_CLIP_MODELS = Source("open_clip", open_open_clip, "open_clip:ARCH/TAG", takes=PARTS, locate=_locate)
