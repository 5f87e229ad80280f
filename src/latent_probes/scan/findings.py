"""One encoder's scan: run every test, keep one finding for each cause, and choose the photos that show it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from latent_probes.data.attributes import attribute_named
from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.digests import Digests
from latent_probes.numerics.distances import Array
from latent_probes.numerics.retrieval import indices_by_key
from latent_probes.results.schema import ProbableGroup, ScanFinding, WeakQueries
from latent_probes.scan.distractions import Distraction, find_distractions
from latent_probes.scan.estimates import ALPHA_GAINS, Estimate
from latent_probes.scan.hidden_groups import HiddenGroup, hidden_groups
from latent_probes.scan.sample import Sample, Variable, centred
from latent_probes.scan.search import Search
from latent_probes.scan.variables import attribute_variables, column_variables
from latent_probes.scan.weak_spots import Subset, WeakSpot, distinct, significant_weak_spots

MIN_QUERIES, MIN_GROUPS = 30, 12
#: The photos that are shown at each end of a finding.
_SHOWN = 6
#: The words for a low and a high value of an attribute, as in "the darkest quarter".
_EXTREMES = {
    "brightness": ("darkest", "brightest"),
    "sharpness": ("least sharp", "sharpest"),
    "saturation": ("least saturated", "most saturated"),
    "warmth": ("coolest", "warmest"),
}
#: For each attribute that one of `--probe-changes` lowers, that change.
_LOWERED_BY = {
    "brightness": "dark",
    "sharpness": "blur",
    "resolution": "shrink",
    "saturation": "grey",
    "jpeg_quality": "jpeg",
}


@dataclass(frozen=True)
class Finding:
    """A row of the results, and what its pictures and commands are made from."""

    row: ScanFinding
    #: The photos at each end, by its caption. The two ends have the same classes, in the same order.
    ends: dict[str, list[PhotoRecord]]
    #: The change of the queries that would confirm it, if there is one.
    change: str | None = None
    #: Whether its variable is a category or an attribute, which `--probe-by` can split the photos by.
    has_subgroups: bool = False


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    #: The attributes and columns that were tested, and the columns that could not be.
    tested: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    #: Why distractions and weak spots were not looked for, if they were not.
    skipped: str = ""


def scan(encoder: str, search: Search, headings: Sequence[str], digests: Digests) -> Outcome:
    """`headings` are the spare columns of the user's table."""
    columns = {heading: [record.value(heading) for record in search.records] for heading in headings}
    hidden = hidden_groups(search, columns)
    costly = [group for group in hidden if group.cost.is_costly(ALPHA_GAINS)]
    outcome = Outcome([_hidden_group(encoder, search, costly)] if costly else [])
    groups = hidden[0].groups if hidden else search.groups
    queries, query_groups = len(search.queries), len(np.unique(groups[search.queries]))
    if queries < MIN_QUERIES:
        outcome.skipped = f"it needs {MIN_QUERIES} queries, and there are {queries}"
        return outcome
    if query_groups < MIN_GROUPS:
        outcome.skipped = f"it needs queries from {MIN_GROUPS} groups, and there are {query_groups}"
        return outcome

    variables = []
    for heading, cells in columns.items():
        if all(group.column != heading for group in hidden):
            readings = column_variables(heading, [cells[row] for row in search.sample_rows])
            variables += readings
            if not readings:
                outcome.passed_over.append(heading)
    records = [search.records[row] for row in search.sample_rows]
    attributes = [digests.attributes(record.photo) for record in records]
    variables += attribute_variables(attributes, hidden=[attribute_named(heading) for heading in headings])
    outcome.tested = list(dict.fromkeys(variable.name for variable in variables))

    sample, index = search.sample_and_index(groups)
    distractions, spots = find_distractions(sample, index, variables), significant_weak_spots(sample, variables)
    outcome.findings += _FindingBuilder(encoder, sample, records).one_for_each_cause(distractions, spots)
    outcome.findings.sort(key=lambda finding: -finding.row.cost)
    return outcome


def _row(
    encoder: str, kind: Literal["distraction", "weak"], name: str | None, cost: Estimate, **more: Any
) -> ScanFinding:
    low, high = (round(end, 4) for end in cost.interval)
    return ScanFinding(encoder=encoder, kind=kind, name=name, cost=round(cost.value, 4), interval=(low, high), **more)


def _hidden_group(encoder: str, search: Search, hidden: Sequence[HiddenGroup]) -> Finding:
    """The costliest. The others are taken for the same cause, as a lesion's size is."""
    group, *others = hidden
    recalls = ProbableGroup(recall=round(group.recall, 4), recall_without=round(group.recall_without, 4))
    row = _row(encoder, "distraction", group.column, group.cost, group=recalls, alike=[one.column for one in others])
    shown = group.sharing[:_SHOWN]
    nearest = search.gallery[search.retrieved.nearest[shown]]
    ends = {"Queries": shown, f"The nearest photo of each, with the same {group.column}": nearest}
    return Finding(row, {caption: [search.records[row] for row in rows] for caption, rows in ends.items()})


@dataclass(frozen=True)
class _FindingBuilder:
    encoder: str
    sample: Sample
    #: The photos of the sample.
    records: Sequence[PhotoRecord]

    def one_for_each_cause(self, distractions: Sequence[Distraction], spots: Sequence[WeakSpot]) -> list[Finding]:
        """A distraction takes in the weak spot of its own variable, unless that clearly costs more and so replaces it.

        A weak spot that only goes with another finding is dropped.
        """
        findings, causes = [], []
        for distraction in distractions:
            variable = distraction.candidate.variable
            own = next((spot for spot in spots if variable and spot.subset.variable.name == variable.name), None)
            if own and own.cost.interval[0] > distraction.cost.interval[1]:
                findings.append(self._weak_spot(own))
            else:
                findings.append(self._distraction(distraction, own))
            causes.append(variable or Variable("", distraction.candidate.positions, is_numeric=True))
        findings += map(self._weak_spot, distinct(spots, self.sample, causes))
        # A column of whole numbers is tested both as codes and as quantities.
        first_by_name: dict[object, Finding] = {}
        for number, finding in enumerate(findings):
            first_by_name.setdefault(finding.row.name or number, finding)
        return list(first_by_name.values())

    def _distraction(self, distraction: Distraction, spot: WeakSpot | None) -> Finding:
        variable, positions = distraction.candidate.variable, distraction.candidate.positions
        name = variable.name if variable else None
        alike = [one for one in dict.fromkeys(other.name for other in distraction.candidate.alike) if one != name]
        row = _row(self.encoder, "distraction", name, distraction.cost, alike=alike)
        row.weak = self._weak_queries(spot) if spot else None
        # A direction has no sign of its own, so it is given one that no rounding can change.
        deviations = centred(positions, self.sample.labels)
        captions, rising = ("One end", "The other end"), deviations**2
        if variable and (numbers := _numbers(variable)) is not None:
            captions, rising = (f"Low {name}", f"High {name}"), np.nan_to_num(numbers - np.nanmean(numbers))
        ends = self._ends(positions if deviations @ rising > 0 else -positions, captions)
        if variable is None:
            return Finding(row, ends)
        change = _LOWERED_BY.get(variable.name) if variable.is_attribute else None
        return Finding(row, ends, change, _has_subgroups(variable))

    def _weak_spot(self, spot: WeakSpot) -> Finding:
        subset, variable = spot.subset, spot.subset.variable
        row = _row(self.encoder, "weak", variable.name, spot.cost, weak=self._weak_queries(spot))
        # Members come first, and among those the worst.
        scores = self.sample.precisions - 2 * subset.members[self.sample.queries]
        ends = self._ends(scores, ("In the weak spot", "Outside it"), min_range=1)
        numbers = _numbers(variable)
        is_low = numbers is not None and numbers[subset.members].mean() < np.nanmean(numbers)
        change = _LOWERED_BY.get(variable.name) if variable.is_attribute and is_low else None
        return Finding(row, ends, change, _has_subgroups(variable))

    def _weak_queries(self, spot: WeakSpot) -> WeakQueries:
        return WeakQueries(which=self._describe(spot.subset), map=round(spot.precision, 4), rest=round(spot.rest, 4))

    def _describe(self, subset: Subset) -> str:
        """In words that hold none of a column's values, since those may be names, paths or positions."""
        variable, first = subset.variable, int(subset.members.argmax())
        name = variable.name
        if subset.kind == "quarter":
            if variable.is_attribute and name in _EXTREMES:
                return f"the {_EXTREMES[name][not subset.is_low]} quarter of each class"
            return f"the quarter of each class with the {'lowest' if subset.is_low else 'highest'} {name}"
        if subset.kind == "cluster":
            if variable.is_attribute:
                return f"the queries with {name} {'under' if subset.is_low else 'over'} {subset.cut:.3g}"
            return f"the queries with {'low' if subset.is_low else 'high'} {name}"
        if variable.is_attribute:
            value = variable.categories[variable.values[first]]
            return f"the queries whose {name} is {value if isinstance(value, str) else format(value, 'g')}"
        return f"the queries with the same {name} as {self.records[first].row}"

    def _ends(self, scores: Array, captions: tuple[str, str], min_range: float = 0) -> dict[str, list[PhotoRecord]]:
        """The lowest and the highest photo of the classes that range widest. With few classes, the next ones too."""
        pairs = []
        for rows in indices_by_key(self.sample.labels[: len(scores)].tolist()).values():
            ordered = rows[np.argsort(scores[rows].round(4), kind="stable")]
            for depth in range(min(len(rows) // 2, _SHOWN)):
                low, high = ordered[depth], ordered[-1 - depth]
                if scores[high] - scores[low] >= min_range:
                    pairs.append((depth, round(float(scores[low] - scores[high]), 3), low, high))
        shown = sorted(pairs)[:_SHOWN]
        return {
            captions[0]: [self.records[low] for _, _, low, _ in shown],
            captions[1]: [self.records[high] for _, _, _, high in shown],
        }


def _numbers(variable: Variable) -> Array | None:
    """Each photo's value as a number, unless the variable is a category that has no order."""
    if variable.is_numeric:
        return variable.values
    if not variable.is_attribute or any(isinstance(category, str) for category in variable.categories):
        return None
    return np.asarray(np.array(variable.categories)[variable.values])


def _has_subgroups(variable: Variable) -> bool:
    return variable.is_attribute or not variable.is_numeric
