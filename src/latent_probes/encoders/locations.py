"""A folder or a hub repository, and which of its files a library would read."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from latent_probes.encoders.hub import Chooser, FileNames, MissingFileError, Repository, listing
from latent_probes.encoders.model_files import read_json
from latent_probes.encoders.spec import local
from latent_probes.errors import NotApplicableError, ProbeError, listed

#: The names of each library's weights, in the order in which it looks for them.
TRANSFORMERS = ("model.safetensors", "pytorch_model.bin")
DIFFUSERS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
PEFT = ("adapter_model.safetensors", "adapter_model.bin")
_OPEN_CLIP = ("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors", "open_clip_pytorch_model.bin")
OPEN_CLIP = (*_OPEN_CLIP, "open_clip_pytorch_model.pth", *TRANSFORMERS)
TIMM = (*TRANSFORMERS, "pytorch_model.pth", "model.pth", *_OPEN_CLIP)

_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model", "vocab.txt")
_TOKENIZER = (*_VOCABULARIES, "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json")


@dataclass(frozen=True)
class Location:
    name: str
    root: Path | Repository
    subfolder: str = ""

    @property
    def folder(self) -> Path:
        """For a repository, it holds what has been fetched so far."""
        return (self.root if isinstance(self.root, Path) else self.root.folder) / self.subfolder

    @property
    def notes(self) -> list[str]:
        return [] if isinstance(self.root, Path) else self.root.notes

    def within(self, subfolder: str) -> Location:
        return replace(self, subfolder=f"{subfolder.strip('/')}/" if subfolder else "")

    def fetch(self, choose: Chooser) -> list[Path]:
        if isinstance(self.root, Repository):
            return self.root.fetch(choose, self.subfolder)
        names = FileNames(lambda name: (self.folder / name).is_file(), lambda: listing(self.folder))
        return [self.folder / name for name in choose(names) if name in names]

    def files(self, names: Sequence[str], remedy: str) -> list[Path]:
        def choose(present: FileNames) -> list[str]:
            if absent := [name for name in names if name not in present]:
                raise MissingFileError(f"{self.name} has no {listed(absent, 2)}. {remedy}")
            return list(names)

        return self.fetch(choose)

    def weights(self, usual: Sequence[str]) -> list[Path]:
        """The first of the usual files that is there, or its index and every shard that the index names."""

        def choose(names: FileNames) -> list[str]:
            for name in usual:
                if present := next((n for n in (name, f"{name}.index.json") if n in names), None):
                    return [present]
                if any(n.startswith(f"{PurePosixPath(name).stem}-0") for n in names):
                    raise MissingFileError(f"{self.name} has shards, but lacks {name}.index.json. Copy it again.")
            refuse_distributed(self.name, names)
            raise MissingFileError(f"{self.name} has no weights ({usual[0]} or the like). Save the model there again.")

        [file] = self.fetch(choose)
        if file.suffix != ".json":
            return [file]
        shards = sorted(set(read_json(file).get("weight_map", {}).values()))
        return [file, *self.files(shards, f"It needs all {len(shards)} of its shards. Copy it again.")]

    def tokenizer(self, remedy: str) -> list[Path]:
        def choose(names: FileNames) -> list[str]:
            present = [name for name in _TOKENIZER if name in names]
            has_vocabulary = set(_VOCABULARIES) & set(present) or {"vocab.json", "merges.txt"} <= set(present)
            if not has_vocabulary or "tokenizer_config.json" not in names:  # asked for last: it marks a whole download
                raise MissingFileError(f"{self.name} has no tokenizer files; {remedy}")
            return [*present, "config.json", "tokenizer_config.json"]

        try:
            files = self.fetch(choose)
        except MissingFileError as error:
            raise NotApplicableError(str(error)) from error
        if "tokenizer_class" not in read_json(files[-1]):  # then the model's type decides, as for BERT
            with suppress(MissingFileError):
                files += self.files(["config.json"], remedy)
        return files

    def sentence_transformer(self) -> Location:
        """The model's own subfolder, where this is a sentence-transformers folder."""
        found = self.fetch(lambda _: ["modules.json"])
        modules = read_json(found[0], list) if found else []
        if later := [m["type"] for m in modules[1:] if not m["type"].endswith("Normalize")]:
            raise ProbeError(
                f"{self.name} passes its model's output through {listed(later)}, which only sentence-transformers "
                "can run. Wrap its encode() in a py: factory."
            )
        return self.within(modules[0]["path"]) if modules else self

    def encode_settings(self) -> dict[str, Any]:
        """In a sentence-transformers folder, the saved settings by which `encode()` differs from the bare model."""

        def read(location: Location, name: str) -> dict[str, Any]:
            with suppress(MissingFileError):
                return dict(read_json(location.files([name], "")[0]))
            return {}

        own = read(self, "config_sentence_transformers.json")
        width = own.get("truncate_dim")
        if width is not None and (type(width) is not int or width < 1):
            raise ProbeError(f"{self.name} has a truncate_dim of {width!r}. Make it a whole number above 0, or null.")
        processing = read(self.sentence_transformer(), "sentence_bert_config.json").get("processing_kwargs") or {}
        settings = {
            "truncate_dim": width,
            "prompt": (own.get("prompts") or {}).get(own.get("default_prompt_name")),
            "processing_kwargs": processing.get("image"),
        }
        return {name: value for name, value in settings.items() if value}


def refuse_distributed(where: str, names: Iterable[str]) -> None:
    """Reading one means running the pickle that describes it."""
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
    """The path in a timm or open_clip name, which may start with their `local-dir:`."""
    path = local(target.removeprefix("local-dir:"), root)
    if target.startswith("local-dir:") and not path:
        raise ProbeError(f"{target!r} names no folder with a model's configuration in it. Check the path.")
    return path
