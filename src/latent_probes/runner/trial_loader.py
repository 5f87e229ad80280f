"""Drawing a probe's trials and embedding their images in batches, a step ahead of the measure that scores them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from PIL import Image

from latent_probes.common.parallel import chunks, map_ahead
from latent_probes.encoders.base import Encoder
from latent_probes.errors import ProbeError
from latent_probes.probe import Probe, built_in_probes
from latent_probes.runner.eval_cache import CachedTrial, TrialCache
from latent_probes.runner.stopping import Stopping
from latent_probes.stimuli.trials import Trial

#: On a CPU, this many batches are prepared at a time.
_CPU_BATCHES = 3


@dataclass
class LoadedTrial:
    index: int
    cached: CachedTrial
    images: list[Image.Image]

    def controls(self, probe: Probe) -> dict[str, float]:
        """The scores that need no model, such as that of raw pixels."""
        if self.cached.controls is None:
            self.cached.controls = probe.measure.controls(self.cached.trial, self.images)
        return self.cached.controls


def _images(batch: list[LoadedTrial]) -> list[Image.Image]:
    return [image for loaded in batch for image in loaded.images]


def _embed(probe: Probe, encoder: Encoder, batch: list[LoadedTrial]) -> list[LoadedTrial]:
    if not probe.measure.only_matches_patches:
        encoder.prefetch(_images(batch), patches=probe.keep_patches or probe.measure.needs_patches)
    return batch


def _trials_per_batch(trial: Trial, encoder: Encoder) -> int:
    images = max(len(trial.stimuli), 1)
    if encoder.has_large_batches:
        return max(1, encoder.batch_size // images)
    return math.ceil(_CPU_BATCHES * encoder.batch_size / images)


def _can_draw_ahead(probe: Probe) -> bool:
    """A user's trial function may be slow or have side effects, so it is called only for trials that are scored."""
    return built_in_probes().get(probe.id) is probe


class TrialLoader:
    """On a GPU, a built-in probe fills whole batches, and a thread prepares the batch that is likely to come next."""

    def __init__(self, seed: int, cache: TrialCache) -> None:
        self._seed, self.cache = seed, cache
        #: The probes in the order in which they are likely to be measured, with the most trials that each may need.
        self._expected: dict[Probe, int] = {}
        self._worker = ThreadPoolExecutor(1)
        self._preparing: dict[tuple[Probe, Encoder, range], Future[list[LoadedTrial]]] = {}

    def expect(self, probe: Probe, stopping: Stopping) -> None:
        if _can_draw_ahead(probe):
            self._expected[probe] = stopping.most

    def sample(self, probe: Probe, count: int) -> Sequence[Trial]:
        """The first `count` trials, from the cache if an earlier evaluation has loaded them all."""
        cached = [one.trial for index in range(count) if (one := self.cache.get(probe, index))]
        return cached if len(cached) == count else probe.sample(self._seed, count)

    def rounds(
        self, probe: Probe, encoder: Encoder, first_round: Sequence[Trial | None], stopping: Stopping
    ) -> Iterator[tuple[range, Iterator[LoadedTrial]]]:
        """The indices and the trials of each round. A trial's images have been embedded by the time it is yielded."""
        if encoder.has_large_batches and _can_draw_ahead(probe):
            stream = self._in_full_batches(probe, encoder, stopping)
            yield from ((indices, islice(stream, len(indices))) for indices in stopping.rounds())
            return
        for indices in stopping.rounds():
            trials = [self._draw(probe, index) for index in indices] if indices.start else first_round
            numbered = [(index, trial) for index, trial in enumerate(trials, indices.start) if trial]
            yield indices, self._in_small_batches(probe, encoder, numbered)

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _draw(self, probe: Probe, index: int) -> Trial:
        cached = self.cache.get(probe, index)
        return cached.trial if cached else probe.draw(self._seed, index)

    def _load(self, probe: Probe, encoder: Encoder, trials: list[tuple[int, Trial]]) -> list[LoadedTrial]:
        batch = [LoadedTrial(index, *self.cache.load(probe, index, trial)) for index, trial in trials]
        if encoder.has_large_batches:
            encoder.preprocess_ahead(_images(batch))
        return batch

    def _in_small_batches(
        self, probe: Probe, encoder: Encoder, trials: list[tuple[int, Trial]]
    ) -> Iterator[LoadedTrial]:
        batches = chunks(trials, _trials_per_batch(trials[0][1], encoder))
        for batch in map_ahead(partial(self._load, probe, encoder), batches, encoder.worth_overlapping):
            yield from _embed(probe, encoder, batch)

    def _in_full_batches(self, probe: Probe, encoder: Encoder, stopping: Stopping) -> Iterator[LoadedTrial]:
        batches = self._batches(probe, encoder, stopping.most)
        for number, indices in enumerate(batches):
            current = self._prepare(probe, encoder, indices)
            del self._preparing[probe, encoder, indices]
            if indices.stop >= stopping.least and (following := self._next_probe(probe, encoder)):
                self._prepare(following, encoder, self._batches(following, encoder, self._expected[following])[0])
            # Most probes stop in the batch that reaches their minimum. One that goes past it tends to go on.
            is_likely_last = indices.start < stopping.least <= indices.stop
            if number + 1 < len(batches) and not is_likely_last:
                self._prepare(probe, encoder, batches[number + 1])
            yield from _embed(probe, encoder, current.result())

    def _batches(self, probe: Probe, encoder: Encoder, count: int) -> list[range]:
        size = _trials_per_batch(self._draw(probe, 0), encoder)
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def _next_probe(self, probe: Probe, encoder: Encoder) -> Probe | None:
        """The next expected probe that applies to the encoder."""
        order = list(self._expected)
        later = order[order.index(probe) + 1 :] if probe in order else []
        for other in later:
            with suppress(ProbeError):  # its own cell reports the error
                other.measure.check(encoder)
                return other
        return None

    def _prepare(self, probe: Probe, encoder: Encoder, indices: range) -> Future[list[LoadedTrial]]:
        """Start to draw and preprocess a batch in the background, unless that has begun."""

        def prepare() -> list[LoadedTrial]:
            batch = self._load(probe, encoder, [(index, self._draw(probe, index)) for index in indices])
            for loaded in batch:
                loaded.controls(probe)
            return batch

        key = probe, encoder, indices
        if key not in self._preparing:
            self._preparing = dict(list(self._preparing.items())[-2:])  # frees the images of wrong guesses
            self._preparing[key] = self._worker.submit(prepare)
        return self._preparing[key]
