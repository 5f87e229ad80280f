"""The public face of a model that runs on an `Engine`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.encoders.base import NO_BLOCKS, Description, Encoder, Images, Tokenizer
from latent_probes.encoders.cache import digest
from latent_probes.encoders.engine import BLOCK, Engine
from latent_probes.encoders.texts import EmbedTexts, TextEngine, TextTower
from latent_probes.encoders.views import BlockView
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.tokens import TokenSet, flatten


class CachedEncoder(Encoder):
    def __init__(
        self, engine: Engine, fingerprint: str | None, notes: list[str] | None = None, texts: TextEngine | None = None
    ) -> None:
        """Without `texts`, the text tower is the backend's own, if it has one."""
        self.engine, self.spec, self.fingerprint = engine, engine.spec, fingerprint
        self._notes = notes or []
        self._texts = texts or TextEngine(engine.spec, engine.store, self._own_text_tower)
        self._views: dict[int, BlockView] = {}
        engine.count = self._count

    def _count(self, forward_passes: int, cache_hits: int) -> None:
        self.forward_passes += forward_passes
        self.cache_hits += cache_hits

    @property
    def batch_size(self) -> int:
        return self.engine.batch_size

    @property
    def keeps_waiting(self) -> bool:
        return self.engine.keeps_waiting

    def embed(self, images: Images) -> Array:
        return self.engine.arrays(images, "vector")

    def patches(self, images: Images) -> Array:
        return self.engine.arrays(images, "patches")

    def embed_text(self, texts: Sequence[str]) -> Array:
        return self._texts.vectors(texts)

    def text_key(self) -> str:
        return self._texts.tower.key

    def _own_text_tower(self) -> TextTower:
        def build() -> EmbedTexts:
            return self.engine.backend.text_tower()

        return TextTower(digest(self.engine.key, "text"), build)

    def _block_vectors(self) -> list[str]:
        if not (kinds := [kind for kind in self.engine.block_outputs() if not kind.endswith("patches")]):
            raise NotApplicableError(NO_BLOCKS)
        return kinds

    def depth(self) -> int:
        return len(self._block_vectors())

    def layers(self, blocks: Sequence[int]) -> dict[int, Encoder]:
        readouts = self._block_vectors()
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

    def prepare_early(self, images: Images) -> None:
        self.engine.prepare_early(images)

    def prefetch(self, images: Images, *, patches: bool = False) -> None:
        self.engine.prefetch(images, "patches" if patches and "patches" in self.describe().outputs else "vector")

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        return self.engine.fact(compute, *parts)

    def release(self) -> None:
        self._texts.release()
        self.engine.release()


class CachedTokenizer(CachedEncoder, Tokenizer):
    """Its backend also has `codebook()` and `decode(maps)`. Its patches are the quantised latent."""

    _codebook: Array | None = None

    def tokenize(self, images: Images) -> TokenSet:
        flat, sides = self.engine.arrays(images, "tokens"), self.describe().scales
        parts = np.split(flat, np.cumsum([side * side for side in sides])[:-1], axis=1)
        if self._codebook is None:
            self._codebook = self.engine.memo(lambda backend: backend.codebook(), "codebook")
        return TokenSet([p.reshape(-1, s, s) for p, s in zip(parts, sides, strict=True)], self._codebook)

    def decode(self, tokens: TokenSet) -> list[Image.Image]:
        def one(maps: list[Array]) -> Array:
            return self.engine.memo(lambda backend: backend.decode(maps), "decoded", flatten(maps).tolist())

        return [Image.fromarray(one(tokens.of(i))) for i in range(len(tokens.maps[0]))]
