"""Storing the pictures, tables and curves that a measure returns, without giving away the user's images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from pydantic import ValidationError

from latent_probes.errors import ProbeError
from latent_probes.measures import displays
from latent_probes.measures.measure import Scored
from latent_probes.results import schema
from latent_probes.results.pictures import add_picture
from latent_probes.stimuli.trials import Episode, Trial


def _trial_tile(role: str, trial: Trial, index: int) -> displays.Tile:
    stimulus = trial.stimuli[index]
    if not stimulus.private:
        return displays.Tile(role, stimulus.name, stimulus.draw, private=False)
    label = "one of your photos"
    if isinstance(trial, Episode) and trial.labels[index]:
        label = f"a photo of {trial.labels[index]}"
    return displays.Tile(role, label, stimulus.draw, private_label=stimulus.name)


@dataclass
class ExampleBuilder:
    """The one place that decides whether a picture or a file's name enters the results."""

    #: The results' thumbnails, to which it adds.
    pictures: dict[str, str]
    show_private: bool = False

    def trial_label(self, trial: Trial) -> str:
        """The names of its first and last image, which between them show what a grid varies."""
        first, last = (self._label(_trial_tile("", trial, index)) for index in (0, len(trial.stimuli) - 1))
        return first if first == last else f"{first} to {last}"

    def from_trial(self, trial: Trial, scored: Scored, prefix: str = "") -> schema.Example:
        """A picture that the measure made is private if any image of the trial is."""
        private = any(stimulus.private for stimulus in trial.stimuli)
        tiles = [
            _trial_tile(role, trial, content)
            if isinstance(content, int)
            else displays.Tile(role, draw=content if callable(content) else content.copy, private=private)
            for role, content in scored.panels
        ]
        return self.from_strip(displays.Strip(prefix + scored.caption, tiles))

    def from_strip(self, strip: displays.Strip) -> schema.Example:
        return schema.Example(caption=strip.caption, panels=[self._panel(tile) for tile in strip.tiles])

    def attach(self, result: schema.ProbeResult, shown: Sequence[displays.Display]) -> list[schema.CurveResult]:
        """Put the tables and strips in the result, and return the curves, which are stored beside it."""
        curves = []
        try:
            for display in shown:
                if isinstance(display, displays.Strip):
                    result.strips.append(self.from_strip(display))
                elif isinstance(display, displays.Table):
                    result.tables.append(schema.Table.model_validate(asdict(display)))
                elif isinstance(display, displays.Curve):
                    cell = {"probe": result.probe, "encoder": result.encoder}
                    curves.append(schema.CurveResult.model_validate(cell | asdict(display)))
                else:
                    raise ProbeError(f"{result.probe} may show a Table, Curve or Strip, not {type(display).__name__}.")
        except ValidationError as error:
            first = error.errors()[0]
            raise ProbeError(
                f"A {error.title} of {result.probe} is wrong at {first['loc']}: {first['msg']}."
            ) from error
        if any(len(row) != len(table.headings) for table in result.tables for row in table.rows):
            raise ProbeError(f"A table of {result.probe} needs one cell for each heading, in every row.")
        if len(curves) > 1 or any(not _is_even(curve) for curve in curves):
            raise ProbeError(f"{result.probe} may show one curve, with a value, and any interval, for each level.")
        return curves

    def _label(self, tile: displays.Tile) -> str:
        return (tile.private_label or tile.label) if self.show_private else tile.label

    def _panel(self, tile: displays.Tile) -> schema.Panel:
        draw = tile.draw if self.show_private or not tile.private else tile.public_draw
        picture = add_picture(self.pictures, draw()) if draw else None
        return schema.Panel(role=tile.role, label=self._label(tile), picture=picture, words=tile.draw is None)


def _is_even(curve: schema.CurveResult) -> bool:
    return 0 < len(curve.levels) == len(curve.values) and len(curve.intervals) in (0, len(curve.levels))
