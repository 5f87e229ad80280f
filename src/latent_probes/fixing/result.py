"""`Fix`, the result of `fix()`: the map, its held-out gains and costs, and their wording."""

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
from latent_probes.results.formatting import span
from latent_probes.results.io import write_atomically
from latent_probes.results.outputs import InputFiles, free_name, require_not_input

#: "level" is no significant change, and "guess" is a rise to a score that is not above chance.
Outcome: TypeAlias = Literal["gain", "loss", "level", "guess"]
_OUTCOME_WORDS = {"gain": "gain", "loss": "LOSS", "level": "no clear change", "guess": "no better than a guess"}


@dataclass(frozen=True)
class FigureChange:
    """One figure of one probe before and after the map, on held-out data."""

    probe: str
    figure: str
    label: str
    before: float
    after: float
    #: The confidence interval of `after - before`.
    interval: tuple[float, float]
    trials: int
    outcome: Outcome
    #: Whether the map was fitted to improve this probe. Otherwise the figure shows a side effect.
    fitted: bool
    on_photos: bool
    #: Whether the saved map was trained on some of this data. The figure then comes from maps trained without it.
    cross_validated: bool

    def in_words(self) -> str:
        return f"{self.label} {self.after - self.before:+.3f} ({span(self.interval, '+.3f')})"


def _probes_with(lines: Iterable[FigureChange], outcome: Outcome, *, fitted: bool) -> list[str]:
    return list(dict.fromkeys(line.probe for line in lines if (line.outcome, line.fitted) == (outcome, fitted)))


def require_replaceable(file: Path, inputs: InputFiles) -> None:
    """Refuse an output file that exists, unless it is an earlier fix that the model does not use."""
    require_not_input([file], inputs)
    if file.exists() and not was_written_by_fix(file):
        raise ProbeError(
            f"By its header, {file} is not a fix, so it is not overwritten. Name another file, such as "
            f"{free_name(file)}."
        )


@dataclass
class Fix:
    """A linear map, and in `ledger` each figure before and after it. Print it for the table.

    To fix a unit vector x, normalise `(x - mean) @ matrix`. For a text vector, subtract `text_mean` instead.
    """

    mean: Array = field(repr=False)
    matrix: Array = field(repr=False)
    #: The gains on the fitted probes and the costs on others. In retrieval, queries and gallery are both held out.
    ledger: list[FigureChange]
    origin: Origin = field(repr=False)
    #: The figures for new queries in the gallery that the map was fitted on.
    new_queries: list[FigureChange] = field(default_factory=list)
    #: The figures for classes that the map never saw.
    new_classes: list[FigureChange] = field(default_factory=list)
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
        """Whether `ledger` shows a gain on at least one of the fitted probes, and a loss on none of them."""
        outcomes = {line.outcome for line in self.ledger if line.fitted}
        return "gain" in outcomes and "loss" not in outcomes

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the map as safetensors, for use as `SPEC+FILE`. A fix that is not `proven` is refused."""
        if not self.proven:
            raise ProbeError("This fix has no proven gain, so it is not saved. Print it to see what is left to try.")
        require_replaceable(path := Path(file), self.inputs)
        write_atomically(path, fix_bytes(self.mean, self.matrix, self.text_mean, self.origin))
        self.file = path

    def headline(self) -> str:
        if lost := _probes_with(self.ledger, "loss", fitted=True):
            return f"No fix is written: the map makes {listed(lost)} worse on data that it did not see."
        if not (gained := _probes_with(self.ledger, "gain", fitted=True)):
            return "No fix is written: the map shows no gain on data that it did not see."
        sentences = [f"The fix improves {listed(gained)} on data that it did not see."]
        if first := [line for line in self.ledger if line.probe == gained[0] and line.on_photos]:
            sentences.append(f"On new photos, {gained[0]} gets {', '.join(line.in_words() for line in first)}.")
        for where, lines in [("On new classes", self.new_classes), ("In the fitted gallery", self.new_queries)]:
            if losses := [line for line in lines if line.outcome == "loss"]:
                worst = max(losses, key=lambda line: (line.fitted, abs(line.after - line.before)))
                sentences.append(f"{where} it makes {worst.probe} WORSE: {worst.in_words()}.")
        if costs := _probes_with(self.ledger, "loss", fitted=False):
            sentences.append(f"It costs you on {listed(costs)}.")
        if self.origin.text == "lost":
            sentences.append("It harms search by text, so the fixed model refuses text.")
        return " ".join(sentences)

    def _sections(self) -> list[tuple[str, list[FigureChange]]]:
        """The table's sections, each a title and its figures: one for each probe and way of holding data out."""
        sections = []
        for probe in dict.fromkeys(line.probe for line in self.ledger):
            queries, photos, classes = (
                [line for line in lines if line.probe == probe]
                for lines in (self.new_queries, self.ledger, self.new_classes)
            )
            settings = [
                (", new queries in the fitted gallery", queries),
                (", new photos on both sides" if queries or classes else "", photos),
                (", new classes", classes),
            ]
            sections += [
                (f"{probe}{setting}, {lines[0].trials:,} trials", lines) for setting, lines in settings if lines
            ]
        return sections

    def table(self) -> list[str]:
        """The lines of the table. Probes are section titles and not a column, which keeps it within 80 characters."""
        heading, sections = ["", "before", "after", "change", ""], self._sections()

        def cells(line: FigureChange) -> list[str]:
            numbers = [f"{line.before:.3f}", f"{line.after:.3f}", span(line.interval, "+.3f")]
            return [f"  {line.label}", *numbers, _OUTCOME_WORDS[line.outcome]]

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

    def _caveats(self) -> list[str]:
        sentences = []
        if self.new_queries or self.new_classes:
            sentences.append(
                "New photos and new classes are held out and search only each other, so their scores before the "
                "fix differ from a run's."
            )
        if self.proven and self.origin.photos:
            sentences.append(
                f"The saved map is fitted on {len(self.origin.photos):,} of your photos. Scores on those will be too "
                "high."
            )
        if drawn := _probes_with((line for line in self.ledger if not line.on_photos), "gain", fitted=True):
            measured = any(line.on_photos for line in self.ledger)
            where = "The lines on your photos show that." if measured else "Give --probe-photos to measure that."
            sentences.append(
                f"The gain on {listed(drawn)} is on drawings. It shows that the information is in the vectors, "
                f"and says nothing about photos. {where}"
            )
        return sentences

    def _next_steps(self) -> list[str]:
        if not self.proven:
            return [
                "What is left to try: another block (latent-probes run --probe-layers all shows them), another "
                "encoder, or training. If an interval is wide, more photos or trials may yet show a gain."
            ]
        sentences = []
        if self.file:
            sentences.append(f"Wrote {self.file}. Use it as --probe-model {shlex.quote(f'{self.spec}+{self.file}')}.")
        sentences.append("Map your index with it too: that takes no new forward pass. Patches are left as they are.")
        if self.text_mean is not None:
            sentences.append("Map text vectors with the same matrix, but subtract text_mean from them instead of mean.")
        return sentences

    def closing(self) -> list[str]:
        """The sentences after the table: what was not measured, how to read the figures, and what to do next."""
        return [*self.notes, *self._caveats(), *self._next_steps()]

    def __str__(self) -> str:
        return "\n".join([self.headline(), "", *self.table(), "", *self.closing()])
