"""Batched inference behind the cache: an image passes through a model once."""

from __future__ import annotations

import gc
import re
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from PIL import Image

from latent_probes.common.progress import ahead, chunks
from latent_probes.encoders.base import Description, Images, checked, require_finite, require_spread, require_width
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.inputs import Inputs
from latent_probes.encoders.packed_bits import dimmed, may_be_packed
from latent_probes.encoders.spec import LLM_INPUT, READOUTS
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError, one_line
from latent_probes.numerics.distances import Array, unit
from latent_probes.stimuli.stills import digest_of
from latent_probes.stimuli.study import ANCHORS

T = TypeVar("T")
#: For each kind of output, one array for each image.
Outputs: TypeAlias = dict[str, Sequence[Array]]

#: The kinds of a block's outputs start with this, as in "block 3 cls" and "block 3 patches".
BLOCK = "block "
#: The name of a cached description, with the width of the vectors. It changes with the fields of `Description`.
_DESCRIBED = "description 4"
#: Seconds for an image. Behind a quicker model, or the cache, a second thread only fights this one for the interpreter.
_WORTH_OVERLAPPING = 5e-4
_EVERY_BLOCK = range(1, 10_000)
_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|paging file is too small|bad.alloc"
    "|_status_alloc_failed|cublas_status_not_initialized.*cublascreate|cudaerrormemoryallocation"
    "|(device|host)_allocation_failed|invalid buffer size|failed to allocate memory",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Options:
    """How models are run."""

    device: str = "cpu"
    dtype: str = "float32"
    readout: str | None = None
    trust_remote_code: bool = False
    batch_size: int | None = None
    threads: int | None = None
    seed: int = 0
    #: The readout in the baseline. A vision-language model keeps to it, unless `readout` is given.
    recorded_readout: str | None = None
    #: Whether the user named the device. If not, a model that fails on MPS runs on the CPU.
    device_is_named: bool = False

    def for_language_model(self) -> Options:
        recorded = self.recorded_readout if self.recorded_readout in READOUTS else None
        return replace(self, readout=self.readout or recorded or LLM_INPUT)


class Backend(Protocol):
    """A loaded model."""

    batch_size: int

    def describe(self) -> Description: ...

    def prepare(self, images: Images) -> Sequence[Any]:
        """Preprocess each image. This may run in another thread, while the last batch is on the device."""

    def forward(self, prepared: Sequence[Any], patches: bool, blocks: Collection[int]) -> Outputs:
        """Also gives the outputs of those of the `blocks` that it has and can read."""

    def text_tower(self) -> EmbedTexts:
        """For a model that holds its text tower. Others raise `NotApplicableError`."""


class Engine:
    """`key` must cover everything but the pixels that the output depends on."""

    def __init__(
        self,
        spec: str,
        key: str,
        store: Cache,
        build: Callable[[], Backend],
        still_valid: Callable[[], None] = lambda: None,
    ) -> None:
        self.spec, self.key, self.store = spec, key, store
        #: It is told of forward passes and of cache hits.
        self.count: Callable[[int, int], None] = lambda passes, hits: None
        self.batch_size = 8
        #: The blocks that every forward pass yields.
        self.blocks: set[int] = set()
        self.inputs = Inputs()
        #: False for a model that the caller holds, of which `release` can free nothing.
        self.owns_weights = True
        #: Whether its last forward pass took long enough for the host to work meanwhile.
        self.keeps_waiting = False
        #: It is told of a failed forward pass, and says whether the model would now be built on another device.
        self.falls_back: Callable[[Exception], bool] = lambda error: False
        self._build, self._still_valid = build, still_valid
        self._backend: Backend | None = None
        self._description: Description | None = None
        self._block_outputs: list[str] | None = None
        self._seen: set[str] = set()
        self._may_be_packed = False
        self._width: int | None = None

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            self._still_valid()
            self._backend = self._build()
            self.batch_size = self._backend.batch_size
        return self._backend

    @property
    def is_loaded(self) -> bool:
        return self._backend is not None

    def release(self) -> None:
        if self._backend is not None and self.owns_weights:
            self._backend = None
            self.inputs.forget_early()
            gc.collect()

    def describe(self) -> Description:
        if self._description is None:
            found = self.fact(lambda: self._describe(self._inspect(self.blocks)), _DESCRIBED)
            self._keep_to_width(found.pop("width"))
            self._description = Description(**found)
        return self._description

    def block_outputs(self) -> list[str]:
        """The kinds of output of every block, first to last. The anchors' one pass also serves the description."""

        def inspect() -> list[str]:
            kinds = self._inspect(_EVERY_BLOCK)
            self.fact(lambda: self._describe(kinds), _DESCRIBED)
            return [kind for kind in kinds if kind.startswith(BLOCK)]

        if self._block_outputs is None:
            self._block_outputs = self.fact(inspect, "blocks")
            self.describe()
        return self._block_outputs

    def _describe(self, kinds: list[str]) -> dict[str, Any]:
        outputs = sorted(kind for kind in kinds if not kind.startswith(BLOCK))
        description = replace(self.backend.describe(), outputs=outputs, may_be_packed=self._may_be_packed)
        return asdict(description) | {"width": self._width}

    def _inspect(self, blocks: Collection[int]) -> list[str]:
        """Run the anchors and give the kinds of output. Cache nothing of a model that has collapsed."""
        anchors = _by_digest([anchor.draw() for anchor in ANCHORS])
        given = self._all_outputs(anchors, True, blocks)
        outputs = self._finished(given)
        require_spread(self.spec, np.array(outputs["vector"]))

        def of_dimmed() -> Array:
            images = _by_digest([dimmed(image) for image in anchors.values()])
            return np.array(self._all_outputs(images, False, ())["vector"])

        self._may_be_packed = "tokens" not in outputs and may_be_packed(np.array(given["vector"]), of_dimmed)
        self._keep(list(anchors), outputs)
        return list(outputs)

    def _all_outputs(self, images: dict[str, Image.Image], patches: bool, blocks: Collection[int]) -> Outputs:
        joined: dict[str, list[Array]] = defaultdict(list)
        for _, outputs in self._batches(images, patches, blocks):
            for kind, arrays in outputs.items():
                joined[kind] += map(np.array, arrays)  # copies, since a model may write each batch to one buffer
        return dict(joined)

    def _keep_to_width(self, width: int) -> None:
        """The first width that is met, in the cache or from the model, holds for every vector."""
        self._width = self._width or width
        require_width(self.spec, self._width, width)

    def fact(self, compute: Callable[[], Any], *parts: object) -> Any:
        return self.store.fact(digest(self.key, *parts), compute)

    def memo(self, compute: Callable[[Any], Array], *parts: object) -> Array:
        """Something else that the backend can work out, cached under `parts`."""

        def fresh() -> Array:
            value = self._on_some_device(compute)
            require_finite(self.spec, value)
            self._still_valid()
            return value

        return self.store.array(digest(self.key, *parts), fresh)

    def uncached(self, images: Images) -> Images:
        cached = (self.inputs.holds(p) or self.store.has(self._entry(p, "vector")) for p in map(digest_of, images))
        return [image for image, is_cached in zip(images, cached, strict=True) if not is_cached]

    def prepare_early(self, images: Images) -> None:
        """This runs in another thread, so it leaves the cache alone and loads no model."""
        if backend := self._backend:
            unseen = {p: image for p, image in _by_digest(images).items() if p not in self._seen}
            self.inputs.prepare_early(backend.prepare, unseen, 3 * self.batch_size)

    def prefetch(self, images: Images, kind: str) -> None:
        self.describe()
        wanted = _by_digest(images)
        self._compute({p: image for p, image in wanted.items() if not self.store.has(self._entry(p, kind))}, kind)

    def arrays(self, images: Images, kind: str) -> Array:
        viewed = checked(images)
        if kind not in self.describe().outputs and not kind.startswith(BLOCK):
            raise NotApplicableError(f"its output has no known grid of {kind}")
        digests = [digest_of(image) for image in viewed]
        found = {p: hit for p in set(digests) if (hit := self.store.get(self._entry(p, kind))) is not None}
        for vector in found.values() if kind == "vector" else ():
            self._keep_to_width(len(vector))
        self.count(0, len(found.keys() - self._seen))
        self._seen.update(found)
        found |= self._compute({p: image for p, image in zip(digests, viewed, strict=True) if p not in found}, kind)
        if len({array.shape for array in found.values()}) > 1:
            raise EncoderError(f"{self.spec} gives {kind} of different shapes for these images. Give them one size.")
        return np.stack([found[p] for p in digests])

    def _entry(self, pixels: str, kind: str) -> str:
        return f"{self.key}/{pixels}/{kind}"

    def _compute(self, missing: dict[str, Image.Image], kind: str) -> dict[str, Array]:
        digests = list(missing)
        fresh: dict[str, Array] = {}
        if not missing:
            return fresh
        for start, given in self._batches(missing, kind.endswith("patches"), self.blocks):
            outputs = self._finished(given)
            done = digests[start : start + len(outputs["vector"])]
            self._keep(done, outputs)
            if kind not in outputs:
                raise NotApplicableError(f"its output has no known grid of {kind} for images of this size")
            fresh.update(zip(done, outputs[kind], strict=True))
        return fresh

    def _keep(self, digests: list[str], outputs: Outputs) -> None:
        self._still_valid()
        self._seen.update(digests)
        self.store.put(
            {self._entry(p, k): a for k, arrays in outputs.items() for p, a in zip(digests, arrays, strict=True)}
        )

    def _batches(
        self, images: dict[str, Image.Image], patches: bool, blocks: Collection[int]
    ) -> Iterator[tuple[int, Outputs]]:
        """Each batch's first index and raw outputs. A batch that runs out of memory is halved."""
        prepare, start = self.backend.prepare, 0
        batches = map(dict, chunks(list(images.items()), self.batch_size))
        for prepared in ahead(partial(self.inputs.take, prepare), batches, self.keeps_waiting):
            while prepared:
                batch, began = prepared[: self.batch_size], time.perf_counter()
                if (outputs := self._forward(batch, patches, blocks)) is None:
                    self.batch_size = len(batch) // 2
                    continue
                self.keeps_waiting = time.perf_counter() - began > _WORTH_OVERLAPPING * len(batch)
                self.count(len(batch), 0)
                for vector in outputs["vector"]:
                    self._keep_to_width(len(vector))
                yield start, outputs
                prepared, start = prepared[len(batch) :], start + len(batch)

    def _forward(self, batch: Sequence[Any], patches: bool, blocks: Collection[int]) -> Outputs | None:
        """None where a smaller batch might fit in memory."""

        def run(backend: Backend) -> Outputs | None:
            try:
                return backend.forward(batch, patches, blocks)
            except ProbeError:
                raise
            except Exception as error:
                if not _out_of_memory(error):
                    frame = traceback.extract_tb(error.__traceback__)[-1]
                    raise EncoderError(
                        f"{self.spec} raised {one_line(error)} (in {Path(frame.filename).name}, line "
                        f"{frame.lineno}). Check that it runs on a list of RGB images."
                    ) from error
                if len(batch) == 1:
                    raise EncoderError(
                        f"{self.spec} runs out of memory on one image. Use another --probe-device or --probe-dtype."
                    ) from error
                return None

        return self._on_some_device(run)

    def _on_some_device(self, run: Callable[[Any], T]) -> T:
        try:
            return run(self.backend)
        except Exception as error:
            if not self.falls_back(error):
                raise
        self._backend = None
        return run(self.backend)

    def _finished(self, outputs: Outputs) -> Outputs:
        return {kind: [self._finish(kind, array) for array in arrays] for kind, arrays in outputs.items()}

    def _finish(self, kind: str, array: Array) -> Array:
        require_finite(self.spec, array)
        if kind.endswith(("patches", "tokens")):
            return np.array(array, dtype=np.int32 if kind == "tokens" else np.float32)
        if not array.any():
            raise EncoderError(
                f"{self.spec} has collapsed: it gives a zero vector, which has no direction. Check its weights."
            )
        return unit(array).astype(np.float32)


def _by_digest(images: Images) -> dict[str, Image.Image]:
    return {digest_of(image): image for image in checked(images)}


def _out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
