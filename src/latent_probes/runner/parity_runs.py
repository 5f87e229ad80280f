"""Setting an encoder's vectors beside those of what it is gated against."""

from __future__ import annotations

from contextlib import suppress

from latent_probes.encoders.base import CUSTOM, Encoder
from latent_probes.encoders.variants import is_open
from latent_probes.encoders.views import View
from latent_probes.errors import ProbeError
from latent_probes.numerics.agreement import Embedded, cosines, neighbours_kept
from latent_probes.results.anchors import anchors_digest, decode_anchors
from latent_probes.results.records import Agreement, EncoderInfo, Parity
from latent_probes.runner.diagnosis import Explanation, Suspect, by_stored_readouts, differ
from latent_probes.runner.image_sets import ImageSet
from latent_probes.runner.lineup import LineUp
from latent_probes.stimuli.anchors import SHAPED_ANCHORS
from latent_probes.stimuli.study import ANCHORS


def _may_be_at_fault(old: EncoderInfo, new: EncoderInfo) -> bool:
    """Two checkpoints that are preprocessed and read alike differ in their weights."""
    alike = (old.preprocessing, old.readout) == (new.preprocessing, new.readout)
    hidden = any(info.export or info.readout == CUSTOM or info.preprocessing == "given" for info in (old, new))
    special = any(info.tokenizer or info.block or info.control for info in (old, new))
    return bool(old.anchors and new.anchors) and (hidden or not alike) and not special


class ParityRuns:
    def __init__(self, lineup: LineUp) -> None:
        self._lineup = lineup
        self._diagnosed: dict[str, Parity] = {}
        self._agreements: dict[tuple[str, str], Agreement] = {}
        #: By column and probe, the images that it ran on, and by column and set of images, its vectors.
        self._images: dict[tuple[str, str], ImageSet] = {}
        self._kept: dict[tuple[str, str], Embedded] = {}

    def diagnosed(self, name: str, against: str, recorded: EncoderInfo | None = None) -> Parity:
        """`against` is a column of the run, or the baseline's encoder of which there is only this record."""
        if name not in self._diagnosed:
            live = None if recorded else self._lineup.get(against)
            old = recorded or self._lineup.info(against)
            row = Parity(encoder=name, against=against, against_anchors=anchors_digest(old))
            if found := self._explanation(name, against, old, live):
                row.cause, row.when, row.cosine_then = found.cause, found.wording, round(found.cosine, 4)
            self._diagnosed[name] = row
        return self._diagnosed[name]

    def _explanation(self, name: str, against: str, old: EncoderInfo, live: Encoder | None) -> Explanation | None:
        encoder, new = self._lineup.get(name), self._lineup.info(name)
        if not _may_be_at_fault(old, new) or (isinstance(encoder, View) and encoder.base is live):
            return None
        shared = min(len(old.anchors), len(new.anchors))
        places = list(range(len(ANCHORS), shared)) or list(reversed(range(shared)))  # the most telling first
        with suppress(ProbeError):  # the judge says that the stored anchors are damaged
            before, after = decode_anchors(old)[places], decode_anchors(new)[places]
            images = [(*ANCHORS, *SHAPED_ANCHORS)[place].draw() for place in places]
            suspects = [Suspect(against, live, images, before, after)] if live else []
            suspects.append(Suspect(name, encoder, images, after, before))
            opened = [suspect for suspect in suspects if is_open(suspect.encoder)]
            worth_trying = (opened if new.export else opened[:1]) or suspects  # a graph may normalise for itself
            for suspect in worth_trying if differ(before, after) else []:
                if found := suspect.explanation():
                    return found
            if not live:
                readouts = {readout: decode_anchors(old, readout) for readout in old.other_readouts}
                return by_stored_readouts("the baseline's model", decode_anchors(old), readouts, decode_anchors(new))
        return None

    def keep(self, name: str, probe: str, images: ImageSet) -> None:
        """Take the vectors of what others are gated against now, so that it need not be loaded again for them."""
        if not self._lineup.info(name).stand_in:
            self._images[name, probe] = images
            if (name, images.key) not in self._kept:
                self._kept[name, images.key] = images.embed(self._lineup.get(name))

    def agreement(self, name: str, against: str, probe: str) -> Agreement | None:
        """The stand-in has none, since its codes change with each set of images."""
        if (images := self._images.get((against, probe))) is None or self._lineup.info(name).stand_in:
            return None
        if (name, images.key) not in self._agreements:
            old, new = self._kept[against, images.key], images.embed(self._lineup.get(name))
            every = cosines(old.every, new.every)
            neighbours, queries, kept = neighbours_kept(old, new)
            self._agreements[name, images.key] = Agreement(
                encoder=name,
                against=against,
                image_set=images.key,
                kind=images.kind,
                images=len(new.every),
                mean_cosine=None if every is None else round(float(every.mean()), 6),
                lowest_cosine=None if every is None else round(float(every.min()), 6),
                neighbours=neighbours,
                queries=queries,
                neighbours_kept=round(kept, 6),
            )
        return self._agreements[name, images.key]
