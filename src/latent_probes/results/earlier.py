"""Releases 0.1 and 0.2 stored a cell's numbers under fixed keys. This reads its figures from those."""

from __future__ import annotations

from typing import Any

import numpy as np

from latent_probes.numerics.rates import Units, bar_over
from latent_probes.numerics.stats import BAR

#: The figures that `metrics` has under another name.
METRIC_NAMES = {"map": "mean_average_precision"}
_LABELS = {"map": "mAP", "recall_at_5": "recall@5"}
_CONDITIONS = {"clean_recall": "unchanged", "reindexed_recall": "after re-indexing"}


def with_figures(cell: dict[str, Any]) -> dict[str, Any]:
    """A stored cell that has no `figures`, with the keys that are now written."""
    score = {"name": "score", "label": "score", "value": cell["score"], "interval": cell["interval"], "bar": BAR}
    if gallery := cell.get("gallery"):
        return _of_gallery(cell, score, dict(gallery))
    on_photos = bool(cell["probe"] == "photos.by_class" or {"photos", "pairs"} & set(cell.get("markers", ())))
    option = "photo_trials" if on_photos else "trials"
    return {"on_photos": on_photos, "grows_with": option} | cell | {"figures": [score]}


def _of_gallery(cell: dict[str, Any], score: dict[str, Any], gallery: dict[str, Any]) -> dict[str, Any]:
    metrics = cell.get("metrics", {})
    units = Units(np.zeros(0), gallery.get("mutual", 0), gallery.get("overlap", 0))
    score |= (
        {"name": "index", "label": "robustness index"} if "k" in metrics else {"name": "recall", "label": "recall@1"}
    )
    score |= {"bar": bar_over(cell.get("controls", {}).get("chance", 0)), "inflation": units.inflation(True)}
    for name, conditions in _CONDITIONS.items():
        if name in metrics:
            interval = metrics["loss_low"], metrics["loss_high"]
            loss = {"conditions": conditions, "before": metrics[name], "value": metrics["loss"], "interval": interval}
            score["loss"] = loss
    others = [
        {"name": name, "label": label, "value": metrics[key], "inflation": units.inflation(False)}
        for name, label in _LABELS.items()
        if (key := METRIC_NAMES.get(name, name)) in metrics
    ]
    gallery["plain"] = cell["probe"] == "photos.retrieval"
    detail = f"over the {metrics['k']:.0f} nearest" if "k" in metrics else ""
    return cell | {"figures": [score, *others], "gallery": gallery, "on_photos": True, "detail": detail}
