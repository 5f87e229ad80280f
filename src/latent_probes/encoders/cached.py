"""The `Encoder` and `Tokenizer` of a model that runs behind the cache, and the cache of its text vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.common.parallel import chunks
from latent_probes.encoders.base import BLOCK, NO_BLOCKS, Description, EmbedTexts, Encoder, Images, Tokenizer
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.checks import require_finite
from latent_probes.encoders.engine import Engine, LazyModel, never_retry
from latent_probes.encoders.views import BlockView
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError, one_line
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.patch_matches import PatchMatches
from latent_probes.numerics.tokens import TokenSet, flatten

_TEXT_BATCH_SIZE = 16


@dataclass(frozen=True)
class TextTower:
    """A text tower that is not yet loaded. The fields are like the arguments of `Engine`."""

    #: Covers everything that a text vector depends on, apart from the text.
    key: str
    build: Callable[[], EmbedTexts]
    require_unchanged: Callable[[], None] = lambda: None
    should_retry: Callable[[Exception], bool] = never_retry


class TextEngine:
    """Text vectors behind the cache. The tower is loaded at the first cache miss."""

    def __init__(self, spec: str, store: Cache, find_tower: Callable[[], TextTower]) -> None:
        """`find_tower` may download a tokenizer, so it is called only when text is first needed."""
        self._spec, self._store, self._find_tower = spec, store, find_tower
        self._model = LazyModel(self._load_tower, lambda error: self.tower.should_retry(error))

    @cached_property
    def tower(self) -> TextTower:
        return self._find_tower()

    @property
    def is_loaded(self) -> bool:
        return self._model.loaded is not None

    def release(self) -> None:
        self._model.release()

    def vectors(self, texts: Sequence[str]) -> Array:
        """Unit float32 vectors, (n, d)."""
        tower_key = self.tower.key
        texts = list(texts) if isinstance(texts, list | tuple | np.ndarray) else []
        if not texts or not all(isinstance(text, str) for text in texts):
            raise ProbeError('embed_text takes a non-empty list of strings, such as ["a red circle"].')
        keys = {text: f"{tower_key}/{digest(text)}/text" for text in texts}
        cached = {text: self._store.get(key) for text, key in keys.items()}
        vectors = {text: vector for text, vector in cached.items() if vector is not None}
        for batch in chunks([text for text in keys if text not in vectors], _TEXT_BATCH_SIZE):
            vectors.update(zip(batch, self._compute(batch), strict=True))
            self._store.put({keys[text]: vectors[text] for text in batch})
        return np.stack([vectors[text] for text in texts])

    def _load_tower(self) -> EmbedTexts:
        self.tower.require_unchanged()
        return self.tower.build()

    def _compute(self, texts: list[str]) -> Array:
        self._model.get()  # outside the `try`, since a failure to load has its own message
        try:
            vectors = self._model.run(lambda embed: embed(texts))
        except ProbeError:
            raise
        except Exception as error:
            raise EncoderError(
                f"The text tower of {self._spec} raised {one_line(error)}. Check that its tokenizer is its own."
            ) from error
        require_finite(self._spec, vectors)
        if not vectors.any(axis=1).all():
            raise EncoderError(f"The text tower of {self._spec} gives a zero vector. Check its weights.")
        self.tower.require_unchanged()
        return unit(vectors).astype(np.float32)


class CachedEncoder(Encoder):
    """An encoder whose images go through an `Engine`, and whose texts go through a `TextEngine`."""

    def __init__(
        self, engine: Engine, fingerprint: str | None, notes: list[str] | None = None, texts: TextEngine | None = None
    ) -> None:
        """Without `texts`, the text tower is the backend's own, if it has one."""
        self.engine, self.spec, self.fingerprint = engine, engine.spec, fingerprint
        self._notes = notes or []
        self._texts = texts or TextEngine(engine.spec, engine.store, self._backend_text_tower)
        self._views: dict[int, BlockView] = {}
        engine.count = self._count

    def _count(self, forward_passes: int, cache_hits: int) -> None:
        self.forward_passes += forward_passes
        self.cache_hits += cache_hits

    @property
    def batch_size(self) -> int:
        return self.engine.batch_size

    @property
    def worth_overlapping(self) -> bool:
        return self.engine.worth_overlapping

    def embed(self, images: Images) -> Array:
        return self.engine.arrays(images, "vector")

    def patches(self, images: Images) -> Array:
        return self.engine.arrays(images, "patches")

    def match_patches(self, image: Image.Image, other: Image.Image, later: Images = ()) -> PatchMatches:
        return self.engine.match_patches(image, [other, *later], "patches")

    def embed_text(self, texts: Sequence[str]) -> Array:
        return self._texts.vectors(texts)

    def _backend_text_tower(self) -> TextTower:
        return TextTower(digest(self.engine.key, "text"), lambda: self.engine.backend.text_tower())

    def _block_readouts(self) -> list[str]:
        """The name of each block's vector, such as "block 3 cls"."""
        readouts = [kind for kind in self.engine.block_outputs() if not kind.endswith("patches")]
        if not readouts:
            raise NotApplicableError(NO_BLOCKS)
        return readouts

    def depth(self) -> int:
        return len(self._block_readouts())

    def layers(self, blocks: Sequence[int]) -> dict[int, Encoder]:
        readouts = self._block_readouts()
        if absent := [block for block in blocks if block not in range(1, len(readouts) + 1)]:
            raise ProbeError(f"{self.spec} has no block {absent[0]!r}. Choose from 1 to {len(readouts)}.")
        for block in set(blocks) - self._views.keys():
            patches = f"{BLOCK}{block} patches"
            has_grid = patches in self.engine.block_outputs()
            self._views[block] = BlockView(self, self.engine, readouts[block - 1], patches if has_grid else None)
        self.engine.blocks.update(blocks)
        self.engine.store.expect_outputs(1 + len(self.engine.blocks))
        return {block: self._views[block] for block in blocks}

    def readouts(self, images: Images) -> dict[str, Array]:
        kinds = [kind for kind in self.describe().outputs if kind.startswith("readout:")]
        others = {kind.removeprefix("readout:"): self.engine.arrays(images, kind) for kind in kinds}
        return others | super().readouts(images)

    def describe(self) -> Description:
        description = self.engine.describe()
        return replace(description, notes=description.notes + self._notes)

    def uncached(self, images: Images) -> Images:
        return self.engine.uncached(images)

    def preprocess_ahead(self, images: Images) -> None:
        self.engine.preprocess_ahead(images)

    def prefetch(self, images: Images, *, patches: bool = False) -> None:
        self.engine.prefetch(images, "patches" if patches and "patches" in self.describe().outputs else "vector")

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        return self.engine.cached_value(compute, *parts)

    def release(self) -> None:
        self._texts.release()
        self.engine.release()


class CachedTokenizer(CachedEncoder, Tokenizer):
    """A cached tokenizer. Its backend also has `codebook()` and `decode(maps)`, and its patches are code vectors."""

    _codebook: Array | None = None

    def tokenize(self, images: Images) -> TokenSet:
        flat, sides = self.engine.arrays(images, "tokens"), self.describe().scales
        scales = np.split(flat, np.cumsum([side * side for side in sides])[:-1], axis=1)
        maps = [scale.reshape(-1, side, side) for scale, side in zip(scales, sides, strict=True)]
        if self._codebook is None:
            self._codebook = self.engine.cached_array(lambda backend: backend.codebook(), "codebook")
        return TokenSet(maps, self._codebook)

    def decode(self, tokens: TokenSet) -> list[Image.Image]:
        def decode_one(maps: list[Array]) -> Array:
            return self.engine.cached_array(lambda backend: backend.decode(maps), "decoded", flatten(maps).tolist())

        return [Image.fromarray(decode_one(tokens.of(index))) for index in range(len(tokens.maps[0]))]
