"""A model's files, as a source found them without importing torch."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latent_probes.encoders.devices import library_version
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.spec import Spec
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import ProbeError, one_line

BORROWED_TEXT = "The file holds no text weights, so text vectors are the base's."


@dataclass
class ModelFiles:
    """Everything that decides a model's output, apart from the run's own options."""

    spec: Spec
    #: The kind of model. It is part of the fingerprint, which baselines hold, so it is never renamed.
    family: str
    libraries: list[str]
    build: Callable[[ModelFiles, Options], Backend]
    folder: Path = field(default_factory=Path)
    configs: list[Path] = field(default_factory=list)
    #: The folder's own weights. None are needed for a random model, or under a whole state dict.
    weights: list[Path] = field(default_factory=list)
    #: A state dict that replaces them, or a PEFT adapter's files that go on top.
    state: list[Path] = field(default_factory=list)
    adapter: list[Path] = field(default_factory=list)
    #: Files in the cache key but not in the fingerprint: a tokenizer's, or data beside a model's own code.
    also_read: list[Path] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    feeds_language_model: bool = False
    is_tokenizer: bool = False
    #: Its text tower, or why text vectors cannot be had.
    text: TextFiles | str = "it has no text tower"

    @property
    def files(self) -> list[Path]:
        return self.configs + self.weights + self.state + self.adapter


@dataclass(frozen=True)
class TextFiles:
    #: The readout that lies in the text tower's space.
    readout: str
    #: Adds the tokenizer's files, and the base's weights if asked. It may download them.
    find: Callable[[ModelFiles, bool], ModelFiles]
    build: Callable[[ModelFiles, Options], EmbedTexts]


def need(library: str, spec: Spec) -> str:
    if library_version(library) is None:
        raise ProbeError(f"{spec.text} needs {library}, which is not installed. Run: pip install {library}")
    return library


def read_json(file: Path, kind: type = dict) -> Any:
    try:
        return kind(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ProbeError(f"{file} is not a readable JSON object ({one_line(error)}). Save it again.") from error
