"""An encoder from a Python object: what a factory returns, or a callable that is already in memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from latent_probes.encoders.base import CUSTOM, Description, Images, require_width
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.cached import CachedEncoder, CachedTokenizer
from latent_probes.encoders.engine import Engine, Options, Outputs
from latent_probes.encoders.redaction import without_secrets
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.tokens import TokenSet
from latent_probes.stimuli.study import ANCHORS


def _numpy(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    return np.array([_numpy(item) for item in value]) if isinstance(value, list | tuple) else np.asarray(value)


def _copies(images: Images) -> list[Any]:
    """The user's code may well change them in place, and a batch may be run again."""
    return [image.copy() for image in images]


def _infer(model: Any, run: Callable[[], Any]) -> Any:
    if "torch" not in sys.modules:
        return run()
    from latent_probes.encoders.backends.precision import infer

    return infer(getattr(model, "__self__", model), run)


class CallableBackend:
    """A callable (or `.embed`) from images to vectors, perhaps with `.patches`; or `.tokens` and `.codebook`."""

    def __init__(self, spec: str, model: Any, options: Options) -> None:
        self.spec, self.model, self.batch_size = spec, model, options.batch_size or 8
        self.is_tokenizer = callable(getattr(model, "tokens", None))
        if self.is_tokenizer and not hasattr(model, "codebook"):
            raise ProbeError(f"{spec} has tokens() but no codebook. Add one, as a (codes, d) array.")
        if not (self.is_tokenizer or callable(model) or hasattr(model, "embed")):
            raise ProbeError(f"{spec} gave a {type(model).__name__}. Return a callable from images to vectors.")
        self._scales: list[int] = []
        self._first: tuple[Any, Array] | None = None

    def describe(self) -> Description:
        notes = []
        if self._first and not np.allclose(
            self.forward([self._first[0]], False, ())["vector"][0], self._first[1], 1e-2, 1e-3
        ):
            notes.append("One image gave two different outputs. Turn off dropout, masking and batch statistics.")
        return Description("tokens" if self.is_tokenizer else CUSTOM, scales=self._scales, notes=notes)

    def prepare(self, images: Images) -> Sequence[Any]:
        return images

    def forward(self, prepared: Sequence[Any], patches: bool, blocks: Collection[int]) -> Outputs:
        run = partial(self._tokenize, prepared) if self.is_tokenizer else partial(self._embed, prepared, patches)
        outputs = _infer(self.model, run)
        self._first = self._first or (ANCHORS[0].draw(), outputs["vector"][0])
        return outputs

    def text_tower(self) -> EmbedTexts:
        if not callable(getattr(self.model, "embed_text", None)):
            raise NotApplicableError("it has no text tower")
        return self._embed_text

    def _embed_text(self, texts: list[str]) -> Array:
        given = _infer(self.model, lambda: self.model.embed_text(list(texts)))
        vectors = self._shaped(given, len(texts), "d", of="texts")
        if self._first and vectors.shape[1] != len(self._first[1]):
            raise ProbeError(
                f"{self.spec} gives {vectors.shape[1]} numbers for a text and {len(self._first[1])} for an image. "
                "Return vectors in one space."
            )
        return vectors

    def _embed(self, images: Sequence[Any], patches: bool) -> Outputs:
        outputs: Outputs = {}
        if patches and callable(getattr(self.model, "patches", None)):
            grids = self.model.patches(_copies(images))
            outputs["patches"] = list(self._shaped(grids, len(images), "rows", "columns", "d"))
        vectors = (self.model if callable(self.model) else self.model.embed)(_copies(images))
        return outputs | {"vector": list(self._shaped(vectors, len(images), "d"))}

    def _tokenize(self, images: Sequence[Any]) -> Outputs:
        maps = [self._shaped(scale, len(images), "s", "s") for scale in self.model.tokens(_copies(images))]
        codebook = self.codebook()
        if not maps or not all(
            m.dtype.kind in "iu" and m.shape[1] == m.shape[2] and 0 <= m.min() <= m.max() < len(codebook) for m in maps
        ):
            raise ProbeError(f"{self.spec}: tokens() must give square integer maps that index its codebook.")
        self._scales = [m.shape[1] for m in maps]
        tokens = TokenSet(maps, codebook)
        return {"tokens": list(tokens.flat), "vector": list(tokens.histograms()), "patches": list(codebook[maps[-1]])}

    def _shaped(self, value: Any, count: int, *axes: str, of: str = "images") -> Array:
        try:
            array = _numpy(value)
        except ValueError:  # its rows are ragged
            widths = sorted({len(row) for row in value if isinstance(row, Sized)})
            if axes == ("d",) and widths:
                require_width(self.spec, widths[0], widths[-1])
            array = np.array(None)
        if array.ndim != 1 + len(axes) or len(array) != count or array.dtype.kind not in "fiub":
            got = f"shape {array.shape}" if array.dtype.kind in "fiub" else f"a {type(value).__name__}"
            raise ProbeError(
                f"{self.spec} gave {got} for {count} {of}. Return numbers of shape (n, {', '.join(axes)})."
            )
        return array

    def codebook(self) -> Array:
        return _numpy(self.model.codebook).astype(np.float32)

    def decode(self, maps: list[Array]) -> Array:
        raise NotApplicableError("it has no decoder")


def from_factory(spec: str, make: Callable[[], Any], store: Cache, options: Options) -> CachedEncoder:
    """Cached within the run only, unless the object has a `fingerprint` that changes with its weights."""
    shown = without_secrets(spec)
    ready = [CallableBackend(shown, make(), options)]
    given = getattr(ready[0].model, "fingerprint", None)
    given = given() if callable(given) else given
    fingerprint = None if given is None else digest(spec, str(given))
    kind = CachedTokenizer if ready[0].is_tokenizer else CachedEncoder
    store = store if fingerprint else Cache(None)

    def build() -> CallableBackend:
        if ready:
            return ready.pop()
        if not fingerprint:
            store.clear()  # nothing says that the factory builds the same model twice
        return CallableBackend(shown, make(), options)

    engine = Engine(shown, digest("py", fingerprint), store, build)
    engine.batch_size = engine.backend.batch_size
    return kind(engine, fingerprint)
