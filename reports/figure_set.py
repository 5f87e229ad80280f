"""Which figures a run has, and their PNG files. Matplotlib is imported only for one that is not cached."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from latent_probes.encoders.cache import Cache, code_digest, digest
from latent_probes.encoders.devices import library_version
from latent_probes.numerics.distances import Array
from latent_probes.reports.abilities import standalone
from latent_probes.reports.depth import courses
from latent_probes.reports.figure_parts import Panels
from latent_probes.results.model import Results
from latent_probes.results.records import ProbeResult

#: A figure shows this many encoders at most. The matrix has them all.
MOST_ENCODERS = 6
CAPTIONS = {
    "clusters": "Thirty CIFAR-10 photos, laid out by UMAP, with each tokenizer's token histograms. Trust the share "
    "of nearest neighbours over the picture: UMAP does not keep distances. Photos: Krizhevsky, Nair and Hinton.",
    "analogy": "The colour analogy: what C + B − A, or a token swap, retrieves, and how near every image is.",
    "heatmap": "Top: how much each patch changes from the yellow circle to the blue. Bottom: how far each patch of "
    "the yellow square points along the mean change. Both are drawn over the crop that the model sees.",
    "spatial": "The distance between placements of one photo: cosine distance, or for a tokenizer the share of "
    "tokens that differ. Photos: CIFAR-10, by Krizhevsky, Nair and Hinton.",
    "substitution": "Token maps at the finest scale, and the rule from A to B applied to C.",
    "pyramid": "The blue square's tokens at each scale, before and after its coarsest token becomes the object's.",
    "counting": "The counting analogy, with two blue circles in the pool.",
    "lighting": "The lighting analogy.",
    "trap": "The yellow square decoded with the blue square's tokens at one scale at a time, and the mean change "
    "of its pixels inside and outside the object.",
    "sweep": "Each probe's score, with its 95% interval, and its margin over the steps of a sweep. A green band marks "
    "the step to ship.",
    "profiles": "Each encoder's score on each probe, with its 95% interval. A pass lies wholly right of the dots.",
    "depth": "Each probe's score, with its 95% interval, and its margin, when the vector is read after each block.",
}


def _point(result: ProbeResult | None) -> list[float] | None:
    return [result.score, *result.interval, result.margin] if result else None


def _profiles(results: Results) -> Panels:
    panels = [
        (results.label(name), {r.probe: [r.score, *r.interval] for r in results.results if r.encoder == name})
        for name in standalone(results)
    ]
    measured = [panel for panel in panels if panel[1]]
    return measured[:MOST_ENCODERS] if len(measured) > 1 else []


def _sweeps(results: Results) -> Panels:
    panels: Panels = []
    for sweep in results.sweeps:
        for probe in sorted(sweep.first_regressed, key=lambda probe: (probe != sweep.goal, probe)):
            points = [_point(results.get(probe, step)) for step in sweep.steps]
            marks = {"first": sweep.first_regressed[probe], "ship": sweep.recommended}
            title = f"{sweep.name}: {probe}" if len(results.sweeps) > 1 else probe
            panels.append((title, {"steps": sweep.steps, "points": points, **marks}))
    return panels


def _depths(results: Results) -> Panels:
    every = courses(results)
    models = list(dict.fromkeys(course.model for course in every))[:MOST_ENCODERS]
    return [
        (
            f"{course.model}: {course.probe}" if len(models) > 1 else course.probe,
            {
                "blocks": list(course.by_block),
                "points": [_point(result) for result in course.by_block.values()],
                "usual": course.usual.score if course.usual else None,
            },
        )
        for course in every
        if course.model in models
    ]


#: The figures that are drawn from scores. The others are the study's.
PLOTS = {"profiles": _profiles, "sweep": _sweeps, "depth": _depths}


def _panels(results: Results, name: str) -> Panels:
    if name in PLOTS:
        return PLOTS[name](results)
    return [(results.label(e.encoder), e.data) for e in results.exhibits if e.figure == name][:MOST_ENCODERS]


def _draw(name: str, panels: Panels, pictures: dict[str, str]) -> Array:
    from latent_probes.reports.figures import draw

    return np.frombuffer(draw(name, panels, pictures), "u1")


def draw_all(results: Results, store: Cache) -> dict[str, bytes]:
    code = code_digest(Path(__file__).parent.glob("*.py"))
    figures = {}
    for name in CAPTIONS:
        if panels := _panels(results, name):
            key = digest("figure", code, library_version("matplotlib"), name, panels)
            figures[name] = store.array(key, partial(_draw, name, panels, results.pictures)).tobytes()
    return figures
