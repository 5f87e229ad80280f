"""What the user wants of the gate."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, TypeAlias

from pydantic import BaseModel

from latent_probes.errors import IncomparableError, ProbeError, did_you_mean
from latent_probes.results.records import ProbeResult

Direction: TypeAlias = Literal["higher", "lower", "steady", "ignored"]

#: The largest change that passes by default: in a search of the user's photos, and in a probe of small trials.
#: Weight noise of 1e-4 lowers the scores of DINOv2-small on drawings by up to 0.04.
SEARCH_TOLERANCE, TRIAL_TOLERANCE = 0.02, 0.06
#: The same for the margin and the share. They move without changing any answer, so only a large move counts.
DIAGNOSTIC_TOLERANCES = {"margin": 0.15, "share": 0.1}


class Policy(BaseModel):
    """In `tolerances` and `directions`, the key "" stands for every probe.

    A tolerance's key may also be PROBE:FIGURE, or "margin" or "share" for that of every probe.
    """

    tolerances: dict[str, float] = {}
    directions: dict[str, Direction] = {}
    #: None stands for the probe's own bar.
    required: dict[str, float | None] = {}
    #: The required probes that a flag named. Unlike the ini file's, no selection may leave them out.
    insisted: list[str] = []
    allow_undecided: bool = False
    lowest_cosine: float | None = None
    goal: str | None = None
    #: The run's own encoder that the others are compared with, where there is no baseline.
    against: str | None = None

    def given_tolerance(self, probe: str, *figures: str) -> float | None:
        """That of the first of the figures that has its own, or else the probe's."""
        keys = [*(f"{probe}:{figure}" for figure in figures), probe, ""]
        return next((self.tolerances[key] for key in keys if key in self.tolerances), None)

    def tolerance(self, result: ProbeResult, *figures: str) -> float:
        """The same, or else the default for that kind of probe. The score also answers to the name "score"."""
        names = [*figures, "score"] if result.figures[0].name in figures else figures
        if (given := self.given_tolerance(result.probe, *names)) is not None:
            return given
        return result.tolerance or (SEARCH_TOLERANCE if result.gallery else TRIAL_TOLERANCE)

    def named_tolerance(self, probe: str, diagnostic: str) -> float | None:
        """The tolerance that the user gave the margin or the share by name."""
        return self.tolerances.get(f"{probe}:{diagnostic}", self.tolerances.get(diagnostic))

    def diagnostic_tolerance(self, probe: str, diagnostic: str) -> float:
        """A tolerance for the whole probe can widen the default, but only a named one can narrow it."""
        named = self.named_tolerance(probe, diagnostic)
        return max(DIAGNOSTIC_TOLERANCES[diagnostic], self.given_tolerance(probe) or 0) if named is None else named

    def required_rate(self, probe: str, bar: float) -> float | None:
        rate = self.required.get(probe)
        return bar if rate is None and probe in self.required else rate

    def direction(self, probe: str) -> Direction:
        return self.directions.get(probe, self.directions.get("", "higher"))

    @property
    def probes(self) -> list[str]:
        """Every probe that it names."""
        budgeted = [key.rpartition(":")[0] or key for key in self.tolerances if key not in DIAGNOSTIC_TOLERANCES]
        return list(dict.fromkeys([*self.required, *filter(None, [*budgeted, *self.directions, self.goal])]))

    def require_figures(self, probe: str, figures: Collection[str]) -> None:
        known = list(dict.fromkeys([*figures, "score", "class", "subgroup", *DIAGNOSTIC_TOLERANCES]))
        for key in self.tolerances:
            named, _, figure = key.rpartition(":")
            if named == probe and figure not in known:
                raise IncomparableError(
                    f"--probe-tolerance names the figure {figure!r}, which {probe} lacks.{did_you_mean(figure, known)} "
                    f"Choose from {', '.join(known)}."
                )

    def require_known(self, known: Collection[str]) -> None:
        """A misspelt id would switch its rule off."""
        for name in self.probes:
            if name not in known and not any(key in known for key in self.tolerances if key.startswith(f"{name}:")):
                raise ProbeError(
                    f"The settings name the unknown probe {name!r}.{did_you_mean(name, known)} See latent-probes list."
                )
