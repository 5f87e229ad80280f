"""Upgrading the JSON of an earlier release's results, before it is validated.

The migration fills in what a release did not record. It drops nothing, and a current file passes through unchanged.
Some things cannot be worked out from an old file, and the code that reads them allows for their absence:

- before 0.3: a trial's weight, classes and other figures, the gate's policy, the photos, and all but four anchors;
- before 0.4: the rankings, and the rules by which photos were read.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from latent_probes.numerics.intervals import BAR
from latent_probes.numerics.rates import Clusters, bar_above_chance
from latent_probes.results.schema import METRIC_NAMES, OWN_TOPIC, PHOTOS_TOPIC

Json: TypeAlias = dict[str, Any]

#: The drawn probes of release 0.1, which did not record `built_in`. Before 0.4, no user's probe could have these ids.
_BUILT_IN_OF_0_1 = (
    "analogy.colour",
    "clusters.by_class",
    "counting.equal_area",
    "counting.transfer",
    "heatmap.confined",
    "hue.transfer",
    "lighting.transfer",
    "spatial.invariance",
    "substitution.local",
)
#: Before 0.3: the labels of a search's further figures, and the `metrics` that a loss was measured from.
_FIGURE_LABELS = {"map": "mAP", "recall_at_5": "recall@5"}
_LOSS_CONDITIONS = {"clean_recall": "unchanged", "reindexed_recall": "after re-indexing"}
#: Before 0.4: the topics of the built-in probes, by their id up to the dot.
_TOPICS = {
    PHOTOS_TOPIC: ("photos", "confounder"),
    "Colour and light": ("analogy", "hue", "binding", "lighting"),
    "Counting": ("counting",),
    "Shape and position": ("spatial", "rotation", "texture", "clusters"),
    "Words and captions": ("word", "text"),
    "Patches and tokens": ("heatmap", "substitution"),
}


def migrate(data: Json) -> Json:
    """A copy of a stored `results.json` or baseline, with the keys that this release writes.

    A damaged file may raise `AttributeError`, `KeyError`, `TypeError` or `ValueError`.
    """
    data = _map_rows(data, "results", _migrate_result)
    data = _map_rows(data, "comparison", _migrate_comparison)
    if isinstance(data.get("run"), dict):
        data["run"] = _migrate_run(data["run"])
    results = data.get("results")
    for key in ("gaps", "left_out"):
        data = _map_rows(data, key, lambda gap: _migrate_gap(gap, results or []))
    if isinstance(data.get("baseline"), dict):
        data["baseline"] = migrate(data["baseline"])
    return data


def _map_rows(data: Json, key: str, migrate_row: Callable[[Json], Json]) -> Json:
    """Anything that is not a list of rows is left as it is, for validation to name."""
    if not isinstance(data.get(key), list):
        return dict(data)
    return data | {key: [migrate_row(row) if isinstance(row, dict) else row for row in data[key]]}


def _migrate_run(run: Json) -> Json:
    """Before 0.4, a merge left several jobs, `encoders_missing`, or a list in `encoders_left_out` with no baseline."""
    if "merged" in run:
        return run
    left_out, missing = run.get("encoders_left_out"), run.get("encoders_missing", [])
    merged = len(run.get("jobs", [])) > 1 or bool(missing) or (left_out == [] and not run.get("has_baseline"))
    return run | {"merged": merged, "encoders_left_out": [*(left_out or []), *missing] if missing else left_out}


def _migrate_result(result: Json) -> Json:
    if "figures" not in result:  # added in 0.3
        result = _with_search_figures(result) if result.get("gallery") else _with_score_figure(result)
    if "topic" in result and "built_in" in result:  # added in 0.4 and 0.2
        return result
    # A stored `false` proves nothing: 0.2 and 0.3 wrote it for every older row that they kept in a baseline.
    result = dict(result)
    result["built_in"] = result.get("built_in") or result["probe"] in _BUILT_IN_OF_0_1
    result["drawn"] = result.get("drawn") or (result["built_in"] and not result.get("on_photos"))
    result.setdefault("topic", _topic(result["probe"], result))
    return result


def _score_figure(result: Json) -> Json:
    return {"name": "score", "label": "score", "value": result["score"], "interval": result["interval"], "bar": BAR}


def _with_score_figure(result: Json) -> Json:
    on_photos = result["probe"] == "photos.by_class" or bool({"photos", "pairs"} & set(result.get("markers", ())))
    defaults = {"on_photos": on_photos, "grows_with": "photo_trials" if on_photos else "trials"}
    return defaults | result | {"figures": [_score_figure(result)]}


def _with_search_figures(result: Json) -> Json:
    """Release 0.2 stored a search's figures under fixed keys of `metrics`."""
    metrics, gallery = result.get("metrics", {}), result["gallery"]
    clusters = Clusters(np.zeros(0), gallery.get("mutual", 0), gallery.get("overlap", 0))

    score = _score_figure(result)
    score["bar"] = bar_above_chance(result.get("controls", {}).get("chance", 0))
    score["inflation"] = clusters.inflation(nearest_only=True)
    if "k" in metrics:
        score |= {"name": "index", "label": "robustness index"}
        detail = f"over the {metrics['k']:.0f} nearest"
    else:
        score |= {"name": "recall", "label": "recall@1"}
        detail = ""
    for key, conditions in _LOSS_CONDITIONS.items():
        if key in metrics:
            score["loss"] = {
                "conditions": conditions,
                "before": metrics[key],
                "value": metrics["loss"],
                "interval": (metrics["loss_low"], metrics["loss_high"]),
            }

    figures = [score]
    for name, label in _FIGURE_LABELS.items():
        key = METRIC_NAMES.get(name, name)
        if key in metrics:
            inflation = clusters.inflation(nearest_only=False)
            figures.append({"name": name, "label": label, "value": metrics[key], "inflation": inflation})
    gallery = gallery | {"plain": result["probe"] == "photos.retrieval"}
    return result | {"figures": figures, "gallery": gallery, "on_photos": True, "detail": detail}


def _migrate_comparison(comparison: Json) -> Json:
    """Before 0.3, only the score was compared."""
    if "figures" in comparison or not comparison.get("score"):
        return comparison
    direction = comparison.get("direction", "higher")
    figure = {"name": "score", "label": "score", "better": "higher" if direction == "ignored" else direction}
    return comparison | {"figures": [figure | comparison["score"]]}


def _migrate_gap(gap: Json, results: list[Json]) -> Json:
    """A gap takes its topic from another encoder's result of the same probe, if there is one."""
    if "topic" in gap:
        return gap
    result = next((result for result in results if result["probe"] == gap["probe"]), None)
    return gap | {"topic": _topic(gap["probe"], result)}


def _topic(probe: str, result: Json | None) -> str:
    if result and not result["built_in"]:
        return PHOTOS_TOPIC if result.get("on_photos") and not result.get("twin_of") else OWN_TOPIC
    prefix = probe.partition(".")[0]
    return next((topic for topic, prefixes in _TOPICS.items() if prefix in prefixes), OWN_TOPIC)
