"""The gate's settings: tolerances, directions and required probes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, TypeAlias

from pydantic import BaseModel

from latent_probes.errors import IncomparableError, ProbeError, did_you_mean
from latent_probes.results.schema import ProbeResult

Direction: TypeAlias = Literal["higher", "lower", "steady", "ignored"]

#: The largest change that passes by default: in a search of the user's photos, and in a probe of small trials.
#: Weight noise of 1e-4 lowers the scores of DINOv2-small on drawings by up to 0.04.
SEARCH_TOLERANCE = 0.02
TRIAL_TOLERANCE = 0.06
#: The default tolerances of the *diagnostics*. They can move without changing any answer, so only a large move counts.
DIAGNOSTIC_TOLERANCES = {"margin": 0.15, "share": 0.1}


class Policy(BaseModel):
    """What the user set for the gate. Results store it, so that merged jobs can be judged again."""

    #: The key is PROBE, PROBE:FIGURE, "" for every probe, or "margin" or "share" for that diagnostic of every probe.
    tolerances: dict[str, float] = {}
    #: The key is PROBE, or "" for every probe.
    directions: dict[str, Direction] = {}
    #: By probe, the rate that its interval must lie above. None stands for the probe's own bar.
    required: dict[str, float | None] = {}
    #: The required probes that were named by a flag and not in the ini file. Deselecting one fails the run.
    insisted: list[str] = []
    allow_undecided: bool = False
    #: `--probe-drift`.
    lowest_cosine: float | None = None
    #: The probe by which a sweep's best step is chosen.
    goal: str | None = None
    #: The run's own encoder that the others are compared with, where there is no baseline.
    against: str | None = None

    def given_tolerance(self, probe: str, *figures: str) -> float | None:
        """The tolerance that the user gave the first of the figures that has one, or else the probe, or else all."""
        keys = [*(f"{probe}:{figure}" for figure in figures), probe, ""]
        return next((self.tolerances[key] for key in keys if key in self.tolerances), None)

    def tolerance(self, result: ProbeResult, *figures: str) -> float:
        """The given tolerance, or else the probe's default. The first figure may also be given as "score"."""
        names = [*figures, "score"] if result.figures[0].name in figures else figures
        given = self.given_tolerance(result.probe, *names)
        if given is not None:
            return given
        return result.tolerance or (SEARCH_TOLERANCE if result.gallery else TRIAL_TOLERANCE)

    def named_tolerance(self, probe: str, diagnostic: str) -> float | None:
        """The tolerance that the user gave the margin or the share by name."""
        return self.tolerances.get(f"{probe}:{diagnostic}", self.tolerances.get(diagnostic))

    def diagnostic_tolerance(self, probe: str, diagnostic: str) -> float:
        """The tolerance of the margin or the share. The probe's own can widen the default, but not narrow it."""
        named = self.named_tolerance(probe, diagnostic)
        if named is not None:
            return named
        return max(DIAGNOSTIC_TOLERANCES[diagnostic], self.given_tolerance(probe) or 0)

    def required_rate(self, probe: str, bar: float) -> float | None:
        """None if the probe is not required."""
        if probe not in self.required:
            return None
        rate = self.required[probe]
        return bar if rate is None else rate

    def direction(self, probe: str) -> Direction:
        return self.directions.get(probe, self.directions.get("", "higher"))

    @property
    def probes(self) -> list[str]:
        """Every probe that the settings name."""
        with_tolerance = [key.rpartition(":")[0] or key for key in self.tolerances if key not in DIAGNOSTIC_TOLERANCES]
        others = [name for name in [*with_tolerance, *self.directions, self.goal] if name]
        return list(dict.fromkeys([*self.required, *others]))

    def require_figures(self, probe: str, figures: Collection[str]) -> None:
        """Raise if a tolerance names a figure that the probe lacks."""
        known = list(dict.fromkeys([*figures, "score", "class", "subgroup", *DIAGNOSTIC_TOLERANCES]))
        for key in self.tolerances:
            named, _, figure = key.rpartition(":")
            if named == probe and figure not in known:
                raise IncomparableError(
                    f"--probe-tolerance names the figure {figure!r}, which {probe} lacks.{did_you_mean(figure, known)} "
                    f"Choose from {', '.join(known)}."
                )

    def require_known(self, known: Collection[str]) -> None:
        """Raise if the settings name an unknown probe, since a misspelt id would silently switch its rule off."""
        for name in self.probes:
            # An id may itself hold a colon, and so look like PROBE:FIGURE.
            is_start_of_id = any(key in known for key in self.tolerances if key.startswith(f"{name}:"))
            if name not in known and not is_start_of_id:
                raise ProbeError(
                    f"The settings name the unknown probe {name!r}.{did_you_mean(name, known)} See latent-probes list."
                )
