"""Batched inference behind the cache, so that each image goes through a model only once."""

from __future__ import annotations

import gc
import re
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from PIL import Image

from latent_probes.common.parallel import chunks, map_ahead
from latent_probes.encoders.base import BLOCK, NO_PATCHES, NORMS, Backend, Description, Images, Outputs
from latent_probes.encoders.cache import Cache, digest, json_array
from latent_probes.encoders.checks import require_finite, require_spread, require_unpacked, require_width, valid_images
from latent_probes.errors import EncoderError, NoSuchOutputError, NotApplicableError, ProbeError, one_line
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.patch_matches import PatchMatches, nearest_patches
from latent_probes.stimuli.images import digest_of
from latent_probes.stimuli.study import ANCHORS

Model = TypeVar("Model")
T = TypeVar("T")

#: The cache key of a model's description. Raise its number when the fields of `Description` change.
_DESCRIPTION_KEY = "description 5"
#: The same for the fields of `PatchMatches`, and for how they are computed.
_MATCHES_KEY = "matches 1"
#: Seconds per image. With a faster model, a preprocessing thread only competes for the GIL.
_WORTH_OVERLAPPING = 5e-4
_EVERY_BLOCK = range(1, 10_000)
_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|paging file is too small|bad.alloc"
    "|_status_alloc_failed|cublas_status_not_initialized.*cublascreate|cudaerrormemoryallocation"
    "|(device|host)_allocation_failed|invalid buffer size|failed to allocate memory",
    re.IGNORECASE,
)


def never_retry(error: Exception) -> bool:
    return False


class LazyModel(Generic[Model]):
    """A model that is built on first use.

    If building or running it raises, and `should_retry(error)` is true, it is built again and given one more try.
    """

    def __init__(self, build: Callable[[], Model], should_retry: Callable[[Exception], bool]) -> None:
        self._build, self._should_retry = build, should_retry
        #: None until it is built, and after `release`.
        self.loaded: Model | None = None

    def get(self) -> Model:
        return self.run(lambda model: model)

    def run(self, work: Callable[[Model], T]) -> T:
        try:
            return work(self._load())
        except Exception as error:
            if not self._should_retry(error):
                raise
        self.release()
        return work(self._load())

    def release(self) -> None:
        self.loaded = None

    def _load(self) -> Model:
        if self.loaded is None:
            self.loaded = self._build()
        return self.loaded


class InputCache:
    """Preprocessed model inputs, by the digest of their image.

    It holds inputs that were preprocessed ahead until they are used. It also keeps the first `limit` bytes of inputs
    for good, for a training run. Those are never evicted: every evaluation reads the same images in the same order,
    so a least-recently-used cache that is too small would never hit.
    """

    def __init__(self, limit: int = 0) -> None:
        self.limit, self.size = limit, 0
        self._kept: dict[str, Any] = {}
        self._ahead: dict[str, Any] = {}

    def holds(self, key: str) -> bool:
        return key in self._kept

    def take(self, backend: Backend, images: Mapping[str, Image.Image]) -> list[Any]:
        """The inputs for these images, in order. Those that are not held are preprocessed now."""
        inputs = {key: self._kept.get(key, self._ahead.pop(key, None)) for key in images}
        missing = [key for key in images if inputs[key] is None]
        if missing:
            inputs.update(zip(missing, backend.prepare([images[key] for key in missing]), strict=True))
        for key, prepared in inputs.items():
            self._keep(key, prepared)
        return list(inputs.values())

    def preprocess_ahead(self, backend: Backend, images: Mapping[str, Image.Image], max_count: int) -> None:
        """Preprocess images for a later `take`. Some may never be taken, so only the newest `max_count` are held."""
        missing = [key for key in images if key not in self._kept and key not in self._ahead]
        if missing:
            self._ahead.update(zip(missing, backend.prepare([images[key] for key in missing]), strict=True))
        for key in list(self._ahead)[:-max_count]:
            self._ahead.pop(key, None)

    def drop_ahead(self) -> None:
        self._ahead.clear()

    def _keep(self, key: str, prepared: Any) -> None:
        if self.limit and key not in self._kept:
            size = sum(tensor.nbytes for tensor in prepared.values())
            if self.size + size <= self.limit:
                self._kept[key] = prepared
                self.size += size


class Engine:
    """Runs a backend on the images that the cache lacks, and checks and stores the outputs.

    `key` must cover everything that the outputs depend on, apart from the pixels. `build` loads the backend, and is
    called at the first cache miss. `require_unchanged` raises if the model's files have changed since `key` was made.
    `should_retry` is as in `LazyModel`.
    """

    def __init__(
        self,
        spec: str,
        key: str,
        store: Cache,
        build: Callable[[], Backend],
        require_unchanged: Callable[[], None] = lambda: None,
        should_retry: Callable[[Exception], bool] = never_retry,
    ) -> None:
        self.spec, self.key, self.store = spec, key, store
        #: Called with the numbers of new forward passes and cache hits.
        self.count: Callable[[int, int], None] = lambda passes, hits: None
        self.batch_size = 8
        #: The blocks whose outputs are cached with every forward pass.
        self.blocks: set[int] = set()
        self.inputs = InputCache()
        #: False if the caller holds the model, so that `release` could free nothing.
        self.owns_weights = True
        #: Whether the last batch took long enough to preprocess the next one in a thread.
        self.worth_overlapping = False
        self._build, self._require_unchanged = build, require_unchanged
        self._backend = LazyModel(self._load_backend, should_retry)
        self._description: Description | None = None
        self._block_outputs: list[str] | None = None
        #: The digests of the images that have been counted, as a forward pass or as a cache hit.
        self._seen: set[str] = set()
        self._width: int | None = None

    def _load_backend(self) -> Backend:
        self._require_unchanged()
        backend = self._build()
        self.batch_size = backend.batch_size
        return backend

    @property
    def backend(self) -> Backend:
        """The model, which is loaded if need be."""
        return self._backend.get()

    @property
    def is_loaded(self) -> bool:
        return self._backend.loaded is not None

    def release(self) -> None:
        if self.is_loaded and self.owns_weights:
            self._backend.release()
            self.inputs.drop_ahead()
            gc.collect()

    def describe(self) -> Description:
        """The model's description. If it is not cached, the model is loaded and run on the anchor images."""
        if self._description is None:
            fields = self.cached_value(
                lambda: self._description_fields(self._run_anchors(self.blocks)), _DESCRIPTION_KEY
            )
            self._require_width(fields.pop("width"))
            self._description = Description(**fields)
        return self._description

    def block_outputs(self) -> list[str]:
        """The kinds of output of every block, first to last."""

        def inspect() -> list[str]:
            kinds = self._run_anchors(_EVERY_BLOCK)
            self.cached_value(lambda: self._description_fields(kinds), _DESCRIPTION_KEY)  # spares a second pass
            return [kind for kind in kinds if kind.startswith(BLOCK)]

        if self._block_outputs is None:
            self._block_outputs = self.cached_value(inspect, "blocks")
            self.describe()
        return self._block_outputs

    def _description_fields(self, kinds: list[str]) -> dict[str, Any]:
        outputs = sorted(kind for kind in kinds if not kind.startswith(BLOCK))
        description = replace(self.backend.describe(), outputs=outputs)
        return asdict(description) | {"width": self._width}

    def _run_anchors(self, blocks: Collection[int]) -> list[str]:
        """Run the model on the fixed anchor images, and return the kinds of output that it gives.

        A model that has collapsed, or gives packed bits, is refused before anything of it is cached.
        """
        anchors = _by_digest([anchor.draw() for anchor in ANCHORS])
        raw = self._raw_outputs(anchors, True, blocks)
        outputs = self._postprocess_all(raw)
        require_spread(self.spec, np.array(outputs["vector"]))
        if "tokens" not in outputs:
            require_unpacked(self.spec, list(anchors.values()), np.array(raw["vector"]), self._raw_vectors)
        self._store_outputs(list(anchors), outputs)
        return list(outputs)

    def _raw_vectors(self, images: Images) -> Array:
        return np.array(self._raw_outputs(_by_digest(images), False, ())["vector"])

    def _raw_outputs(self, images: dict[str, Image.Image], patches: bool, blocks: Collection[int]) -> Outputs:
        """The outputs of all batches joined, neither normalised nor cached."""
        joined: dict[str, list[Array]] = defaultdict(list)
        for _, outputs in self._batches(images, patches, blocks):
            for kind, arrays in outputs.items():
                joined[kind] += map(np.array, arrays)  # copies, since a model may write each batch to one buffer
        return dict(joined)

    def _require_width(self, width: int) -> None:
        """Require every vector to be as wide as the first, whether it is cached or new."""
        self._width = self._width or width
        require_width(self.spec, self._width, width)

    def cached_value(self, compute: Callable[[], Any], *parts: object) -> Any:
        """The JSON value that `compute` returns, cached under this model's key and `parts`."""
        return self.store.json_value(digest(self.key, *parts), compute)

    def cached_array(self, compute: Callable[[Any], Array], *parts: object) -> Array:
        """The array that `compute(backend)` returns, cached under this model's key and `parts`."""

        def compute_and_check() -> Array:
            array = self._backend.run(compute)
            require_finite(self.spec, array)
            self._require_unchanged()
            return array

        return self.store.array(digest(self.key, *parts), compute_and_check)

    def uncached(self, images: Images) -> Images:
        """The images that have neither a cached vector nor a kept input."""

        def is_cached(image_digest: str) -> bool:
            return self.inputs.holds(image_digest) or self.store.has(self._cache_key(image_digest, "vector"))

        return [image for image in images if not is_cached(digest_of(image))]

    def preprocess_ahead(self, images: Images) -> None:
        """Preprocess images that will soon be embedded. It runs in a thread, so it uses no cache and loads no model."""
        backend = self._backend.loaded
        if backend is not None:
            unseen = {key: image for key, image in _by_digest(images).items() if key not in self._seen}
            self.inputs.preprocess_ahead(backend, unseen, 3 * self.batch_size)

    def prefetch(self, images: Images, kind: str) -> None:
        """Compute and cache one kind of output for the images that lack it."""
        self.describe()
        by_digest = _by_digest(images)
        missing = {key: image for key, image in by_digest.items() if not self.store.has(self._cache_key(key, kind))}
        self._compute(missing, kind)

    def arrays(self, images: Images, kind: str) -> Array:
        """One kind of output for each image, stacked."""
        images = valid_images(images)
        if kind not in self.describe().outputs and not kind.startswith(BLOCK):
            raise NoSuchOutputError(f"its output has no known grid of {kind}")
        digests = [digest_of(image) for image in images]
        arrays = self._read_cached(set(digests), kind)
        missing = {key: image for key, image in zip(digests, images, strict=True) if key not in arrays}
        arrays |= self._compute(missing, kind)
        if len({array.shape for array in arrays.values()}) > 1:
            raise EncoderError(f"{self.spec} gives {kind} of different shapes for these images. Give them one size.")
        return np.stack([arrays[key] for key in digests])

    def match_patches(self, image: Image.Image, others: Images, kind: str) -> PatchMatches:
        """The matches of one kind of patches between `image` and the first of `others`.

        A miss also caches the matches with the rest of `others`, and those of every block. The patches themselves are
        not cached: they are hundreds of times larger, and would push everything else out.
        """
        if kind not in self.describe().outputs and not kind.startswith(BLOCK):
            raise NoSuchOutputError(NO_PATCHES)
        images = valid_images([image, *others])
        first, second = map(digest_of, images[:2])
        key = self._matches_key(first, second, kind)
        fields = self.store.json_value(key, lambda: self._compute_matches(images)[key])
        self.count(0, len({first, second} - self._seen))
        self._seen.update([first, second])
        return PatchMatches(**fields)

    def _matches_key(self, image_digest: str, other_digest: str, kind: str) -> str:
        return self._cache_key(image_digest, f"{other_digest}/{kind} {_MATCHES_KEY}")

    def _compute_matches(self, images: Images) -> dict[str, dict[str, Any]]:
        """Match every kind of patches of the first image with each other image's. Returns what it caches, by key."""
        by_digest = _by_digest(images)
        digests, raw = list(by_digest), self._raw_outputs(by_digest, True, self.blocks)
        outputs = self._postprocess_all(raw)
        grids = {kind: outputs.pop(kind) for kind in list(outputs) if kind.endswith("patches")}
        self._store_outputs(digests, outputs)
        entries = {}
        for kind, patches in grids.items():
            norms = None
            if NORMS in raw:  # it is a transformer, whose blocks' outputs have not been normalised
                norms = raw[NORMS][0] if kind == "patches" else np.linalg.norm(patches[0], axis=-1)
            for other in map(digest_of, images[1:]):
                matches = nearest_patches(patches[0], patches[digests.index(other)], norms)
                entries[self._matches_key(digests[0], other, kind)] = asdict(matches)
        self.store.put({key: json_array(fields) for key, fields in entries.items()})
        return entries

    def _read_cached(self, digests: set[str], kind: str) -> dict[str, Array]:
        hits = {}
        for image_digest in digests:
            array = self.store.get(self._cache_key(image_digest, kind))
            if array is not None:
                hits[image_digest] = array
                if kind == "vector":
                    self._require_width(len(array))
        self.count(0, len(hits.keys() - self._seen))
        self._seen.update(hits)
        return hits

    def _cache_key(self, image_digest: str, kind: str) -> str:
        return f"{self.key}/{image_digest}/{kind}"

    def _compute(self, missing: dict[str, Image.Image], kind: str) -> dict[str, Array]:
        """Run the images, cache every kind of output, and return the one `kind` by image digest."""
        digests = list(missing)
        computed: dict[str, Array] = {}
        if not missing:
            return computed
        for start, raw in self._batches(missing, kind.endswith("patches"), self.blocks):
            outputs = self._postprocess_all(raw)
            batch_digests = digests[start : start + len(outputs["vector"])]
            self._store_outputs(batch_digests, outputs)
            if kind not in outputs:
                raise NotApplicableError(f"its output has no known grid of {kind} for images of this size")
            computed.update(zip(batch_digests, outputs[kind], strict=True))
        return computed

    def _store_outputs(self, digests: list[str], outputs: Outputs) -> None:
        self._require_unchanged()
        self._seen.update(digests)
        entries = {
            self._cache_key(image_digest, kind): array
            for kind, arrays in outputs.items()
            for image_digest, array in zip(digests, arrays, strict=True)
        }
        self.store.put(entries)

    def _batches(
        self, images: dict[str, Image.Image], patches: bool, blocks: Collection[int]
    ) -> Iterator[tuple[int, Outputs]]:
        """Yield the index of each batch's first image, and its raw outputs. A batch that does not fit is halved."""
        take_inputs, start = partial(self.inputs.take, self.backend), 0
        batches = map(dict, chunks(list(images.items()), self.batch_size))
        for prepared in map_ahead(take_inputs, batches, self.worth_overlapping):
            while prepared:
                batch, began = prepared[: self.batch_size], time.perf_counter()
                outputs = self._forward(batch, patches, blocks)
                if outputs is None:
                    self.batch_size = len(batch) // 2
                    continue
                self.worth_overlapping = time.perf_counter() - began > _WORTH_OVERLAPPING * len(batch)
                self.count(len(batch), 0)
                for vector in outputs["vector"]:
                    self._require_width(len(vector))
                yield start, outputs
                prepared, start = prepared[len(batch) :], start + len(batch)

    def _forward(self, batch: Sequence[Any], patches: bool, blocks: Collection[int]) -> Outputs | None:
        """Run one batch. Returns None if it ran out of memory and a smaller one might fit."""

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

        return self._backend.run(run)

    def _postprocess_all(self, outputs: Outputs) -> Outputs:
        """Norms are left out, since they are cached only as part of `match_patches`."""
        return {kind: [self._postprocess(kind, array) for array in outputs[kind]] for kind in outputs if kind != NORMS}

    def _postprocess(self, kind: str, array: Array) -> Array:
        """Check one output of one image, and convert it to what is cached: vectors become unit float32."""
        require_finite(self.spec, array)
        if kind.endswith(("patches", "tokens")):
            return np.array(array, dtype=np.int32 if kind == "tokens" else np.float32)
        if not array.any():
            raise EncoderError(
                f"{self.spec} has collapsed: it gives a zero vector, which has no direction. Check its weights."
            )
        return unit(array).astype(np.float32)


def _by_digest(images: Images) -> dict[str, Image.Image]:
    return {digest_of(image): image for image in valid_images(images)}


def _out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
