"""`open_clip:ARCH/TAG`, `open_clip:ARCH/FILE`, and folders and `hf-hub:` ids with their own configuration."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from latent_probes.encoders.base import Backend, EmbedTexts, Encoder
from latent_probes.encoders.cache import digest, library_version
from latent_probes.encoders.checkpoint import needs_base_weights, open_checkpoint, with_overlay
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import (
    OPEN_CLIP,
    Location,
    ModelFiles,
    TextFiles,
    model_folder,
    read_json,
    require_library,
)
from latent_probes.encoders.registry import PARTS, Opening, Source
from latent_probes.encoders.spec import Spec, existing_path
from latent_probes.errors import NotApplicableError, ProbeError, did_you_mean, listed

CONFIG = "open_clip_config.json"


def _build(files: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.open_clip_models import build

    return build(files, options)


def _build_text(files: ModelFiles, options: Options) -> EmbedTexts:
    from latent_probes.encoders.backends.open_clip_models import build_text

    return build_text(files, options)


def _catalogue_entry(architecture: str, tag: str) -> dict[str, Any]:
    """What open_clip's built-in list says of an architecture and a pretrained tag."""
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


def _model_files(
    spec: Spec, tokenizer: Location | None, base_weights: Callable[[], list[Path]], **fields: Any
) -> ModelFiles:
    """`ModelFiles` with these `fields`. `tokenizer` is None for the tokenizer that ships with open_clip."""

    def find_text(files: ModelFiles, uses_base_weights: bool) -> ModelFiles:
        vocabulary = tokenizer.tokenizer("save its tokenizer there") if tokenizer else []
        files = replace(files, also_read=vocabulary, folder=tokenizer.folder if tokenizer else files.folder)
        return replace(files, weights=base_weights(), state=[]) if uses_base_weights else files

    if needs_base_weights(spec) and "state" not in fields:
        fields["weights"] = base_weights()
    libraries = ["open_clip_torch", "timm", "torchvision"]
    text = TextFiles("projected", find_text, _build_text)
    return with_overlay(ModelFiles(spec, "open_clip_models", libraries, _build, text=text, **fields), OPEN_CLIP)


def open_clip_files(spec: Spec, location: Location, file: Path | None = None) -> ModelFiles:
    """The files of a folder or repository with its own config. `file` replaces its default weights."""
    require_library("open_clip_torch", spec)
    configs = location.files([CONFIG], "Give open_clip:ARCH/TAG or open_clip:ARCH/FILE.")
    hub_tokenizer = read_json(configs[0]).get("model_cfg", {}).get("text_cfg", {}).get("hf_tokenizer_name")
    return _model_files(
        spec,
        location if hub_tokenizer else None,
        lambda: [file] if file else location.weights(OPEN_CLIP),
        folder=location.folder,
        configs=configs,
        notes=location.notes,
    )


def _catalogue_files(spec: Spec, opening: Opening) -> ModelFiles:
    """The files of `ARCH/TAG` or `ARCH/FILE`."""
    architecture, _, tag = spec.target.partition("/")
    tag = "" if spec.path else tag
    key = digest("open_clip catalogue", library_version("open_clip_torch"), architecture, tag)
    entry = opening.store.json_value(key, lambda: _catalogue_entry(architecture, tag))  # importing it is slow
    settings = {"architecture": architecture, **entry["settings"]}
    tokenizer = opening.repository(entry["tokenizer"], frozen=True) if entry["tokenizer"] else None
    if spec.path:

        def no_base() -> list[Path]:
            raise NotApplicableError("its file holds no text weights, and it has no base to take them from")

        note = f"With no tag to inherit from, {architecture}'s default activation and preprocessing apply."
        state = Location.of(spec.path).weights(OPEN_CLIP) if spec.path.is_dir() else [spec.path]
        return _model_files(spec, tokenizer, no_base, settings=settings, state=state, notes=[note])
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

    return _model_files(spec, tokenizer, base_weights, settings=settings, notes=location.notes)


def _open(spec: Spec, opening: Opening) -> Encoder:
    require_library("open_clip_torch", spec)
    if spec.revision and not spec.target.startswith("hf-hub:"):
        raise ProbeError(f"In {spec.text!r}, only a Hugging Face id can have an @REVISION. Remove it.")
    if spec.target.startswith("hf-hub:"):
        files = open_clip_files(spec, opening.location(spec, spec.target.removeprefix("hf-hub:")))
    elif spec.path and (spec.path / CONFIG).is_file():
        files = open_clip_files(spec, opening.location(spec))
    elif spec.path and spec.path.name in OPEN_CLIP and (spec.path.parent / CONFIG).is_file():
        files = open_clip_files(spec, Location.of(spec.path.parent), spec.path)
    else:
        files = _catalogue_files(spec, opening)
    return open_checkpoint(files, opening)


def _locate(target: str, root: Path) -> Path | None:
    """A folder with its own configuration, or the FILE of ARCH/FILE."""
    folder = model_folder(target, root)
    if folder and (folder / CONFIG).is_file():
        return folder
    if target.startswith("local-dir:"):
        raise ProbeError(f"{target!r} has no {CONFIG}. Check the path.")
    return None if target.startswith("hf-hub:") else existing_path(target.partition("/")[2], root)


OPEN_CLIP_MODELS = Source("open_clip", _open, "open_clip:ARCH/TAG", takes=PARTS, locate=_locate)
