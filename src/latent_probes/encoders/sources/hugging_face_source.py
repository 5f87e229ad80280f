"""`org/name[@REVISION]` and `./folder`: a transformers model, unless its files are another library's."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from latent_probes.encoders.architectures import TEXT_READOUTS, feeds_language_model
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.checkpoint import (
    ADAPTER,
    open_checkpoint,
    wants_weights,
    with_adapter,
    with_overlay,
)
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.grammar import parse
from latent_probes.encoders.hub import FileNames, MissingFileError
from latent_probes.encoders.locations import TRANSFORMERS, Location, refuse_distributed
from latent_probes.encoders.model_files import ModelFiles, TextFiles, read_json
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import PARTS, Source
from latent_probes.encoders.sources.open_clip_source import CONFIG as OPEN_CLIP_CONFIG
from latent_probes.encoders.sources.open_clip_source import open_clip_source
from latent_probes.encoders.sources.timm_source import timm_source
from latent_probes.encoders.spec import Spec, local
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import ProbeError

_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_MARKS = ("config.json", "modules.json", ADAPTER, OPEN_CLIP_CONFIG)
_DATA = (".py", ".json", ".yaml", ".yml", ".txt", ".npy", ".npz")


def _build(source: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.hugging_face import build

    return build(source, options)


def _build_text(source: ModelFiles, options: Options) -> EmbedTexts:
    from latent_probes.encoders.backends.hugging_face import build_text

    return build_text(source, options)


def _marks(location: Location) -> list[str]:
    """The files that say whose model this is."""

    def choose(names: FileNames) -> list[str]:
        if not (marks := [name for name in _MARKS if name in names]):
            refuse_distributed(location.name, names)
            raise MissingFileError(f"{location.name} has no config.json. For bare weights, give BASE+{location.name}.")
        return [*marks, *_PROCESSORS]

    return [file.name for file in location.fetch(choose)]


def _configs(location: Location, config: dict[str, Any]) -> list[Path]:
    """A snapshot that lacks its processor is refused here, and so is completed from the hub."""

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
    """These modules, those that they import, and whatever is listed beside them."""

    def choose(names: FileNames) -> list[str]:
        found = [f"{module}.py" for module in modules if f"{module}.py" in names]
        listed = [name for name in names if name.endswith(_DATA) and (name.endswith(".py") or "/" not in name)]
        return sorted({*found, *listed})

    files = location.fetch(choose)
    code = "".join(file.read_text(errors="replace") for file in files if file.suffix == ".py")
    imported = set(re.findall(r"from\s+\.(\w+)\s+import", code))
    return files if imported <= modules else _code_and_data(location, modules | imported)


def _own_code(location: Location, configs: list[Path], opening: Opening) -> list[Path]:
    """What a model's own code may read: the files beside it, and code that it names as REPOSITORY--module.Class."""
    maps = [read_json(file) for file in configs if file.suffix == ".json"]
    maps += [settings["image_processor"] for settings in maps if isinstance(settings.get("image_processor"), dict)]
    references = [str(value) for settings in maps for value in settings.get("auto_map", {}).values()]
    if not references or not opening.options.trust_remote_code:
        return []
    modules = {module for text in references for module in re.findall(r"(\w+)\.\w+(?:'|$)", text)}
    files = _code_and_data(location, modules)
    for name in sorted({name for text in references for name in re.findall(r"([^\s'\[]+)--", text)}):
        folder = local(name, Path.cwd())  # where transformers looks
        files += _code_and_data(Location(name, folder) if folder else opening.repository(name), modules)
    return files


def _transformers(spec: Spec, location: Location, config: dict[str, Any], opening: Opening) -> ModelFiles:
    def weights() -> list[Path]:
        named = config.get("transformers_weights")
        return location.weights([named] if named else TRANSFORMERS)

    def find_text(source: ModelFiles, borrowed: bool) -> ModelFiles:
        files = location.tokenizer(f"save its tokenizer there, or inherit one with BASE+{location.name}")
        source = replace(source, also_read=files, folder=location.folder)
        return replace(source, weights=weights(), state=[]) if borrowed else source

    code = _own_code(location, _configs(location, config), opening)
    configs = _configs(location, config)  # with the code that the listing left out
    own_weights = weights() if wants_weights(spec) else []
    text: TextFiles | str = "it has no text tower"
    if readout := TEXT_READOUTS.get(config.get("model_type", "")):
        text = TextFiles(readout, find_text, _build_text)
    elif "text_config" in config and not feeds_language_model(config):
        text = f"the text tower of a {config.get('model_type')} model is not read"
    source = ModelFiles(
        spec,
        "hugging_face",
        ["transformers"],
        _build,
        location.folder,
        configs,
        own_weights,
        also_read=code,
        notes=location.notes,
        feeds_language_model=feeds_language_model(config),
        text=text,
    )
    return with_overlay(source, TRANSFORMERS)


def _adapter_on_its_base(spec: Spec, adapter: Location, opening: Opening) -> ModelFiles:
    settings = read_json(adapter.folder / ADAPTER)
    if not (name := settings.get("base_model_name_or_path")) or spec.overlay or spec.random:
        raise ProbeError(f"{spec.target} is an adapter, and needs a base. Give BASE+{spec.target}.")
    base = replace(parse(name, Path.cwd()), text=spec.text, arguments=spec.arguments, revision=settings.get("revision"))
    if (base.target, base.path) == (spec.target, spec.path):
        raise ProbeError(f"{spec.target} is an adapter that names itself as its base. Give BASE+{spec.target}.")
    return with_adapter(_source(base, opening), adapter)


def _source(spec: Spec, opening: Opening) -> ModelFiles:
    location = opening.location(spec, spec.target.removeprefix("hf-hub:"))
    marks = _marks(location)
    source = (
        _adapter_on_its_base(spec, location, opening) if ADAPTER in marks else _model(spec, location, marks, opening)
    )
    if source.family != "hugging_face":
        return source
    if spec.overlay and (spec.overlay / "modules.json").is_file():
        return replace(source, facts=Location(str(spec.overlay), spec.overlay).encode_settings())
    return replace(source, facts=location.encode_settings()) if "modules.json" in marks else source


def _model(spec: Spec, location: Location, marks: list[str], opening: Opening) -> ModelFiles:
    config = read_json(location.folder / "config.json") if "config.json" in marks else {}
    is_another_librarys = "model_type" in config or "pretrained_cfg" in config
    if OPEN_CLIP_CONFIG in marks and (spec.target.startswith("hf-hub:") or not is_another_librarys):
        return open_clip_source(spec, location)
    if "pretrained_cfg" in config:
        return timm_source(spec, location)
    if "vocab_size" in config and not {"vision_config", "encoder", "image_size", *_PROCESSORS} & {*config, *marks}:
        raise ProbeError(f"{spec.target} is a text-only model ({config.get('model_type')}). Give a vision model.")
    if "modules.json" in marks:
        location = location.sentence_transformer()
        config = read_json(location.files(["config.json"], "Save the model there again.")[0])
    return _transformers(spec, location, config, opening)


def open_hugging_face(spec: Spec, opening: Opening) -> Encoder:
    return open_checkpoint(_source(spec, opening), opening)


HUGGING_FACE = Source("hf", open_hugging_face, "a Hugging Face id or folder", scheme=False, takes=PARTS)
