"""What a fix gains and costs on data that it did not see, and what to do next."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from latent_probes.encoders.fix_file import Origin, fix_bytes, was_written_by_fix
from latent_probes.errors import ProbeError, listed
from latent_probes.numerics.distances import Array
from latent_probes.results.outputs import InputFiles, free_name, require_not_input
from latent_probes.results.phrases import span
from latent_probes.results.storage import write_atomically

#: "guess" is a rise to a score that takes no information.
Outcome: TypeAlias = Literal["gain", "loss", "level", "guess"]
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
    outcome: Outcome
    #: Whether the map was meant for it. Otherwise the line is a cost.
    fitted: bool
    on_photos: bool
    #: Whether the saved map was trained on some of this data, so that maps trained without it gave the figure.
    cross_validated: bool

    def in_words(self) -> str:
        return f"{self.label} {self.after - self.before:+.3f} ({span(self.interval, '+.3f')})"


def _probes(lines: Iterable[Line], outcome: Outcome, *, fitted: bool) -> list[str]:
    return list(dict.fromkeys(line.probe for line in lines if (line.outcome, line.fitted) == (outcome, fitted)))


def require_replaceable(file: Path, inputs: InputFiles) -> None:
    """Only an earlier fix may be replaced, and not one that the model itself has."""
    require_not_input([file], inputs)
    if file.exists() and not was_written_by_fix(file):
        raise ProbeError(
            f"By its header, {file} is not a fix, so it is not overwritten. Name another file, such as "
            f"{free_name(file)}."
        )


@dataclass
class Fix:
    """A linear map, and in `ledger` each figure before and after it. Print it for the table.

    For a unit vector x, the fixed one is `(x - mean) @ matrix`, made unit. For text, use `text_mean` as the mean.
    """

    mean: Array = field(repr=False)
    matrix: Array = field(repr=False)
    #: The figures that decide, and the costs. In a search, both the queries and the gallery are new to the map.
    ledger: list[Line]
    origin: Origin = field(repr=False)
    #: The figures for new queries in the gallery that the map was fitted on.
    new_queries: list[Line] = field(default_factory=list)
    #: The figures for classes that the map never saw.
    new_classes: list[Line] = field(default_factory=list)
    #: None unless search by text was measured, and is kept.
    text_mean: Array | None = field(default=None, repr=False)
    #: Why something is not measured.
    notes: list[str] = field(default_factory=list)
    #: Where it was saved, if it was.
    file: Path | None = None
    #: The model's SPEC with its real paths, and the files that were read to make the fix.
    spec: str = field(default="SPEC", repr=False)
    inputs: InputFiles = field(default_factory=dict, repr=False)

    @property
    def proven(self) -> bool:
        """Whether `ledger` shows a gain on a probe that it was meant for, and a loss on none of them."""
        return bool(_probes(self.ledger, "gain", fitted=True)) and not _probes(self.ledger, "loss", fitted=True)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the map as safetensors, for use as `SPEC+FILE`. A fix that is not `proven` is refused."""
        if not self.proven:
            raise ProbeError("This fix has no proven gain, so it is not saved. Print it to see what is left to try.")
        require_replaceable(path := Path(file), self.inputs)
        write_atomically(path, fix_bytes(self.mean, self.matrix, self.text_mean, self.origin))
        self.file = path

    def headline(self) -> str:
        if lost := _probes(self.ledger, "loss", fitted=True):
            return f"No fix is written: the map makes {listed(lost)} worse on data that it did not see."
        if not (gained := _probes(self.ledger, "gain", fitted=True)):
            return "No fix is written: the map shows no gain on data that it did not see."
        said = [f"The fix improves {listed(gained)} on data that it did not see."]
        if first := [line for line in self.ledger if line.probe == gained[0] and line.on_photos]:
            said.append(f"On new photos, {gained[0]} gets {', '.join(line.in_words() for line in first)}.")
        for where, lines in [("On new classes", self.new_classes), ("In the fitted gallery", self.new_queries)]:
            if losses := [line for line in lines if line.outcome == "loss"]:
                worst = max(losses, key=lambda line: (line.fitted, abs(line.after - line.before)))
                said.append(f"{where} it makes {worst.probe} WORSE: {worst.in_words()}.")
        if costs := _probes(self.ledger, "loss", fitted=False):
            said.append(f"It costs you on {listed(costs)}.")
        if self.origin.text == "lost":
            said.append("It harms search by text, so the fixed model refuses text.")
        return " ".join(said)

    def _sections(self) -> list[tuple[str, list[Line]]]:
        """A heading and its figures. A probe that was measured in several ways has a section for each."""
        sections = []
        for probe in dict.fromkeys(line.probe for line in self.ledger):
            queries, photos, classes = (
                [line for line in lines if line.probe == probe]
                for lines in (self.new_queries, self.ledger, self.new_classes)
            )
            ways = [
                (", new queries in the fitted gallery", queries),
                (", new photos on both sides" if queries or classes else "", photos),
                (", new classes", classes),
            ]
            sections += [(f"{probe}{way}, {lines[0].trials:,} trials", lines) for way, lines in ways if lines]
        return sections

    def table(self) -> list[str]:
        """Each section heads its own figures, which keeps the table within 80 columns."""
        heading, sections = ["", "before", "after", "change", ""], self._sections()

        def cells(line: Line) -> list[str]:
            numbers = [f"{line.before:.3f}", f"{line.after:.3f}", span(line.interval, "+.3f")]
            return [f"  {line.label}", *numbers, _OUTCOMES[line.outcome]]

        rows = [heading, *(cells(line) for _, lines in sections for line in lines)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def padded(row: list[str]) -> str:
            return "  ".join(map(str.ljust, row, widths)).rstrip()

        table = [padded(heading)]
        for title, lines in sections:
            if not lines[0].fitted and "Its cost elsewhere:" not in table:
                table.append("Its cost elsewhere:")
            table += [title, *(padded(cells(line)) for line in lines)]
        return table

    def _how_it_was_proved(self) -> list[str]:
        said = []
        if self.new_queries or self.new_classes:
            said.append(
                "New photos and new classes are held out and search only each other, so their scores before the "
                "fix differ from a run's."
            )
        if self.proven and self.origin.photos:
            said.append(
                f"The saved map is fitted on {len(self.origin.photos):,} of your photos. Scores on those will be too "
                "high."
            )
        if drawn := _probes((line for line in self.ledger if not line.on_photos), "gain", fitted=True):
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
        said = []
        if self.file:
            said.append(f"Wrote {self.file}. Use it as --probe-model {shlex.quote(f'{self.spec}+{self.file}')}.")
        said.append("Map your index with it too: that takes no new forward pass. Patches are left as they are.")
        if self.text_mean is not None:
            said.append("Map text vectors with the same matrix, but subtract text_mean from them instead of mean.")
        return said

    def closing(self) -> list[str]:
        return [*self.notes, *self._how_it_was_proved(), *self._next_steps()]

    def __str__(self) -> str:
        return "\n".join([self.headline(), "", *self.table(), "", *self.closing()])
