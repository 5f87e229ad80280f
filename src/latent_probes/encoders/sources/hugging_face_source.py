"""`org/name[@REVISION]` and `./folder`: a transformers model, unless its files show it to be timm's or open_clip's."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from latent_probes.encoders.architectures import TEXT_READOUTS, feeds_language_model
from latent_probes.encoders.base import Backend, EmbedTexts, Encoder
from latent_probes.encoders.checkpoint import (
    ADAPTER_CONFIG,
    needs_base_weights,
    open_checkpoint,
    with_adapter,
    with_overlay,
)
from latent_probes.encoders.devices import Options
from latent_probes.encoders.grammar import parse
from latent_probes.encoders.hub import FileNames, MissingFileError
from latent_probes.encoders.model_files import (
    TRANSFORMERS,
    Location,
    ModelFiles,
    TextFiles,
    read_json,
    refuse_distributed_checkpoint,
)
from latent_probes.encoders.registry import PARTS, Opening, Source
from latent_probes.encoders.sources.open_clip_source import CONFIG as OPEN_CLIP_CONFIG
from latent_probes.encoders.sources.open_clip_source import open_clip_files
from latent_probes.encoders.sources.timm_source import timm_files
from latent_probes.encoders.spec import Spec, existing_path
from latent_probes.errors import ProbeError

_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_MARKER_FILES = ("config.json", "modules.json", ADAPTER_CONFIG, OPEN_CLIP_CONFIG)
_DATA_SUFFIXES = (".py", ".json", ".yaml", ".yml", ".txt", ".npy", ".npz")


def _build(files: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.hugging_face import build

    return build(files, options)


def _build_text(files: ModelFiles, options: Options) -> EmbedTexts:
    from latent_probes.encoders.backends.hugging_face import build_text

    return build_text(files, options)


def _marker_files(location: Location) -> list[str]:
    """The names of the files that show which library saved the model."""

    def choose(names: FileNames) -> list[str]:
        if not (markers := [name for name in _MARKER_FILES if name in names]):
            refuse_distributed_checkpoint(location.name, names)
            raise MissingFileError(f"{location.name} has no config.json. For bare weights, give BASE+{location.name}.")
        return [*markers, *_PROCESSORS]

    return [file.name for file in location.fetch(choose)]


def _config_files(location: Location, config: dict[str, Any]) -> list[Path]:
    """The model's config, its image processor's, and any code beside them.

    Raising for a missing processor also makes the hub complete an earlier, partial download.
    """

    def choose(names: FileNames) -> list[str]:
        if not any(name in names for name in _PROCESSORS):
            raise MissingFileError(
                f"{location.name} has no preprocessor_config.json, so its preprocessing is unknown. Save its image "
                f"processor there, or inherit one with BASE+{location.name}."
            )
        wanted = ["config.json", *_PROCESSORS, *config.get("configuration_files", [])]
        return sorted({*wanted, *(name for name in names if name.endswith(".py") and "/" not in name)})

    return location.fetch(choose)


def _code_and_data(location: Location, modules: set[str]) -> list[Path]:
    """These Python modules, those that they import, and the code and data files listed beside them."""

    def choose(names: FileNames) -> list[str]:
        named = [f"{module}.py" for module in modules if f"{module}.py" in names]
        listed = [name for name in names if name.endswith(_DATA_SUFFIXES) and (name.endswith(".py") or "/" not in name)]
        return sorted({*named, *listed})

    files = location.fetch(choose)
    code = "".join(file.read_text(errors="replace") for file in files if file.suffix == ".py")
    imported = set(re.findall(r"from\s+\.(\w+)\s+import", code))
    return files if imported <= modules else _code_and_data(location, modules | imported)


def _remote_code_files(location: Location, config_files: list[Path], opening: Opening) -> list[Path]:
    """The files that a model's remote code may read, for the cache key.

    An `auto_map` entry is `module.Class`, or `REPOSITORY--module.Class` for code that is kept elsewhere.
    """
    configs = [read_json(file) for file in config_files if file.suffix == ".json"]
    configs += [config["image_processor"] for config in configs if isinstance(config.get("image_processor"), dict)]
    references = [str(value) for config in configs for value in config.get("auto_map", {}).values()]
    if not references or not opening.options.trust_remote_code:
        return []
    modules = {module for text in references for module in re.findall(r"(\w+)\.\w+(?:'|$)", text)}
    repositories = {name for text in references for name in re.findall(r"([^\s'\[]+)--", text)}
    paths = _code_and_data(location, modules)
    for name in sorted(repositories):
        folder = existing_path(name, Path.cwd())  # transformers looks there before it asks the hub
        paths += _code_and_data(Location(name, folder) if folder else opening.repository(name), modules)
    return paths


def _transformers_files(spec: Spec, location: Location, config: dict[str, Any], opening: Opening) -> ModelFiles:
    def weights() -> list[Path]:
        named = config.get("transformers_weights")
        return location.weights([named] if named else TRANSFORMERS)

    def find_text(files: ModelFiles, uses_base_weights: bool) -> ModelFiles:
        tokenizer = location.tokenizer(f"save its tokenizer there, or inherit one with BASE+{location.name}")
        files = replace(files, also_read=tokenizer, folder=location.folder)
        return replace(files, weights=weights(), state=[]) if uses_base_weights else files

    code = _remote_code_files(location, _config_files(location, config), opening)
    configs = _config_files(location, config)  # again: fetching the code may have found unlisted files
    base_weights = weights() if needs_base_weights(spec) else []
    text: TextFiles | str = "it has no text tower"
    if readout := TEXT_READOUTS.get(config.get("model_type", "")):
        text = TextFiles(readout, find_text, _build_text)
    elif "text_config" in config and not feeds_language_model(config):
        text = f"the text tower of a {config.get('model_type')} model is not read"
    files = ModelFiles(
        spec,
        "hugging_face",
        ["transformers"],
        _build,
        location.folder,
        configs,
        base_weights,
        also_read=code,
        notes=location.notes,
        feeds_language_model=feeds_language_model(config),
        text=text,
    )
    return with_overlay(files, TRANSFORMERS)


def _adapter_files(spec: Spec, adapter: Location, opening: Opening) -> ModelFiles:
    """The files of a PEFT adapter that was given alone, with those of the base that it names."""
    settings = read_json(adapter.folder / ADAPTER_CONFIG)
    if not (name := settings.get("base_model_name_or_path")) or spec.overlay or spec.random:
        raise ProbeError(f"{spec.target} is an adapter, and needs a base. Give BASE+{spec.target}.")
    base = replace(parse(name, Path.cwd()), text=spec.text, arguments=spec.arguments, revision=settings.get("revision"))
    if (base.target, base.path) == (spec.target, spec.path):
        raise ProbeError(f"{spec.target} is an adapter that names itself as its base. Give BASE+{spec.target}.")
    return with_adapter(_find_files(base, opening), adapter)


def _find_files(spec: Spec, opening: Opening) -> ModelFiles:
    location = opening.location(spec, spec.target.removeprefix("hf-hub:"))
    markers = _marker_files(location)
    if ADAPTER_CONFIG in markers:
        files = _adapter_files(spec, location, opening)
    else:
        files = _files_by_library(spec, location, markers, opening)
    if files.family != "hugging_face":
        return files
    # A sentence-transformers folder, as the FILE or else as the model, brings its own settings.
    if spec.overlay and (spec.overlay / "modules.json").is_file():
        return replace(files, settings=Location.of(spec.overlay).encode_settings())
    return replace(files, settings=location.encode_settings()) if "modules.json" in markers else files


def _files_by_library(spec: Spec, location: Location, markers: list[str], opening: Opening) -> ModelFiles:
    config = read_json(location.folder / "config.json") if "config.json" in markers else {}
    is_transformers_or_timm = "model_type" in config or "pretrained_cfg" in config
    if OPEN_CLIP_CONFIG in markers and (spec.target.startswith("hf-hub:") or not is_transformers_or_timm):
        return open_clip_files(spec, location)
    if "pretrained_cfg" in config:
        return timm_files(spec, location)
    takes_images = {"vision_config", "encoder", "image_size", *_PROCESSORS} & {*config, *markers}
    if "vocab_size" in config and not takes_images:
        raise ProbeError(f"{spec.target} is a text-only model ({config.get('model_type')}). Give a vision model.")
    if "modules.json" in markers:
        location = location.sentence_transformer()
        config = read_json(location.files(["config.json"], "Save the model there again.")[0])
    return _transformers_files(spec, location, config, opening)


def _open(spec: Spec, opening: Opening) -> Encoder:
    return open_checkpoint(_find_files(spec, opening), opening)


HUGGING_FACE = Source("hf", _open, "a Hugging Face id or folder", scheme=False, takes=PARTS)
