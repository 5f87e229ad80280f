"""From a model's files to a cached encoder, whose cache key digests their content."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from latent_probes.encoders.base import Backend
from latent_probes.encoders.cache import digest, library_version
from latent_probes.encoders.cached import CachedEncoder, CachedTokenizer, TextEngine, TextTower
from latent_probes.encoders.checks import require_text_space
from latent_probes.encoders.devices import CpuFallback, Options
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.hub import list_files
from latent_probes.encoders.model_files import (
    BORROWED_TEXT,
    PEFT,
    FileSnapshot,
    Location,
    ModelFiles,
    refuse_distributed_checkpoint,
    require_library,
)
from latent_probes.encoders.registry import Opening
from latent_probes.encoders.spec import Spec
from latent_probes.errors import NoSuchOutputError, ProbeError, one_line

T = TypeVar("T")

#: Raise this whenever the same files and options would give other outputs.
ENCODING_VERSION = 3
#: The same for text vectors alone.
TEXT_VERSION = 1
ADAPTER_CONFIG = "adapter_config.json"


def _adapter_folder(overlay: Path) -> Path | None:
    """The folder of the PEFT adapter that the FILE of BASE+FILE names, or None if it is no adapter."""
    folder = overlay.parent if overlay.name.startswith("adapter_") and overlay.is_file() else overlay
    return folder if (folder / ADAPTER_CONFIG).is_file() else None


def needs_base_weights(spec: Spec) -> bool:
    """Whether the base's own weights are loaded. They are not for `random:`, or when a state dict replaces them."""
    return not spec.random and (spec.overlay is None or _adapter_folder(spec.overlay) is not None)


def with_adapter(files: ModelFiles, adapter: Location) -> ModelFiles:
    """Add a PEFT adapter to its base's files."""
    if files.family != "hugging_face":
        raise ProbeError(
            f"In {files.spec.text}, an adapter needs a transformers base. Merge it with PEFT's "
            "merge_and_unload(), and give the merged state dict as BASE+FILE."
        )
    libraries = [*files.libraries, require_library("peft", files.spec)]
    return replace(files, libraries=libraries, adapter=[adapter.folder / ADAPTER_CONFIG, *adapter.weights(PEFT)])


def with_overlay(files: ModelFiles, weight_names: Sequence[str]) -> ModelFiles:
    """Add the FILE of BASE+FILE to the base's files. If FILE is a folder, `weight_names` are looked for in it."""
    overlay = files.spec.overlay
    if overlay is None:
        return files
    if adapter := _adapter_folder(overlay):
        return with_adapter(files, Location.of(adapter))
    if overlay.is_dir():
        return replace(files, state=Location.of(overlay).sentence_transformer().weights(weight_names))
    if overlay.suffix == ".distcp" or overlay.name == ".metadata":
        refuse_distributed_checkpoint(str(overlay.parent), list_files(overlay.parent))
    if overlay.name.endswith(".index.json"):
        return replace(files, state=Location.of(overlay.parent).weights([overlay.name]))
    return replace(files, state=[overlay])


def _build_tower(build: Callable[[ModelFiles, Options], T], files: ModelFiles, options: Options) -> T:
    """Call a backend's `build`, and turn its library's errors into a `ProbeError`."""
    try:
        from latent_probes.encoders.backends.runtime import seeded_loading

        with seeded_loading(options):
            return build(files, options)
    except ProbeError:
        raise
    except Exception as error:
        raise ProbeError(
            f"{files.spec.text} could not be loaded ({one_line(error)}). Check that its files are whole and that "
            "its own library can load it."
        ) from error


def _cache_key(files: ModelFiles, fingerprint: str, fallback: CpuFallback, other_digests: list[str]) -> str:
    """The fingerprint, with everything else that can change a vector: libraries, options and further files."""
    options = fallback.options
    versions = {name: library_version(name) for name in ["torch", "pillow", "numpy", *files.libraries]}
    readout = None if files.is_tokenizer else options.readout
    device = "mps or cpu" if fallback.is_possible else options.device.partition(":")[0]
    settings = [readout, options.dtype, device, options.trust_remote_code]
    return digest(ENCODING_VERSION, fingerprint, versions, settings, *other_digests)


def open_checkpoint(files: ModelFiles, opening: Opening) -> CachedEncoder:
    """The encoder of these files. They are hashed now, but a tower is loaded only at its first cache miss."""
    spec, options, store = files.spec, opening.options, opening.store
    if files.feeds_language_model:
        options = options.for_language_model()
    snapshot = FileSnapshot(files.fingerprinted + files.also_read)
    settings = files.settings | {"arguments": spec.arguments} if spec.arguments else files.settings
    fingerprint = digest(files.family, snapshot.digests(store, files.fingerprinted), settings, spec.part, spec.random)
    fallback = CpuFallback(spec.text, options)
    key = _cache_key(files, fingerprint, fallback, snapshot.digests(store, files.also_read))

    def load(build: Callable[[ModelFiles, Options], T], tower_files: ModelFiles, tower_options: Options) -> T:
        if not (engine.is_loaded or texts.is_loaded):  # loading one tower must not release the other
            opening.release_models()
        return _build_tower(build, tower_files, tower_options)

    def load_image_tower() -> Backend:
        backend: Any = load(files.build, files, fallback.options)
        if fallback.note:
            backend.description.device = "cpu"
            backend.description.notes.append(fallback.note)
        return backend

    def find_text_tower() -> TextTower:
        text = files.text
        if isinstance(text, str):
            raise NoSuchOutputError(text)
        description = engine.describe()
        require_text_space(description.readout, text.readout)
        snapshot.require_unchanged()
        text_files = text.find(files, BORROWED_TEXT in description.notes)
        paths = text_files.fingerprinted + text_files.also_read
        text_snapshot, text_fallback = FileSnapshot(paths), CpuFallback(spec.text, fallback.options)
        versions = [library_version(name) for name in ("tokenizers", "sentencepiece")]
        return TextTower(
            key=digest(key, "text", TEXT_VERSION, text_snapshot.digests(store, paths), versions),
            build=lambda: load(text.build, text_files, text_fallback.options),
            require_unchanged=text_snapshot.require_unchanged,
            should_retry=text_fallback.switch_after,
        )

    engine = Engine(spec.text, key, store, load_image_tower, snapshot.require_unchanged, fallback.switch_after)
    texts = TextEngine(spec.text, store, find_text_tower)
    encoder_class = CachedTokenizer if files.is_tokenizer else CachedEncoder
    return encoder_class(engine, fingerprint, files.notes, texts)
