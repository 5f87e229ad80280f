"""A model's preprocessed inputs, held between being prepared and being used, or for a whole training run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image

from latent_probes.encoders.base import Images

Prepare = Callable[[Images], Sequence[Any]]


class Inputs:
    """By the digest of the image. The first `limit` bytes of them are kept for good.

    Every evaluation reads the same images in the same order, so making room for later ones would only lose them all.
    """

    def __init__(self, limit: int = 0) -> None:
        self.limit, self.size = limit, 0
        self._kept: dict[str, Any] = {}
        self._early: dict[str, Any] = {}

    def holds(self, digest: str) -> bool:
        return digest in self._kept

    def take(self, prepare: Prepare, images: Mapping[str, Image.Image]) -> list[Any]:
        found = {digest: self._kept.get(digest, self._early.pop(digest, None)) for digest in images}
        if missing := [digest for digest, one in found.items() if one is None]:
            found.update(zip(missing, prepare([images[digest] for digest in missing]), strict=True))
        for digest, one in found.items():
            self._keep(digest, one)
        return list(found.values())

    def prepare_early(self, prepare: Prepare, images: Mapping[str, Image.Image], most: int) -> None:
        """Some may never be taken, so only the newest `most` are held."""
        if missing := [digest for digest in images if digest not in self._kept and digest not in self._early]:
            self._early.update(zip(missing, prepare([images[digest] for digest in missing]), strict=True))
        for digest in list(self._early)[:-most]:
            self._early.pop(digest, None)

    def forget_early(self) -> None:
        self._early.clear()

    def _keep(self, digest: str, prepared: Any) -> None:
        if self.limit and digest not in self._kept:
            size = sum(tensor.nbytes for tensor in prepared.values())
            if self.size + size <= self.limit:
                self._kept[digest] = prepared
                self.size += size
