"""A run's figures as a flat list, in the form that is followed from commit to commit."""

from __future__ import annotations

from dataclasses import dataclass

from latent_probes.results.results import Results
from latent_probes.results.schema import MetricValue, ProbeResult


@dataclass(frozen=True)
class TrackedFigure:
    """One figure of one probe on one encoder."""

    result: ProbeResult
    figure: MetricValue
    #: The model, and what its block or compressed form adds to its name, such as ":int8".
    model: str
    view: str
    lower_is_better: bool

    @property
    def name(self) -> str:
        """PROBE for the score, and PROBE/FIGURE for another figure, as in `Results.metrics`."""
        return self.result.probe if self.figure is self.result.figures[0] else f"{self.result.probe}/{self.figure.name}"


def tracked_figures(results: Results) -> list[TrackedFigure]:
    """Every figure of every cell that has no error."""
    directions = (results.run.policy or {}).get("directions", {})
    found = []
    for result in results.sound_results():
        model = results.encoders[result.encoder].parent or result.encoder
        is_reversed = directions.get(result.probe, directions.get("")) == "lower"  # by --probe-direction
        found += [
            TrackedFigure(
                result, figure, model, result.encoder.removeprefix(model), (figure.direction == "lower") != is_reversed
            )
            for figure in result.figures
        ]
    return found


def sole_model(results: Results) -> str | None:
    """The run's only model, not counting controls beside it. Its name may change from commit to commit.

    None if there are several, or if the run is one job of several, which left the baseline's other models to the rest.
    """
    models = [name for name, info in results.encoders.items() if not info.parent]
    models = [name for name in models if not results.encoders[name].control] or models
    return models[0] if len(models) == 1 and not results.run.encoders_left_out else None
