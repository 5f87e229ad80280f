"""What the user wants of the gate."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, TypeAlias

from pydantic import BaseModel

from latent_probes.errors import IncomparableError, ProbeError, did_you_mean

Direction: TypeAlias = Literal["higher", "lower", "steady", "ignored"]

TOLERANCE = 0.02


class Policy(BaseModel):
    """In `tolerances` and `directions`, the key "" stands for every probe. A tolerance's may be PROBE:FIGURE."""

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

    def tolerance(self, probe: str, *figures: str) -> float:
        """That of the first of the figures that has its own, or else the probe's."""
        keys = [*(f"{probe}:{figure}" for figure in figures), probe, ""]
        return next((self.tolerances[key] for key in keys if key in self.tolerances), TOLERANCE)

    def required_rate(self, probe: str, bar: float) -> float | None:
        rate = self.required.get(probe)
        return bar if rate is None and probe in self.required else rate

    def direction(self, probe: str) -> Direction:
        return self.directions.get(probe, self.directions.get("", "higher"))

    @property
    def probes(self) -> list[str]:
        """Every probe that it names."""
        budgeted = [key.rpartition(":")[0] or key for key in self.tolerances]
        return list(dict.fromkeys([*self.required, *filter(None, [*budgeted, *self.directions, self.goal])]))

    def require_figures(self, probe: str, figures: Collection[str]) -> None:
        known = list(dict.fromkeys([*figures, "score", "class", "subgroup", "margin", "share"]))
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
