"""Comparing an encoder's vectors with those of its reference, while both can still be run."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.variants import accepts_raw_pixels
from latent_probes.encoders.views import View
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError, UnavailableError
from latent_probes.gate.references import Reference
from latent_probes.gate.vectors import agreement, worth_diagnosing
from latent_probes.numerics.neighbours import EmbeddedSet
from latent_probes.results.anchors import anchors_digest, decode_anchors
from latent_probes.results.schema import Agreement, EncoderInfo, Parity, PartialResults
from latent_probes.runner.diagnosis import Candidate, Explanation, differ, explain_by_stored_readouts
from latent_probes.runner.encoder_pool import EncoderPool
from latent_probes.runner.measurement import ImageSet
from latent_probes.stimuli.study import ANCHORS, SHAPED_ANCHORS


class ParityChecker:
    """Both methods do nothing for a column that has no reference."""

    def __init__(self, pool: EncoderPool, *, diagnoses: bool) -> None:
        self._pool, self._diagnoses = pool, diagnoses
        self._diagnosed: dict[str, Parity] = {}
        #: For the column of `--probe-against`: each probe's images, and its vectors of each set of images.
        self._reference_images: dict[str, ImageSet] = {}
        self._reference_vectors: dict[str, EmbeddedSet] = {}
        self._agreements: dict[tuple[str, str], Agreement] = {}

    @cached_property
    def _references(self) -> dict[str, Reference]:
        return self._pool.settings.references()

    def diagnose(self, column: str, partial: PartialResults) -> None:
        """Record whether a known fault, such as BGR order, explains how the column differs from its reference."""
        if not self._diagnoses or column not in self._references:
            return
        with suppress(EncoderError, UnavailableError, NotApplicableError):  # the reference's own cells report these
            if column not in self._diagnosed:
                self._diagnosed[column] = self._diagnose(column, self._references[column])
            partial.parity.append(self._diagnosed[column])

    def _diagnose(self, column: str, reference: Reference) -> Parity:
        baseline = self._pool.settings.baseline
        old_encoder = None if baseline else self._pool.get(reference.name)
        old = baseline.encoders[reference.name] if baseline else self._pool.info(reference.name)
        row = Parity(encoder=column, against=reference.name, against_anchors=anchors_digest(old))
        with suppress(ProbeError):  # the stored anchors are damaged, which the judge reports
            if explanation := self._explain(column, reference.name, old, old_encoder):
                row.cause, row.when = explanation.cause, explanation.wording
                row.cosine_then = round(explanation.cosine, 4)
        return row

    def _explain(self, column: str, old_name: str, old: EncoderInfo, old_encoder: Encoder | None) -> Explanation | None:
        """`old_encoder` is None for a baseline's model, of which only the anchors' vectors are known."""
        encoder, new = self._pool.get(column), self._pool.info(column)
        if not worth_diagnosing(old, new) or (isinstance(encoder, View) and encoder.base is old_encoder):
            return None
        # The anchors that are not square show more faults, so they are used where both encoders have them.
        shared = min(len(old.anchors), len(new.anchors))
        rows = list(range(len(ANCHORS), shared)) or list(reversed(range(shared)))
        old_vectors, new_vectors = decode_anchors(old)[rows], decode_anchors(new)[rows]
        images = [(*ANCHORS, *SHAPED_ANCHORS)[row].draw() for row in rows]

        candidates = [Candidate(old_name, old_encoder, images, old_vectors, new_vectors)] if old_encoder else []
        candidates.append(Candidate(column, encoder, images, new_vectors, old_vectors))
        if adjustable := [candidate for candidate in candidates if accepts_raw_pixels(candidate.encoder)]:
            # One side is enough, unless the other is an exported graph, which may normalise its input itself.
            candidates = adjustable if new.export else adjustable[:1]
        if differ(old_vectors, new_vectors):
            for candidate in candidates:
                if explanation := candidate.explain():
                    return explanation
        if old_encoder:
            return None
        readouts = {readout: decode_anchors(old, readout) for readout in old.other_readouts}
        return explain_by_stored_readouts("the baseline's model", decode_anchors(old), readouts, decode_anchors(new))

    def compare_vectors(self, probe_id: str, column: str, images: ImageSet, partial: PartialResults) -> None:
        """Under `--probe-against`, record how far the column's vectors of a probe's images agree with the old ones.

        The old ones are taken when their own cell is measured, so that their model need not be loaded again.
        """
        against = self._pool.settings.policy.against
        if self._pool.info(column).stand_in:  # its codes change with each set of images
            return
        if column == against:
            self._reference_images[probe_id] = images
            if images.key not in self._reference_vectors:
                self._reference_vectors[images.key] = images.embed(self._pool.get(column))
        reference = self._references.get(column)
        if reference and reference.name == against and probe_id in self._reference_images:
            partial.agreements.append(self._agreement(column, reference.name, self._reference_images[probe_id]))

    def _agreement(self, column: str, against: str, images: ImageSet) -> Agreement:
        if (column, images.key) not in self._agreements:
            old, new = self._reference_vectors[images.key], images.embed(self._pool.get(column))
            self._agreements[column, images.key] = agreement(column, new, against, old, images.key, images.kind)
        return self._agreements[column, images.key]
