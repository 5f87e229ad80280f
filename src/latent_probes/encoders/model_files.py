"""A model's files: finding them in a folder or on the hub, and hashing them. Nothing here imports torch."""

from __future__ import annotations

import hashlib
import json
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from latent_probes.encoders.base import Backend, EmbedTexts
from latent_probes.encoders.cache import Cache, digest, library_version
from latent_probes.encoders.devices import Options
from latent_probes.encoders.hub import Chooser, FileNames, MissingFileError, Repository, list_files
from latent_probes.encoders.spec import Spec, existing_path
from latent_probes.errors import NotApplicableError, ProbeError, listed, one_line

#: A file younger than this is hashed every time: it could change again without its timestamps changing.
_SETTLED_SECONDS = 3
#: The names of each library's weight files, in the order in which it looks for them.
TRANSFORMERS = ("model.safetensors", "pytorch_model.bin")
DIFFUSERS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
PEFT = ("adapter_model.safetensors", "adapter_model.bin")
_OPEN_CLIP = ("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors", "open_clip_pytorch_model.bin")
OPEN_CLIP = (*_OPEN_CLIP, "open_clip_pytorch_model.pth", *TRANSFORMERS)
TIMM = (*TRANSFORMERS, "pytorch_model.pth", "model.pth", *_OPEN_CLIP)
#: The files of a text tokenizer.
_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model", "vocab.txt")
_TOKENIZER = (*_VOCABULARIES, "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json")
#: A note in the description, which also tells `open_checkpoint` to load the base's text tower.
BORROWED_TEXT = "The file holds no text weights, so text vectors are the base's."


@dataclass
class ModelFiles:
    """Everything that decides a model's output, apart from the run's own options."""

    spec: Spec
    #: The kind of model. Never rename one: it is part of the fingerprint, which baselines store.
    family: str
    #: The distributions whose versions are part of the cache key.
    libraries: list[str]
    build: Callable[[ModelFiles, Options], Backend]
    folder: Path = field(default_factory=Path)
    configs: list[Path] = field(default_factory=list)
    #: The base's own weights. Empty for a random model, or if `state` replaces them.
    weights: list[Path] = field(default_factory=list)
    #: The state dict of BASE+FILE.
    state: list[Path] = field(default_factory=list)
    #: The config and weights of a PEFT adapter.
    adapter: list[Path] = field(default_factory=list)
    #: Files in the cache key but not in the fingerprint: a tokenizer's, or data beside a model's own code.
    also_read: list[Path] = field(default_factory=list)
    #: JSON values that the backend needs, and that are part of the fingerprint.
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    feeds_language_model: bool = False
    is_tokenizer: bool = False
    #: How to load the text tower, or the reason why there is none.
    text: TextFiles | str = "it has no text tower"

    @property
    def fingerprinted(self) -> list[Path]:
        """The files whose content makes the fingerprint."""
        return self.configs + self.weights + self.state + self.adapter


@dataclass(frozen=True)
class TextFiles:
    """How to find and load a model's text tower, once text is needed."""

    #: The image readout that is in the text tower's space.
    readout: str
    #: Returns the model's files with the tokenizer's added, which it may download. If its second argument is true, the
    #: base's weights replace the checkpoint's.
    find: Callable[[ModelFiles, bool], ModelFiles]
    build: Callable[[ModelFiles, Options], EmbedTexts]


def require_library(library: str, spec: Spec) -> str:
    """Return the library's name, or raise with the command that installs it."""
    if library_version(library) is None:
        raise ProbeError(f"{spec.text} needs {library}, which is not installed. Run: pip install {library}")
    return library


def read_json(file: Path, container: type = dict) -> Any:
    try:
        return container(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ProbeError(f"{file} is not a readable JSON object ({one_line(error)}). Save it again.") from error


def _stat_signature(file: Path) -> tuple[int, ...]:
    """A tuple that changes whenever the file does. It includes ctime which, unlike mtime, cannot be set back."""
    try:
        stat = file.stat()
    except OSError:
        return ()
    return stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino


class FileSnapshot:
    """Hashes files, and detects any change to them after the snapshot was made."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._signatures = {file: _stat_signature(file) for file in files}

    def digests(self, store: Cache, files: Sequence[Path]) -> list[str]:
        """The SHA-256 of each file. It is cached by path and timestamps, so a warm run reads no weights."""
        return [self._digest(file, store) for file in dict.fromkeys(files)]

    def _digest(self, file: Path, store: Cache) -> str:
        def hash_content() -> str:
            try:
                with file.open("rb") as stream:
                    content = hashlib.file_digest(stream, "sha256").hexdigest()
            except OSError as error:
                raise ProbeError(f"Cannot read {file} ({one_line(error)}). Check the path.") from error
            self.require_unchanged()
            return content

        signature = self._signatures[file]
        if not signature or time.time() - signature[0] / 1e9 < _SETTLED_SECONDS:
            return hash_content()
        return store.json_value(digest("file", str(file.resolve()), signature), hash_content)

    def require_unchanged(self) -> None:
        for file, signature in self._signatures.items():
            if _stat_signature(file) != signature:
                raise ProbeError(f"{file} changed while it was being probed. Run again once it is fully written.")


@dataclass(frozen=True)
class Location:
    """A local folder or a hub repository, with methods that find the files that a library would read there."""

    name: str
    root: Path | Repository
    subfolder: str = ""

    @classmethod
    def of(cls, folder: Path) -> Location:
        return cls(str(folder), folder)

    @property
    def folder(self) -> Path:
        """The local folder. For a repository, it holds only the files that have been fetched so far."""
        return (self.root if isinstance(self.root, Path) else self.root.folder) / self.subfolder

    @property
    def notes(self) -> list[str]:
        return [] if isinstance(self.root, Path) else self.root.notes

    def within(self, subfolder: str) -> Location:
        """A subfolder of the same root."""
        return replace(self, subfolder=f"{subfolder.strip('/')}/" if subfolder else "")

    def fetch(self, choose: Chooser) -> list[Path]:
        """The local paths of the files that `choose` picks, downloaded if need be. Absent ones are left out."""
        if isinstance(self.root, Repository):
            return self.root.fetch(choose, self.subfolder)
        names = FileNames(lambda name: (self.folder / name).is_file(), lambda: list_files(self.folder))
        return [self.folder / name for name in choose(names) if name in names]

    def files(self, names: Sequence[str], remedy: str) -> list[Path]:
        """The local paths of files that must all exist."""

        def choose(present: FileNames) -> list[str]:
            if absent := [name for name in names if name not in present]:
                raise MissingFileError(f"{self.name} has no {listed(absent, 2)}. {remedy}")
            return list(names)

        return self.fetch(choose)

    def weights(self, weight_names: Sequence[str]) -> list[Path]:
        """The first of these weight files that exists. If it is sharded, its index and all of its shards."""

        def choose(names: FileNames) -> list[str]:
            for name in weight_names:
                for candidate in (name, f"{name}.index.json"):
                    if candidate in names:
                        return [candidate]
                if any(other.startswith(f"{PurePosixPath(name).stem}-0") for other in names):
                    raise MissingFileError(f"{self.name} has shards, but lacks {name}.index.json. Copy it again.")
            refuse_distributed_checkpoint(self.name, names)
            raise MissingFileError(
                f"{self.name} has no weights ({weight_names[0]} or the like). Save the model there again."
            )

        [file] = self.fetch(choose)
        if file.suffix != ".json":
            return [file]
        shards = sorted(set(read_json(file).get("weight_map", {}).values()))
        return [file, *self.files(shards, f"It needs all {len(shards)} of its shards. Copy it again.")]

    def tokenizer(self, remedy: str) -> list[Path]:
        """The files of the text tokenizer. Without them, text probes do not apply."""

        def choose(names: FileNames) -> list[str]:
            present = [name for name in _TOKENIZER if name in names]
            has_vocabulary = set(_VOCABULARIES) & set(present) or {"vocab.json", "merges.txt"} <= set(present)
            # tokenizer_config.json is downloaded last, so an earlier download that has it is complete.
            if not has_vocabulary or "tokenizer_config.json" not in names:
                raise MissingFileError(f"{self.name} has no tokenizer files; {remedy}")
            return [*present, "config.json", "tokenizer_config.json"]

        try:
            files = self.fetch(choose)
        except MissingFileError as error:
            raise NotApplicableError(str(error)) from error
        if "tokenizer_class" not in read_json(files[-1]):  # then config.json decides the class, as for BERT
            with suppress(MissingFileError):
                files += self.files(["config.json"], remedy)
        return files

    def sentence_transformer(self) -> Location:
        """In a sentence-transformers folder, the subfolder that holds the model. Otherwise this location."""
        files = self.fetch(lambda _: ["modules.json"])
        modules = read_json(files[0], list) if files else []
        if unsupported := [module["type"] for module in modules[1:] if not module["type"].endswith("Normalize")]:
            raise ProbeError(
                f"{self.name} passes its model's output through {listed(unsupported)}, which only "
                "sentence-transformers can run. Wrap its encode() in a py: factory."
            )
        return self.within(modules[0]["path"]) if modules else self

    def encode_settings(self) -> dict[str, Any]:
        """The settings of a sentence-transformers folder that make `encode()` differ from the bare model."""

        def read(location: Location, name: str) -> dict[str, Any]:
            with suppress(MissingFileError):
                return dict(read_json(location.files([name], "")[0]))
            return {}

        config = read(self, "config_sentence_transformers.json")
        width = config.get("truncate_dim")
        if width is not None and (type(width) is not int or width < 1):
            raise ProbeError(f"{self.name} has a truncate_dim of {width!r}. Make it a whole number above 0, or null.")
        processing = read(self.sentence_transformer(), "sentence_bert_config.json").get("processing_kwargs") or {}
        settings = {
            "truncate_dim": width,
            "prompt": (config.get("prompts") or {}).get(config.get("default_prompt_name")),
            "processing_kwargs": processing.get("image"),
        }
        return {name: value for name, value in settings.items() if value}


def refuse_distributed_checkpoint(where: str, names: Iterable[str]) -> None:
    """Raise if these are the files of a checkpoint split across workers, and say how to join them."""
    if shard := next((name for name in names if name.endswith(".distcp")), None):
        folder = shlex.quote(str(Path(where, shard).parent))
        raise MissingFileError(
            f"{where} is a distributed checkpoint, whose metadata is a pickle. If you trust it, run `python -m "
            f"torch.distributed.checkpoint.format_utils dcp_to_torch {folder} weights.pth`, and give BASE+weights.pth."
        )
    if any(name.endswith("_optim_states.pt") for name in names):
        raise MissingFileError(
            f"{where} is a DeepSpeed ZeRO checkpoint, split among its workers. Join it with the zero_to_fp32.py that "
            "was saved with it, and give the result as BASE+FILE."
        )


def model_folder(target: str, root: Path) -> Path | None:
    """The existing path that a timm or open_clip name refers to. It may have their `local-dir:` prefix."""
    path = existing_path(target.removeprefix("local-dir:"), root)
    if target.startswith("local-dir:") and not path:
        raise ProbeError(f"{target!r} names no folder with a model's configuration in it. Check the path.")
    return path
