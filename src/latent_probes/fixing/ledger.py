"""What a fix gains and costs on data that it did not see, and what to do next."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from latent_probes.encoders.fix_file import Origin, fix_bytes, require_replaceable
from latent_probes.errors import ProbeError, listed
from latent_probes.numerics.distances import Array
from latent_probes.results.phrases import span
from latent_probes.results.storage import write_atomically

_OUTCOMES = {"gain": "gain", "loss": "LOSS", "level": "no clear change", "guess": "no better than a guess"}


@dataclass(frozen=True)
class Line:
    """One figure of one probe, on held-out data."""

    probe: str
    figure: str
    label: str
    before: float
    after: float
    #: Of the difference.
    interval: tuple[float, float]
    trials: int
    #: "guess" is a rise to a score that takes no information.
    outcome: Literal["gain", "loss", "level", "guess"]
    #: Whether the map was meant for it. Otherwise the line is a cost.
    fitted: bool
    on_photos: bool
    cross_validated: bool


@dataclass
class Fix:
    """A linear map, and in `ledger` each figure before and after it. Print it for the table.

    For a unit vector x, the fixed one is `(x - mean) @ matrix`, made unit.
    """

    mean: Array = field(repr=False)
    matrix: Array = field(repr=False)
    ledger: list[Line]
    origin: Origin = field(repr=False)
    #: Why some probe has no line.
    notes: list[str] = field(default_factory=list)
    #: Where it was saved, if it was.
    file: Path | None = None
    #: Whether the encoder has a text tower, whose vectors are mapped too.
    has_text: bool = False

    def _probes(self, outcome: str, fitted: bool) -> list[str]:
        return list(
            dict.fromkeys(line.probe for line in self.ledger if (line.outcome, line.fitted) == (outcome, fitted))
        )

    @property
    def proven(self) -> bool:
        """Whether it is shown to gain on a probe that it was meant for, and to lose on none of them."""
        return bool(self._probes("gain", True)) and not self._probes("loss", True)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write `mean` and `matrix` as safetensors, for use as `SPEC+FILE`. A fix that is not `proven` is refused."""
        if not self.proven:
            raise ProbeError("This fix has no proven gain, so it is not saved. Print it to see what is left to try.")
        require_replaceable(path := Path(file))
        write_atomically(path, fix_bytes(self.mean, self.matrix, self.origin))
        self.file = path

    def headline(self) -> str:
        if self.proven:
            return f"The fix improves {listed(self._probes('gain', True))} on data that it did not see."
        if lost := self._probes("loss", True):
            return f"No fix is written: the map makes {listed(lost)} worse."
        return "No fix is written: the map shows no gain on data that it did not see."

    def table(self) -> list[str]:
        """Each probe heads its own figures, which keeps the table within 80 columns."""
        rows = [["", "before", "after", "change", ""]]
        for line in self.ledger:
            numbers = [f"{line.before:.3f}", f"{line.after:.3f}", span(line.interval, "+.3f")]
            rows.append([f"  {line.label}", *numbers, _OUTCOMES[line.outcome]])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        heading, *figures = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        lines = [heading]
        for previous, line, figure in zip([None, *self.ledger], self.ledger, figures, strict=False):
            if previous and previous.fitted and not line.fitted:
                lines.append("Its cost elsewhere:")
            if not previous or previous.probe != line.probe:
                lines.append(f"{line.probe}, {line.trials} trials")
            lines.append(figure)
        return lines

    def _how_it_was_proved(self) -> list[str]:
        fitted = [line for line in self.ledger if line.fitted]
        said = []
        if folded := dict.fromkeys(line.probe for line in fitted if line.cross_validated):
            then = " The saved map was then fitted on all of them." if self.proven else ""
            said.append(f"There were no photos to spare for {listed(folded)}, so they were cross-validated.{then}")
        if self.proven and self.origin.photos:
            said.append(
                f"It was fitted on {len(self.origin.photos):,} of your photos, and will flatter them as queries."
            )
        if drawn := dict.fromkeys(line.probe for line in fitted if line.outcome == "gain" and not line.on_photos):
            measured = any(line.on_photos for line in self.ledger)
            where = "The lines on your photos show that." if measured else "Give --probe-photos to measure that."
            said.append(
                f"The gain on {listed(drawn)} is on drawings. It shows that the information is in the vectors, "
                f"and says nothing about photos. {where}"
            )
        return said

    def _next_steps(self) -> list[str]:
        if not self.proven:
            return [
                "What is left to try: another block (latent-probes run --probe-layers all shows them), another "
                "encoder, or training. If an interval is wide, more photos or trials may yet show a gain."
            ]
        said = [f"It costs you on {listed(lost)}."] if (lost := self._probes("loss", False)) else []
        if self.file:
            said.append(f"Wrote {self.file}. Use it as --probe-model {shlex.quote(f'{self.origin.spec}+{self.file}')}.")
        said.append("Map your index with it too: that takes no new forward pass. Patches are left as they are.")
        if self.has_text:
            said.append("Text vectors go through the same map, which was not fitted on them. Check them with -m text.")
        return said

    def closing(self) -> list[str]:
        return [*self.notes, *self._how_it_was_proved(), *self._next_steps()]

    def __str__(self) -> str:
        return "\n".join([self.headline(), "", *self.table(), "", *self.closing()])
