"""A figure is a number that a measure returns. The gate, the ranking and the reports treat all figures alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array

#: `--probe-tolerance PROBE:NAME=X` gives these names another meaning.
_TAKEN = ("class", "subgroup", "margin", "share")


@dataclass(frozen=True)
class Control:
    """The same queries' values under other conditions, such as without blur. The report shows the loss against them."""

    #: Its key in a result's `metrics`, and the conditions in words, such as "after re-indexing".
    name: str
    conditions: str
    values: Array
    #: If given, the probe passes when the loss is shown to be under this, whatever the figure's own bar.
    allowed_loss: float | None = None


@dataclass
class Figure:
    """A weighted mean of one value from 0 to 1 for each question."""

    #: What options and logs call it, such as "map", and what people read, such as "mAP".
    name: str
    label: str
    values: Any
    #: By default, every question weighs 1.
    weights: Any = None
    _: KW_ONLY
    direction: Literal["higher", "lower"] = "higher"
    #: For a gallery measure's first figure, what its whole interval must clear to pass. The usual bar is 0.75.
    bar: float | None = None
    #: Whether a query's value depends on its nearest photo alone, which makes queries less correlated.
    nearest_only: bool = False
    control: Control | None = None
    #: Whether every question may weigh 0, as in one trial that has nothing to add to the figure.
    may_be_empty: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w@.-]+", self.name) or self.name in _TAKEN:
            raise ProbeError(f"A figure's name is one word such as 'ndcg', other than {_TAKEN}, not {self.name!r}.")
        try:
            self.values = np.asarray(self.values, dtype=float)
            self.weights = np.ones_like(self.values) if self.weights is None else np.asarray(self.weights, dtype=float)
        except (TypeError, ValueError) as error:
            raise ProbeError(f"The values and weights of the figure {self.name} must be lists of numbers.") from error
        if fault := self._fault():
            raise ProbeError(f"The figure {self.name} {fault}.")
        self.values = self.values.clip(0, 1)

    def _fault(self) -> str | None:
        if self.values.ndim != 1 or self.values.shape != self.weights.shape:
            return "needs one value, and one weight if any, for each question. Give flat lists of one length"
        if not (np.abs(self.values - 0.5) <= 0.5 + 1e-6).all():
            return "has a value that is not from 0 to 1. Scale it, and give a question that has none the weight 0"
        if not (
            np.isfinite(self.weights).all() and (self.weights >= 0).all() and (self.may_be_empty or self.weights.any())
        ):
            return "needs weights of 0 or more, not all of them 0"
        if self.direction not in ("higher", "lower"):
            return f"has the direction {self.direction!r}. Give 'higher' or 'lower'"
        if self.bar is not None and not 0 < self.bar < 1:
            return f"has the bar {self.bar}. Give one between 0 and 1"
        return None

    def over(self, questions: Any = slice(None)) -> tuple[float, float]:
        """The weighted mean over some of the questions, and their total weight."""
        weight = float(self.weights[questions].sum())
        return float(self.values[questions] @ self.weights[questions]) / weight if weight else 0.0, weight


def require_distinct(figures: Sequence[Figure], taken: Sequence[str] = ()) -> None:
    if not all(isinstance(figure, Figure) for figure in figures):
        raise ProbeError("A measure's figures are a list of Figure(name, label, values).")
    names = [*taken, *(figure.name for figure in figures)]
    if len(set(names)) < len(names) or "score" in names[1:]:
        raise ProbeError(f"Figures need different names, and only the first may be 'score'. These are {names}.")
