"""From a source's files to an encoder that is keyed on their content."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from latent_probes.common.progress import say
from latent_probes.encoders.cache import digest
from latent_probes.encoders.cached import CachedEncoder, CachedTokenizer
from latent_probes.encoders.devices import library_version, mps_fault
from latent_probes.encoders.engine import Backend, Engine, Options
from latent_probes.encoders.files import Files
from latent_probes.encoders.hub import listing
from latent_probes.encoders.locations import PEFT, Location, refuse_distributed
from latent_probes.encoders.model_files import BORROWED_TEXT, ModelFiles, TextFiles, need
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.spec import Spec
from latent_probes.encoders.texts import EmbedTexts, TextEngine, TextTower, require_text_space
from latent_probes.errors import NotApplicableError, ProbeError, one_line
from latent_probes.numerics.distances import Array

T = TypeVar("T")

#: Raise this whenever the same files and options would give other outputs.
ENCODING_VERSION = 3
#: The same for text vectors alone.
TEXT_VERSION = 1
ADAPTER = "adapter_config.json"


def _adapter_folder(overlay: Path) -> Path | None:
    folder = overlay.parent if overlay.name.startswith("adapter_") and overlay.is_file() else overlay
    return folder if (folder / ADAPTER).is_file() else None


def wants_weights(spec: Spec) -> bool:
    """Whether the base's own weights are read."""
    return not spec.random and (spec.overlay is None or _adapter_folder(spec.overlay) is not None)


def with_adapter(source: ModelFiles, adapter: Location) -> ModelFiles:
    if source.family != "hugging_face":
        raise ProbeError(
            f"In {source.spec.text}, an adapter needs a transformers base. Merge it with PEFT's "
            "merge_and_unload(), and give the merged state dict as BASE+FILE."
        )
    libraries = [*source.libraries, need("peft", source.spec)]
    return replace(source, libraries=libraries, adapter=[adapter.folder / ADAPTER, *adapter.weights(PEFT)])


def with_overlay(source: ModelFiles, usual: Sequence[str]) -> ModelFiles:
    """Add the FILE of BASE+FILE. In a folder, `usual` names the weights of the base's library."""
    if (overlay := source.spec.overlay) is None:
        return source
    if adapter := _adapter_folder(overlay):
        return with_adapter(source, Location(str(adapter), adapter))
    if overlay.is_dir():
        return replace(source, state=Location(str(overlay), overlay).sentence_transformer().weights(usual))
    if overlay.suffix == ".distcp" or overlay.name == ".metadata":
        refuse_distributed(str(overlay.parent), listing(overlay.parent))
    if overlay.name.endswith(".index.json"):
        return replace(source, state=Location(str(overlay.parent), overlay.parent).weights([overlay.name]))
    return replace(source, state=[overlay])


def _loaded(build: Callable[[ModelFiles, Options], T], source: ModelFiles, options: Options) -> T:
    try:
        from latent_probes.encoders.backends.runtime import loading

        with loading(options):
            return build(source, options)
    except ProbeError:
        raise
    except Exception as error:
        raise ProbeError(
            f"{source.spec.text} could not be loaded ({one_line(error)}). Check that its files are whole and that "
            "its own library can load it."
        ) from error


class _Placement:
    """Where one tower of a model runs. If the device was left to `auto`, it gives up MPS for the CPU when MPS fails."""

    def __init__(self, spec: str, options: Options) -> None:
        self.spec, self.options = spec, options
        #: Why it fell back, once it has.
        self.note = ""

    @property
    def may_fall_back(self) -> bool:
        return self.options.device == "mps" and not self.options.device_is_named

    def falls_back(self, error: Exception) -> bool:
        if not (self.may_fall_back and (fault := mps_fault(error))):
            return False
        self.options = replace(self.options, device="cpu")
        self.note = f"It runs on the CPU, since MPS failed ({fault})."
        say([f"{self.spec}: {self.note}"], past_capture=True)
        return True

    def run(self, work: Callable[[Options], T]) -> T:
        try:
            return work(self.options)
        except Exception as error:
            if not self.falls_back(error):
                raise
        return work(self.options)


def open_checkpoint(source: ModelFiles, opening: Opening) -> CachedEncoder:
    spec, options, store = source.spec, opening.options, opening.store
    if source.feeds_language_model:
        options = options.for_language_model()
    files = Files(source.files + source.also_read)
    facts = source.facts | {"arguments": spec.arguments} if spec.arguments else source.facts
    fingerprint = digest(source.family, files.digests(store, source.files), facts, spec.part, spec.random)
    versions = {name: library_version(name) for name in ["torch", "pillow", "numpy", *source.libraries]}
    readout = None if source.is_tokenizer else options.readout
    placement = _Placement(spec.text, options)
    device = "mps or cpu" if placement.may_fall_back else options.device.partition(":")[0]
    how = [readout, options.dtype, device, options.trust_remote_code]
    key = digest(ENCODING_VERSION, fingerprint, versions, how, *files.digests(store, source.also_read))

    def load(build: Callable[[ModelFiles, Options], T], found: ModelFiles, placed: Options) -> T:
        if not (engine.is_loaded or texts.is_loaded):  # one tower must not push out the other
            opening.make_room()
        return _loaded(build, found, placed)

    def load_image_tower() -> Backend:
        backend: Any = placement.run(partial(load, source.build, source))
        if placement.note:
            backend.description.device = "cpu"
            backend.description.notes.append(placement.note)
        return backend

    def load_text_tower(text: TextFiles, found: ModelFiles) -> EmbedTexts:
        own, tower = _Placement(spec.text, placement.options), lru_cache(1)(partial(load, text.build, found))
        own.run(tower)

        def embed(batch: list[str]) -> Array:
            return own.run(lambda placed: tower(placed)(batch))

        return embed

    def find_text() -> TextTower:
        if isinstance(text := source.text, str):
            raise NotApplicableError(text)
        description = engine.describe()
        require_text_space(description.readout, text.readout)
        files.require_unchanged()
        found = text.find(source, BORROWED_TEXT in description.notes)
        read = Files(found.files + found.also_read)
        tokenizers = [library_version(name) for name in ("tokenizers", "sentencepiece")]
        text_key = digest(key, "text", TEXT_VERSION, read.digests(store, found.files + found.also_read), tokenizers)
        return TextTower(text_key, partial(load_text_tower, text, found), read.require_unchanged)

    engine = Engine(spec.text, key, store, load_image_tower, files.require_unchanged)
    engine.falls_back = placement.falls_back
    texts = TextEngine(spec.text, store, find_text)
    return (CachedTokenizer if source.is_tokenizer else CachedEncoder)(engine, fingerprint, source.notes, texts)
