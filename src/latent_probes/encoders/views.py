"""Encoders that rest on another's forward passes: one of its blocks, or a map of its vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from latent_probes.encoders.base import Description, Encoder, Images, require_finite
from latent_probes.encoders.cache import digest
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.stand_in import StandIn
from latent_probes.errors import EncoderError, ProbeError
from latent_probes.numerics.distances import Array, unit


class View(Encoder):
    """`key` tells it from the base and from the base's other views."""

    def __init__(self, base: Encoder, key: str) -> None:
        self.base, self.key, self.spec, self.fingerprint = base, key, base.spec, base.fingerprint

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """What the base does meanwhile is counted here instead, so that a run counts each forward pass once."""
        passes, hits = self.base.forward_passes, self.base.cache_hits
        try:
            yield
        finally:
            self.forward_passes += self.base.forward_passes - passes
            self.cache_hits += self.base.cache_hits - hits
            self.base.forward_passes, self.base.cache_hits = passes, hits

    @property
    def batch_size(self) -> int:
        return self.base.batch_size

    @property
    def keeps_waiting(self) -> bool:
        return self.base.keeps_waiting

    def prepare_early(self, images: Images) -> None:
        self.base.prepare_early(images)

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        return self.base.remember(compute, self.key, *parts)

    def release(self) -> None:
        self.base.release()


class BlockView(View):
    def __init__(self, base: Encoder, engine: Engine, readout: str, patches: str | None) -> None:
        """`readout` and `patches` are the kinds of this block's outputs."""
        super().__init__(base, readout)
        self._engine, self._patches = engine, patches

    def embed(self, images: Images) -> Array:
        with self._counted():
            return self._engine.arrays(images, self.key)

    def patches(self, images: Images) -> Array:
        if self._patches is None:
            return super().patches(images)
        with self._counted():
            return self._engine.arrays(images, self._patches)

    def describe(self) -> Description:
        outputs = ["patches", "vector"] if self._patches else ["vector"]
        return replace(self.base.describe(), readout=self.key, outputs=outputs)

    def prefetch(self, images: Images, *, patches: bool = False) -> None:
        with self._counted():
            self._engine.prefetch(images, self._patches if patches and self._patches else self.key)


class MappedEncoder(View):
    """The base's image and text vectors through a map, and made unit. Its patches are the base's.

    `apply` maps (n, d) to (n, k), each row by itself. Text vectors go through `prepare_text` before it.
    `key` changes whenever either does.
    """

    def __init__(
        self,
        base: Encoder,
        apply: Callable[[Array], Array],
        *,
        spec: str,
        key: str,
        prepare_text: Callable[[Array], Array] = np.asarray,
    ) -> None:
        if isinstance(base, StandIn):
            raise ProbeError(f"{spec}: the stand-in's codes change with each set of images. Map another encoder.")
        super().__init__(base, key)
        self.spec, self._apply, self._prepare_text = spec, apply, prepare_text
        self.fingerprint = base.fingerprint and digest(base.fingerprint, key)
        self.fitted_on, self.notes = base.fitted_on, list[str]()

    def _mapped(self, vectors: Array) -> Array:
        mapped = np.asarray(self._apply(vectors.copy()), np.float64)
        require_finite(self.spec, mapped)
        if not mapped.any(axis=1).all():
            raise EncoderError(f"{self.spec} has collapsed: its map gives a zero vector. Check the map.")
        return unit(mapped).astype(np.float32)

    def embed(self, images: Images) -> Array:
        with self._counted():
            return self._mapped(self.base.embed(images))

    def patches(self, images: Images) -> Array:
        with self._counted():
            return self.base.patches(images)

    def embed_text(self, texts: Sequence[str]) -> Array:
        return self._mapped(self._prepare_text(self.base.embed_text(texts)))

    def text_key(self) -> str:
        return self.base.text_key()

    def describe(self) -> Description:
        with self._counted():
            own = self.base.describe()
        outputs = [kind for kind in own.outputs if kind in ("patches", "vector")]
        return replace(own, outputs=outputs, scales=[], notes=own.notes + self.notes)

    def prefetch(self, images: Images, *, patches: bool = False) -> None:
        with self._counted():
            self.base.prefetch(images, patches=patches)
