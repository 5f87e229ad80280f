"""What the user wants of the gate."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, TypeAlias

from pydantic import BaseModel

from latent_probes.errors import ProbeError, did_you_mean

Direction: TypeAlias = Literal["higher", "lower", "steady", "ignored"]

TOLERANCE = 0.02


class Policy(BaseModel):
    """In `tolerances` and `directions`, the key "" stands for every probe."""

    tolerances: dict[str, float] = {}
    directions: dict[str, Direction] = {}
    required: dict[str, float] = {}
    #: The required probes that a flag named. Unlike the ini file's, no selection may leave them out.
    insisted: list[str] = []
    allow_undecided: bool = False
    lowest_cosine: float | None = None
    goal: str | None = None
    #: The run's own encoder that the others are compared with, where there is no baseline.
    against: str | None = None

    def tolerance(self, probe: str) -> float:
        return self.tolerances.get(probe, self.tolerances.get("", TOLERANCE))

    def direction(self, probe: str) -> Direction:
        return self.directions.get(probe, self.directions.get("", "higher"))

    @property
    def probes(self) -> list[str]:
        """Every probe that it names."""
        named = [*self.required, *filter(None, [*self.tolerances, *self.directions, self.goal])]
        return list(dict.fromkeys(named))

    def require_known(self, known: Collection[str]) -> None:
        """A misspelt id would switch its rule off."""
        for name in self.probes:
            if name not in known:
                raise ProbeError(
                    f"The settings name the unknown probe {name!r}.{did_you_mean(name, known)} See latent-probes list."
                )
