"""Drawing a probe's trials and running them through the model, a step ahead of the measure that scores them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from PIL import Image

from latent_probes.common.progress import ahead, chunks
from latent_probes.encoders.base import Encoder
from latent_probes.errors import ProbeError
from latent_probes.probe import Probe, built_in_probes
from latent_probes.runner.kept import Kept
from latent_probes.runner.stopping import Stopping
from latent_probes.stimuli.stills import Stills
from latent_probes.stimuli.trials import Trial


@dataclass
class Shown:
    index: int
    trial: Trial
    images: list[Image.Image]
    #: The rates that need no model, once they are known.
    controls: dict[str, float] | None


def _is_pure(probe: Probe) -> bool:
    """Only the suite's own trials are known to be safe to draw out of turn, and in case they are needed."""
    return built_in_probes().get(probe.id) is probe and callable(probe.trial)


def _images(some: list[Shown]) -> list[Image.Image]:
    return [image for shown in some for image in shown.images]


class Supply:
    def __init__(self, seed: int, kept: Kept | None) -> None:
        self._seed, self._kept = seed, kept
        self._stills = kept.stills if kept else Stills()
        #: The probes in the order in which they are likely to be asked, and the most trials that each may need.
        self._expected: dict[Probe, int] = {}
        self._worker = ThreadPoolExecutor(1)
        self._started: dict[tuple[Probe, Encoder, range], Future[list[Shown]]] = {}

    def expect(self, probe: Probe, stopping: Stopping) -> None:
        if _is_pure(probe):
            self._expected[probe] = stopping.most

    def read(self, probe: Probe, trials: Sequence[Trial | None]) -> None:
        """Raise if one of their images cannot be read."""
        for index, trial in enumerate(trials):
            if trial and not (self._kept and (probe.id, index) in self._kept.trials):
                for stimulus in trial.stimuli:
                    stimulus.draw()

    def rounds(
        self, probe: Probe, encoder: Encoder, first: Sequence[Trial | None], stopping: Stopping
    ) -> Iterator[tuple[range, Iterator[Shown]]]:
        """The trials before each look. By the time that one is given, its images have been through the model."""
        stream = self._filled(probe, encoder, stopping) if encoder.fills_batches and _is_pure(probe) else None
        for indices in stopping.rounds():
            if stream:
                yield indices, islice(stream, len(indices))
            else:
                trials = [self.trial(probe, index) for index in indices] if indices.start else first
                numbered = [(index, trial) for index, trial in enumerate(trials, indices.start) if trial]
                yield indices, self._exactly(probe, encoder, numbered)

    def controls(self, probe: Probe, shown: Shown) -> dict[str, float]:
        if shown.controls is None:
            shown.controls = probe.measure.controls(shown.trial, shown.images)
            if self._kept:
                self._kept.controls[probe.id, shown.index] = shown.controls
        return shown.controls

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def trial(self, probe: Probe, index: int) -> Trial:
        known = self._kept.trials.get((probe.id, index)) if self._kept else None
        return known or probe.draw(self._seed, index)

    def _drawn(self, probe: Probe, encoder: Encoder, trials: list[tuple[int, Trial]]) -> list[Shown]:
        some = []
        for index, trial in trials:
            key = probe.id, index
            trial = self._kept.trials.setdefault(key, trial) if self._kept else trial
            images = [self._stills.get((key, place), one.draw) for place, one in enumerate(trial.stimuli)]
            some.append(Shown(index, trial, images, self._kept.controls.get(key) if self._kept else None))
        if encoder.fills_batches:
            encoder.prepare_early(_images(some))
        return some

    @staticmethod
    def _embedded(probe: Probe, encoder: Encoder, some: list[Shown]) -> list[Shown]:
        encoder.prefetch(_images(some), patches=probe.keep_patches or probe.measure.needs_patches)
        return some

    def _exactly(self, probe: Probe, encoder: Encoder, trials: list[tuple[int, Trial]]) -> Iterator[Shown]:
        each = max(len(trials[0][1].stimuli), 1)
        together = max(1, encoder.batch_size // each) if encoder.fills_batches else -(-3 * encoder.batch_size // each)
        for some in ahead(partial(self._drawn, probe, encoder), chunks(trials, together), encoder.keeps_waiting):
            yield from self._embedded(probe, encoder, some)

    def _filled(self, probe: Probe, encoder: Encoder, stopping: Stopping) -> Iterator[Shown]:
        """Whole batches, though the probe may stop early. While one is on the card, the next is made ready."""
        batches = self._batches(probe, encoder, stopping.most)
        for number, indices in enumerate(batches):
            started = self._start(probe, encoder, indices)
            del self._started[probe, encoder, indices]
            if indices.stop >= stopping.least and (following := self._following(probe, encoder)):
                self._start(following, encoder, self._batches(following, encoder, self._expected[following])[0])
            # A probe that has outlasted its first batch is near its bar, and is likely to go on.
            if number + 1 < len(batches) and (indices.stop < stopping.least or indices.start >= stopping.least):
                self._start(probe, encoder, batches[number + 1])
            yield from self._embedded(probe, encoder, started.result())

    def _batches(self, probe: Probe, encoder: Encoder, most: int) -> list[range]:
        together = max(1, encoder.batch_size // len(self.trial(probe, 0).stimuli))
        return [range(start, min(start + together, most)) for start in range(0, most, together)]

    def _following(self, probe: Probe, encoder: Encoder) -> Probe | None:
        order = list(self._expected)
        for other in order[order.index(probe) + 1 :] if probe in order else []:
            with suppress(ProbeError):  # its own cell will say why it cannot be asked
                other.measure.check(encoder)
                return other
        return None

    def _start(self, probe: Probe, encoder: Encoder, indices: range) -> Future[list[Shown]]:
        def make_ready() -> list[Shown]:
            some = self._drawn(probe, encoder, [(index, self.trial(probe, index)) for index in indices])
            for shown in some:
                self.controls(probe, shown)
            return some

        if (key := (probe, encoder, indices)) not in self._started:
            self._started = dict(list(self._started.items())[-2:])  # a wrong guess must not hold its images
            self._started[key] = self._worker.submit(make_ready)
        return self._started[key]
