"""Finding a cell's breaking point among the stored curves, and putting it in a few words."""

from __future__ import annotations

from collections.abc import Sequence

from latent_probes.results.schema import CurveResult, PartialResults


def breaking_curves(results: PartialResults) -> dict[tuple[str, str], CurveResult]:
    """By probe and encoder, the curves that were searched for a breaking point."""
    return {(curve.probe, curve.encoder): curve for curve in results.curves if curve.outcome}


def level_text(level: float, ladder: Sequence[float]) -> str:
    """A level of the ladder in full, and an interpolated one to a whole number or two significant digits."""
    if level in ladder:
        return f"{level:g}"
    return f"{level:.0f}" if level >= 10 else f"{level:.2g}"


def position_text(curve: CurveResult) -> str:
    """Where the breaking point is: "28px", "beyond 8px", "128px or sooner" or "none (near chance)"."""
    if curve.outcome == "near-chance":
        return "none (near chance)"
    if curve.breaking_point is None:
        return f"beyond {curve.levels[-1]:g}{curve.unit}"
    level = level_text(curve.breaking_point, curve.levels) + curve.unit
    return f"{level} or sooner" if curve.outcome == "broken-at-first" else level


def cell_text(curve: CurveResult) -> str:
    """For the matrix: "breaks at 28px", "broken by 128px", "never breaks" or "near chance"."""
    if curve.breaking_point is None:
        return "near chance" if curve.outcome == "near-chance" else "never breaks"
    verb = "broken by" if curve.outcome == "broken-at-first" else "breaks at"
    return f"{verb} {level_text(curve.breaking_point, curve.levels)}{curve.unit}"
