"""An encoder from the user's Python object: what a `py:` factory returns, or a callable given to `evaluate()`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from latent_probes.encoders.base import CUSTOM, NORMS, Description, EmbedTexts, Images, Outputs
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.cached import CachedEncoder, CachedTokenizer
from latent_probes.encoders.checks import require_width
from latent_probes.encoders.devices import Options
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.redaction import without_secrets
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.tokens import TokenSet
from latent_probes.stimuli.study import ANCHORS


def _to_numpy(value: Any) -> Array:
    """Convert a tensor, an array, or a nested list of either."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(value, list | tuple):
        return np.array([_to_numpy(item) for item in value])
    return np.asarray(value)


def _copies(images: Images) -> list[Any]:
    """Copies for the user's code, which may change them in place although the batch may be run again."""
    return [image.copy() for image in images]


def _infer(model: Any, run: Callable[[], Any]) -> Any:
    """Call `run`, in torch's evaluation mode if torch is in use. `model` may be a bound method of a module."""
    if "torch" not in sys.modules:
        return run()
    from latent_probes.encoders.backends.precision import infer

    return infer(getattr(model, "__self__", model), run)


def _is_token_map(tokens: Array, codebook_size: int) -> bool:
    is_square = tokens.shape[1] == tokens.shape[2]
    return bool(tokens.dtype.kind in "iu" and is_square and 0 <= tokens.min() <= tokens.max() < codebook_size)


class CallableBackend:
    """The backend of a user's object.

    An encoder is a callable from images to vectors, or has `embed`, and may have `patches` and `embed_text`. A
    tokenizer has `tokens` and `codebook`.
    """

    def __init__(self, spec: str, model: Any, options: Options) -> None:
        self.spec, self.model, self.batch_size = spec, model, options.batch_size or 8
        self.is_tokenizer = callable(getattr(model, "tokens", None))
        if self.is_tokenizer and not hasattr(model, "codebook"):
            raise ProbeError(f"{spec} has tokens() but no codebook. Add one, as a (codes, d) array.")
        if not (self.is_tokenizer or callable(model) or hasattr(model, "embed")):
            raise ProbeError(f"{spec} gave a {type(model).__name__}. Return a callable from images to vectors.")
        self._scales: list[int] = []
        #: The vector of the first anchor image, with which the engine starts.
        self._first_vector: Array | None = None

    def describe(self) -> Description:
        notes = []
        if self._first_vector is not None:
            repeated = self.forward([ANCHORS[0].draw()], False, ())["vector"][0]
            if not np.allclose(repeated, self._first_vector, rtol=1e-2, atol=1e-3):
                notes.append("One image gave two different outputs. Turn off dropout, masking and batch statistics.")
        return Description("tokens" if self.is_tokenizer else CUSTOM, scales=self._scales, notes=notes)

    def prepare(self, images: Images) -> Sequence[Any]:
        return images

    def forward(self, prepared: Sequence[Any], patches: bool, blocks: Collection[int]) -> Outputs:
        run = partial(self._tokenize, prepared) if self.is_tokenizer else partial(self._embed, prepared, patches)
        outputs = _infer(self.model, run)
        if self._first_vector is None:
            self._first_vector = outputs["vector"][0]
        return outputs

    def text_tower(self) -> EmbedTexts:
        if not callable(getattr(self.model, "embed_text", None)):
            raise NotApplicableError("it has no text tower")
        return self._embed_text

    def _embed_text(self, texts: list[str]) -> Array:
        output = _infer(self.model, lambda: self.model.embed_text(list(texts)))
        vectors = self._checked_array(output, len(texts), "d", of="texts")
        if self._first_vector is not None and vectors.shape[1] != len(self._first_vector):
            raise ProbeError(
                f"{self.spec} gives {vectors.shape[1]} numbers for a text and {len(self._first_vector)} for an image. "
                "Return vectors in one space."
            )
        return vectors

    def _embed(self, images: Sequence[Any], patches: bool) -> Outputs:
        outputs: Outputs = {}
        if patches and callable(getattr(self.model, "patches", None)):
            grids = self.model.patches(_copies(images))
            outputs["patches"] = list(self._checked_array(grids, len(images), "rows", "columns", "d"))
            outputs[NORMS] = [np.linalg.norm(grid.astype(np.float64), axis=-1) for grid in outputs["patches"]]
        embed = self.model if callable(self.model) else self.model.embed
        vectors = embed(_copies(images))
        return outputs | {"vector": list(self._checked_array(vectors, len(images), "d"))}

    def _tokenize(self, images: Sequence[Any]) -> Outputs:
        maps = [self._checked_array(scale, len(images), "s", "s") for scale in self.model.tokens(_copies(images))]
        codebook = self.codebook()
        if not maps or not all(_is_token_map(scale, len(codebook)) for scale in maps):
            raise ProbeError(f"{self.spec}: tokens() must give square integer maps that index its codebook.")
        self._scales = [scale.shape[1] for scale in maps]
        tokens = TokenSet(maps, codebook)
        return {"tokens": list(tokens.flat), "vector": list(tokens.histograms()), "patches": list(codebook[maps[-1]])}

    def _checked_array(self, value: Any, count: int, *axes: str, of: str = "images") -> Array:
        """The user's output as a numeric array of shape (count, *axes). Any other output is refused."""
        try:
            array = _to_numpy(value)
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
        return _to_numpy(self.model.codebook).astype(np.float32)

    def decode(self, maps: list[Array]) -> Array:
        raise NotApplicableError("it has no decoder")


def from_factory(spec: str, make: Callable[[], Any], store: Cache, options: Options) -> CachedEncoder:
    """The encoder of the object that `make` returns. `make` is called now, and again after each `release`.

    Vectors are cached between runs only if the object has a `fingerprint`, which must change with its weights.
    """
    name = without_secrets(spec)
    # `build` takes the backend out of this list, so that only the engine holds it and `release` can free it.
    prebuilt = [CallableBackend(name, make(), options)]
    fingerprint = _fingerprint(spec, prebuilt[0].model)
    encoder_class = CachedTokenizer if prebuilt[0].is_tokenizer else CachedEncoder
    if not fingerprint:
        store = Cache(None)

    def build() -> CallableBackend:
        if prebuilt:
            return prebuilt.pop()
        if not fingerprint:
            store.clear()  # the factory may build a different model this time
        return CallableBackend(name, make(), options)

    engine = Engine(name, digest("py", fingerprint), store, build)
    engine.batch_size = engine.backend.batch_size
    return encoder_class(engine, fingerprint)


def _fingerprint(spec: str, model: Any) -> str | None:
    declared = getattr(model, "fingerprint", None)
    if callable(declared):
        declared = declared()
    return None if declared is None else digest(spec, str(declared))
