"""Text vectors behind the cache. The text tower is loaded when the cache first fails to answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from latent_probes.common.progress import chunks
from latent_probes.encoders.base import require_finite
from latent_probes.encoders.cache import Cache, digest
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError, one_line
from latent_probes.numerics.distances import Array, unit

EmbedTexts: TypeAlias = Callable[[list[str]], Array]

_BATCH_SIZE = 16


@dataclass(frozen=True)
class TextTower:
    #: It covers everything but the text that a vector depends on.
    key: str
    build: Callable[[], EmbedTexts]
    still_valid: Callable[[], None] = lambda: None


def require_text_space(readout: str, shared: str) -> None:
    if readout != shared:
        raise NotApplicableError(f"its {readout} readout is not in the text tower's space, as {shared} is")


class TextEngine:
    def __init__(self, spec: str, store: Cache, find: Callable[[], TextTower]) -> None:
        self._spec, self._store, self._find = spec, store, find
        self._embed: EmbedTexts | None = None

    @cached_property
    def tower(self) -> TextTower:
        return self._find()

    @property
    def is_loaded(self) -> bool:
        return self._embed is not None

    def release(self) -> None:
        self._embed = None

    def vectors(self, texts: Sequence[str]) -> Array:
        key = self.tower.key
        given = list(texts) if isinstance(texts, list | tuple | np.ndarray) else []
        if not given or not all(isinstance(text, str) for text in given):
            raise ProbeError('embed_text takes a non-empty list of strings, such as ["a red circle"].')
        entries = {text: f"{key}/{digest(text)}/text" for text in given}
        found = {text: hit for text, entry in entries.items() if (hit := self._store.get(entry)) is not None}
        for batch in chunks([text for text in entries if text not in found], _BATCH_SIZE):
            fresh = dict(zip(batch, self._compute(batch), strict=True))
            self._store.put({entries[text]: vector for text, vector in fresh.items()})
            found |= fresh
        return np.stack([found[text] for text in given])

    def _compute(self, texts: list[str]) -> Array:
        if self._embed is None:
            self.tower.still_valid()
            self._embed = self.tower.build()
        try:
            vectors = self._embed(texts)
        except ProbeError:
            raise
        except Exception as error:
            raise EncoderError(
                f"The text tower of {self._spec} raised {one_line(error)}. Check that its tokenizer is its own."
            ) from error
        require_finite(self._spec, vectors)
        if not vectors.any(axis=1).all():
            raise EncoderError(f"The text tower of {self._spec} gives a zero vector. Check its weights.")
        self.tower.still_valid()
        return unit(vectors).astype(np.float32)
