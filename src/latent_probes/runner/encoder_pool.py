"""A run's encoders, by column. Each is opened on first use, and one model's weights are in memory at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from latent_probes.encoders.base import Encoder, Tokenizer
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.checks import require_spread, spread
from latent_probes.encoders.devices import Options
from latent_probes.encoders.loading import Loader
from latent_probes.encoders.redaction import without_secrets
from latent_probes.encoders.variants import accepts_raw_pixels
from latent_probes.encoders.views import CompressedEncoder
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError, UnavailableError
from latent_probes.numerics.distances import Array, unit
from latent_probes.options.columns import Column
from latent_probes.options.settings import Settings
from latent_probes.results.anchors import decode_anchors, encode_anchors
from latent_probes.results.schema import EncoderInfo
from latent_probes.stimuli.study import ANCHORS, SHAPED_ANCHORS


def _shaped_anchors(encoder: Encoder, width: int) -> list[Array]:
    """The vectors of the anchors that are not square. Empty if the model refuses them, which drawn probes allow."""
    try:
        vectors = encoder.embed([anchor.draw() for anchor in SHAPED_ANCHORS])
    except (ProbeError, ValueError):
        return []
    return list(vectors) if vectors.shape[1] == width and np.isfinite(vectors).all() else []


def _other_readouts(encoder: Encoder) -> dict[str, list[str]]:
    """Two anchors' vectors under each readout that the run does not use. They cost no further forward pass."""
    if not accepts_raw_pixels(encoder):
        return {}
    images = [anchor.draw() for anchor in ANCHORS[:2]]
    readouts = encoder.readouts(images)
    if "patches" in encoder.describe().outputs:
        patches = encoder.patches(images)
        readouts = {"mean": unit(patches.mean(axis=(1, 2))), "max": unit(patches.max(axis=(1, 2)))} | readouts
    del readouts[encoder.describe().readout]
    return {name: encode_anchors(vectors) for name, vectors in readouts.items()}


class EncoderPool:
    def __init__(self, settings: Settings, options: Options, store: Cache) -> None:
        self.settings, self.options, self.store = settings, options, store
        self.loader = Loader(store, self.release)
        self.hub = self.loader.hub
        self.infos: dict[str, EncoderInfo] = {}
        #: For each model that was passed in memory, the function that wraps it.
        self.in_memory: dict[str, Callable[[], Encoder]] = {}
        #: The device and dtype of each such model, which is not moved or converted.
        self.in_memory_options: dict[str, Options] = {}
        self._encoders: dict[str, Encoder] = {}
        self._blocks: dict[str, dict[int, Encoder]] = {}
        self._failures: dict[str, ProbeError] = {}
        self._reported: dict[str, EncoderInfo] = {}

    @property
    def columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.settings.columns}

    def options_for(self, name: str) -> Options:
        """The run's options, with the baseline's readout, in case a release has changed the model's default."""
        baseline = self.settings.baseline
        reference = self.settings.references().get(name)
        recorded = baseline.encoders[reference.name].readout if baseline and reference else None
        return replace(self.options, recorded_readout=recorded)

    def depth(self, name: str) -> int | None:
        """The number of blocks. None for a model that cannot be opened, as its own cells will report."""
        try:
            return self._model(name).depth()
        except NotApplicableError:
            raise
        except ProbeError:
            return None

    def get(self, name: str) -> Encoder:
        """Open the encoder and check it on the anchors. A failure is remembered, and raised again on each call."""
        if name not in self.columns:
            raise UnavailableError(f"It needs {name}, which is not in this run. Add --probe-model {name}.")
        if name not in self.infos:
            self._open(self.columns[name])
        if name in self._failures:
            raise self._failures[name].with_traceback(None)
        return self._encoders[name]

    def info(self, name: str) -> EncoderInfo:
        """What is known of an encoder so far, without opening it."""
        return self.infos.get(name) or self.settings.encoder_infos()[name]

    def failed_to_open(self, name: str) -> bool:
        return name in self._failures

    def name_of(self, encoder: Encoder) -> str | None:
        return next((name for name, known in self._encoders.items() if known is encoder), None)

    def release(self) -> None:
        for encoder in self._encoders.values():
            encoder.release()

    def _model(self, name: str) -> Encoder:
        if name in self.in_memory and name not in self._encoders:
            self._encoders[name] = self.in_memory[name]()
        elif name not in self._encoders:
            column = self.columns[name]
            root = column.root if column.root.is_dir() else Path.cwd()
            self._encoders[name] = self.loader.open(column.spec, root, self.options_for(name))
        return self._encoders[name]

    def _model_or_block(self, name: str) -> Encoder:
        """All of a model's blocks are requested before its first forward pass, so that each pass serves them all."""
        block = self.settings.blocks.get(name)
        of = block.of if block else name
        numbers = [other.number for other in self.settings.blocks.values() if other.of == of]
        if numbers and of not in self._blocks:
            self._blocks[of] = self._model(of).layers(numbers)
        return self._blocks[of][block.number] if block else self._model(of)

    def _compressed(self, of: str, method: str) -> Encoder:
        try:
            model = self.get(of)
        except ProbeError as error:
            raise UnavailableError(f"It needs {of}, which could not be opened.") from error
        if method.isdigit() and int(method) > (width := decode_anchors(self.infos[of]).shape[1]):
            raise UnavailableError(f"The vectors of {of} have only {width} dimensions. Give --probe-compress fewer.")
        return CompressedEncoder(model, method)

    def _open(self, column: Column) -> None:
        name, compressed = column.name, self.settings.compressed.get(column.name)
        try:
            encoder = self._compressed(compressed.of, compressed.method) if compressed else self._model_or_block(name)
            self._encoders[name] = encoder
            description = encoder.describe()
            anchors = encoder.embed([anchor.draw() for anchor in ANCHORS])
            if not self.settings.parent(name):  # an early block's class token has hardly seen the image
                require_spread(without_secrets(column.spec), anchors)
            other_readouts = _other_readouts(encoder)
        except ProbeError as error:
            is_optional = bool(column.optional or compressed) and isinstance(error, UnavailableError)
            self._failures[name] = (UnavailableError if is_optional else EncoderError)(str(error))
            status = "unavailable" if is_optional else "error"
            self.infos[name] = self.info(name).model_copy(update={"status": status, "reason": str(error)})
            return
        options = self.in_memory_options.get(self.settings.parent(name) or name, self.options)
        shaped = [] if isinstance(encoder, Tokenizer) else _shaped_anchors(encoder, anchors.shape[1])
        self.infos[name] = self.info(name).model_copy(
            update={
                "status": "ok",
                "reason": None,
                "fingerprint": None if column.may_hold_secrets() else encoder.fingerprint,  # a digest of the SPEC
                "readout": description.readout,
                "tokenizer": isinstance(encoder, Tokenizer),
                "export": description.is_export,
                "head_digest": description.head_digest,
                "device": description.device or options.device.partition(":")[0],
                "dtype": description.dtype or options.dtype,
                "preprocessing": description.preprocessing,
                "anchors": encode_anchors(np.array([*anchors, *shaped])),
                "spread": round(spread(anchors), 4),
                "other_readouts": other_readouts,
                "notes": description.notes,
            }
        )

    def mark_broken(self, name: str, error: EncoderError) -> None:
        """Record that an encoder which opened has failed later."""
        if name in self.infos and self.infos[name].status == "ok":
            self.infos[name] = self.infos[name].model_copy(update={"status": "error", "reason": str(error)})

    def take_updates(self) -> dict[str, EncoderInfo]:
        """The info of each encoder that has changed since the last call, with the counts since that call."""
        changed = {}
        for name, info in self.infos.items():
            encoder, before = self._encoders.get(name), self._reported.get(name, info)
            counts = {count: getattr(encoder, count, 0) for count in ("forward_passes", "cache_hits")}
            now = info.model_copy(update=counts)
            if now != self._reported.get(name):
                changed[name] = info.model_copy(update={c: n - getattr(before, c) for c, n in counts.items()})
                self._reported[name] = now
        return changed
