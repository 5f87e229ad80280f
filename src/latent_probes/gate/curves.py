"""What a curve adds to its comparison: a check that the ladder is the same, and how the breaking point moved."""

from __future__ import annotations

from latent_probes.errors import IncomparableError
from latent_probes.gate.policy import Policy
from latent_probes.numerics.breaking_point import KEPT
from latent_probes.results.curves import position_text
from latent_probes.results.schema import Comparison, CurveResult


def require_same_ladder(old: CurveResult, new: CurveResult) -> None:
    """The score is a mean over the levels, so other levels give another figure."""
    if old.levels != new.levels:
        before, after = (",".join(f"{level:g}" for level in curve.levels) for curve in (old, new))
        raise IncomparableError(
            f"The baseline ran {old.probe} at the levels {before}, and this run at {after}. Give --probe-curves "
            f"{old.probe.removeprefix('curve.')}={before}, or record the baseline's checkpoint again with "
            "--probe-save-baseline."
        )


def _breaks_earlier(old: CurveResult, new: CurveResult) -> bool:
    """Whether search clearly held at some level, and is now clearly worse and broken there."""
    held, broken = KEPT * (old.clean or 0), KEPT * (new.clean or 0)
    levels = zip(old.intervals, new.intervals, strict=True)
    return any(low > held and high < min(low, broken) for (low, _), (_, high) in levels)


def add_breaking_points(comparison: Comparison, old: CurveResult, new: CurveResult, policy: Policy) -> None:
    """Say from where to where it moved, unless the gate takes the change for chance.

    Gains at harsh levels can hide an earlier break in the mean, so that fails too, unless the user set a tolerance.
    """
    has_tolerance = policy.given_tolerance(new.probe, "area", "score") is not None
    if comparison.direction == "higher" and not has_tolerance and _breaks_earlier(old, new):
        comparison.change, comparison.fails = "regressed", True
    before, after = position_text(old), position_text(new)
    if before != after and comparison.word != "unchanged":
        comparison.breaking_points = before, after
        moved = f"the breaking point moved from {before} to {after}"
        comparison.reason = f"{moved}; {comparison.reason}" if comparison.reason else moved
