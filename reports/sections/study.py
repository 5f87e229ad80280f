"""The study's figures, and its analogy with each encoder's answer, which the page shows beside the opening."""

from __future__ import annotations

from typing import Any

from latent_probes.reports.section import Block, Output, Picture, Section, Strip, StudyFigure, Text
from latent_probes.results.results import Results
from latent_probes.results.schema import ANSWER

#: A figure shows this many encoders at most. The matrix has them all.
_MOST_ENCODERS = 6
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
}
_NO_UMAP = (
    'The picture of the clusters needs umap-learn. To add it, run `pip install ".[study]"` in a clone of latent-probes.'
)


def section(results: Results) -> Section:
    drawn = figures(results)
    blocks: list[Block] = []
    if any(_lacks_layout(plot.figure, plot.data) for plot in results.exhibits):
        blocks.append(Text(_NO_UMAP, quiet=True))
    if drawn and len(results.encoders) > _MOST_ENCODERS:
        blocks.append(Text(f"A figure shows its first {_MOST_ENCODERS} encoders.", quiet=True, shown_in=Output.PAGE))
    return Section("figures", "Figures", 190, [*blocks, *drawn], illustration=_analogy(results))


def figures(results: Results) -> list[StudyFigure]:
    """The figures for which some encoder has data."""
    drawn = []
    for name, caption in CAPTIONS.items():
        plots = [plot for plot in results.exhibits if plot.figure == name and not _lacks_layout(name, plot.data)]
        if panels := [(results.label(plot.encoder), plot.data) for plot in plots[:_MOST_ENCODERS]]:
            drawn.append(StudyFigure(name, caption, panels, results.pictures, shown_in=Output.PAGE))
    return drawn


def _lacks_layout(figure: str, data: dict[str, Any]) -> bool:
    """A run without umap-learn has no points to place the clusters' photos at."""
    return figure == "clusters" and "points" not in data


def _analogy(results: Results) -> list[Block]:
    """A is to B as C is to what? A gate opens on its changes instead."""
    # Files of earlier releases have an encoder's answer only in the data of the analogy's figure.
    answers = {plot.encoder: plot.data for plot in results.exhibits if plot.figure == "analogy"}
    answers |= {plot.encoder: plot.data for plot in results.exhibits if plot.figure == ANSWER}
    if not answers or results.comparison:
        return []
    first = next(iter(answers.values()))
    keys = dict(zip(first["names"], first["pictures"], strict=True))
    a, b, c, right = keys

    replies = []
    for name, info in results.encoders.items():
        label = results.encoder_label(name)
        if name in answers and info.status == "ok":
            retrieved = answers[name]["retrieved"]
            shown = retrieved if retrieved in keys else "a tie"
            replies.append(Picture(keys.get(retrieved), label, shown, "", "good" if retrieved == right else "bad"))
        elif info.status == "unavailable":
            replies.append(Picture(None, label, "not run", "", "none"))
    given = [Picture(keys[name], label=name) for name in (a, b, c)]
    return [
        Text(f"The study's analogy: a {a} is to a {b} as a {c} is to what?", bold=True),
        Strip([*given, Picture(None, placeholder="?")], joined_by=["→", "as", "→"]),
        Strip(replies[:_MOST_ENCODERS]),
        Text("One example decides nothing. The matrix asks many like it.", quiet=True),
    ]
