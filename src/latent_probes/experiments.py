"""The study's seven experiments, on its own stimuli. Each records its measurements, and the data for its plot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.data.cifar import ANIMALS
from latent_probes.encoders.base import Encoder, Tokenizer
from latent_probes.encoders.cache import Cache, digest, library_version
from latent_probes.errors import NotApplicableError
from latent_probes.measures.locality import object_regions
from latent_probes.numerics import grids, neighbours, patch_grid
from latent_probes.numerics.distances import TIE, Array, disagreement, euclidean, unit
from latent_probes.numerics.layout import umap_points
from latent_probes.numerics.tokens import TokenSet, apply_rule, learn_rule, mode
from latent_probes.results.pictures import add_picture
from latent_probes.results.schema import ANSWER, PartialResults, PlotData
from latent_probes.stimuli import study

Photos = dict[str, list[Image.Image]]
#: The positions in an analogy's pool of its four terms: A is to B as C is to D.
_A, _B, _C, _D = range(4)


@dataclass(frozen=True)
class Answer:
    """What an analogy retrieved. Similarities are cosines, or for a tokenizer shares of equal tokens."""

    retrieved: str
    score: float
    similarities: dict[str, float]
    #: Whether the model is the study's own, so that the published score applies.
    as_published: bool


@dataclass(frozen=True)
class Clusters:
    neighbours_sharing_class: float
    class_silhouette: float
    animal_vehicle_silhouette: float


@dataclass(frozen=True)
class Substitution:
    background_tokens_changed: int
    tokens_outside_codebook: int
    match: float


def _rounded(values: Any, digits: int = 4) -> Any:
    """Rounded Python floats, or nested lists of them, for JSON."""
    return np.round(np.asarray(values, dtype=np.float64), digits).tolist()


def silhouette(vectors: Array, labels: Sequence[object]) -> float:
    """The mean silhouette coefficient of unit vectors, by cosine distance. A point alone in its class scores 0."""
    distances, classes = euclidean(vectors, vectors) ** 2 / 2, np.array(labels)
    scores = []
    for row, label in zip(distances, classes, strict=True):
        own = row[classes == label]
        within = own.sum() / max(len(own) - 1, 1)  # its distance to itself is 0
        between = min(row[classes == other].mean() for other in set(classes) - {label})
        larger = max(within, between)
        scores.append((between - within) / larger if len(own) > 1 and larger else 0.0)
    return fmean(scores)


def _colour_images(encoder: Encoder) -> list[Image.Image]:
    """The colour analogy's images. Patches are fetched in the same forward pass, since other experiments need them."""
    images = [scene.draw() for scene in study.COLOUR.pool]
    encoder.prefetch(images, patches=True)
    return images


def _solve_analogy(encoder: Encoder, names: list[str], images: list[Image.Image]) -> tuple[str, Array, dict[str, Any]]:
    """Predict D as C + B − A, or for a tokenizer by swapping tokens.

    Returns the name of the nearest image, each image's similarity to the prediction, and a tokenizer's extra figures.
    """
    extras: dict[str, Any] = {}
    if isinstance(encoder, Tokenizer):
        tokens = encoder.tokenize(images)
        prediction = tokens.substitute(_A, _B, _C)[None]
        distances, by_codebook = (
            disagreement(prediction, tokens.flat)[0],
            tokens.code_distances(prediction, tokens.flat)[0],
        )
        similarities = 1 - distances
        extras = {"coverage": tokens.coverage(_A, _C), "retrieved_by_codebook": names[by_codebook.argmin()]}
    else:
        vectors = unit(encoder.embed(images))
        prediction = grids.predict(*vectors[:3])
        distances, similarities = euclidean(prediction[None], vectors)[0], vectors @ prediction
    retrieved = " or ".join(n for n, d in zip(names, distances, strict=True) if d <= distances.min() + TIE)
    return retrieved, similarities, extras


def record_analogy_answer(encoder: Encoder, name: str, analogy: study.Analogy, recorded: PartialResults) -> None:
    """Record what an encoder retrieves for one of the study's analogies. The report shows it, and nothing judges it."""
    names, images = [scene.name for scene in analogy.pool], [scene.draw() for scene in analogy.pool]
    encoder.prefetch(images, patches=True)  # the claims about these images need them
    pictures = [add_picture(recorded.pictures, image) for image in images]
    data = {"names": names, "retrieved": _solve_analogy(encoder, names, images)[0], "pictures": pictures}
    recorded.exhibits.append(PlotData(figure=ANSWER, encoder=name, data=data))


class Study:
    """The `study` fixture: one method for each experiment."""

    def __init__(
        self, name: str, recorded: PartialResults, photos: Callable[[], Photos], store: Cache, extension: bool
    ) -> None:
        self._name, self._recorded, self._photos, self._store = name, recorded, photos, store
        self._extension = extension
        #: The encoder that the claim is about. A test may measure others to compare it with.
        self.subject: Encoder | None = None
        self.measured: dict[str, Any] = {}
        self.readouts: dict[str, float] = {}

    def _record(self, encoder: Encoder, **values: Any) -> None:
        """Store figures with the claim. Those of an encoder other than the subject are prefixed with its SPEC."""
        prefix = "" if encoder is self.subject else f"{encoder.spec}_"
        for name, value in values.items():
            self.measured[prefix + name] = value if isinstance(value, str | int) else round(float(value), 4)

    def _record_plot(self, encoder: Encoder, figure: str, data: Callable[[], dict[str, Any]]) -> None:
        """Store a plot's data for the subject, once. So of the stand-in's several seeds, the first is drawn."""
        if encoder is self.subject and all(exhibit.figure != figure for exhibit in self._recorded.exhibits):
            self._recorded.exhibits.append(PlotData(figure=figure, encoder=self._name, data=data()))

    def _pictures(self, images: list[Image.Image]) -> list[str]:
        return [add_picture(self._recorded.pictures, image) for image in images]

    def analogy(self, encoder: Encoder, analogy: study.Analogy) -> Answer:
        names = [scene.name for scene in analogy.pool]
        images = _colour_images(encoder) if analogy is study.COLOUR else [scene.draw() for scene in analogy.pool]
        retrieved, similarities, extras = _solve_analogy(encoder, names, images)
        if not isinstance(encoder, Tokenizer) and len(readouts := encoder.readouts(images)) > 1:
            self.readouts = {k: _rounded(unit(v[_D]) @ grids.predict(*v[:3])) for k, v in readouts.items()}
        self._record(encoder, score=similarities[_D], retrieved=retrieved, **extras)
        plot = {"names": names, "similarities": _rounded(similarities), "retrieved": retrieved}
        self._record_plot(encoder, analogy.experiment, lambda: plot | {"pictures": self._pictures(images)})
        by_name = dict(zip(names, similarities.tolist(), strict=True))
        return Answer(retrieved, float(similarities[_D]), by_name, not self._extension)

    def quadrant_distances(self, encoder: Encoder) -> dict[str, float]:
        """For each photo, the mean cosine distance (or token disagreement) between its four placements."""
        names = ("cat", "automobile", "bird")
        images = [image for name in names for image in study.in_quadrants(self._photos()[name][0])]
        if isinstance(encoder, Tokenizer):
            matrices = [disagreement(four, four) for four in np.split(encoder.tokenize(images).flat, 3)]
        else:
            matrices = [euclidean(four, four) ** 2 / 2 for four in np.split(unit(encoder.embed(images)), 3)]
        means = {name: float(m[np.triu_indices(4, 1)].mean()) for name, m in zip(names, matrices, strict=True)}
        self._record(encoder, **means)
        plot = {"matrices": dict(zip(names, _rounded(matrices), strict=True)), "quadrants": study.QUADRANTS}
        self._record_plot(encoder, "spatial", lambda: plot | {"pictures": self._pictures(images[:4])})
        return means

    def heat(self, encoder: Encoder) -> patch_grid.Heat:
        """How much each patch changes from the yellow circle to the blue one."""
        images = _colour_images(encoder)
        a, b, c, _ = encoder.patches(images)
        values = (patch_grid.cosine_change if isinstance(encoder, Tokenizer) else patch_grid.change)(a, b)
        regions = object_regions(encoder, study.YELLOW_CIRCLE, *values.shape)
        means = patch_grid.mean_heat(values, regions)
        self._record(encoder, **vars(means))
        plot = {
            "heat": _rounded(values),
            "alignment": _rounded(patch_grid.alignment(a, b, c)),
            "means": self.measured.copy(),
        }
        plot["window"] = list(encoder.describe().window)
        self._record_plot(encoder, "heatmap", lambda: plot | {"pictures": self._pictures(images[:3])})
        return means

    def clusters(self, encoder: Encoder) -> Clusters:
        """How the thirty CIFAR-10 photos cluster: by class, and as animals against vehicles."""
        labels = [name for name, photos in self._photos().items() for _ in photos]
        photos = [photo for photos in self._photos().values() for photo in photos]
        vectors = unit(encoder.embed([study.enlarged(photo) for photo in photos]))
        clusters = Clusters(
            fmean(triplet.hit for triplet in neighbours.nearest_neighbours(euclidean(vectors, vectors), labels)),
            silhouette(vectors, labels),
            silhouette(vectors, [label in ANIMALS for label in labels]),
        )
        self._record(encoder, **vars(clusters))

        def plot() -> dict[str, Any]:
            data: dict[str, Any] = {"labels": labels, "pictures": self._pictures(photos)}
            if find_spec("umap"):  # it comes with the `study` extra
                data["points"] = _rounded(self._umap(vectors))
            if isinstance(encoder, Tokenizer):
                shares = vectors / vectors.sum(axis=1, keepdims=True)
                commonest = np.argsort(-shares.sum(axis=0), kind="stable")[:24]
                data |= {"codes": commonest.tolist(), "histograms": _rounded(shares[:, commonest])}
            return data | {"neighbours": clusters.neighbours_sharing_class}

        self._record_plot(encoder, "clusters", plot)
        return clusters

    def _umap(self, vectors: Array) -> Array:
        key = digest("umap", 2, library_version("umap-learn"), vectors.tolist())
        return self._store.array(key, lambda: umap_points(vectors))

    def substitution(self, tokenizer: Tokenizer) -> Substitution:
        """Learn the token swaps that turn the yellow circle into the blue one, and apply them to the yellow square."""
        images = _colour_images(tokenizer)
        tokens = tokenizer.tokenize(images)
        predictions = [apply_rule(learn_rule(scale[_A], scale[_B]), scale[_C]) for scale in tokens.scored]
        changed = [
            (prediction != scale[_C])[
                object_regions(tokenizer, study.YELLOW_SQUARE, *prediction.shape).background
            ].sum()
            for prediction, scale in zip(predictions, tokens.scored, strict=True)
        ]
        prediction = tokens.substitute(_A, _B, _C)
        outside_codebook = np.isin(prediction, np.arange(len(tokens.codebook)), invert=True)
        swap = Substitution(
            int(sum(changed)), int(outside_codebook.sum()), float((prediction == tokens.flat[_D]).mean())
        )
        self._record(tokenizer, **vars(swap), coverage=tokens.coverage(_A, _C))
        plot = {"maps": tokens.maps[-1].tolist(), "guess": predictions[-1].tolist(), "match": swap.match}
        self._record_plot(tokenizer, "substitution", lambda: plot | {"pictures": self._pictures(images)})
        return swap

    def coarse_swap(self, tokenizer: Tokenizer) -> float:
        """Replace the blue square's coarsest token with the commonest one inside the square, at every scale.

        Returns the share of background tokens that this changes.
        """
        tokens = tokenizer.tokenize(_colour_images(tokenizer))
        before = tokens.of(_D)
        regions = [object_regions(tokenizer, study.BLUE_SQUARE, *scale.shape) for scale in before]
        rule = {mode(before[0]): mode(before[-1][regions[-1].interior])}
        after = [apply_rule(rule, scale) for scale in before]
        changed = np.concatenate(
            [(x != y)[region.background] for x, y, region in zip(before, after, regions, strict=True)]
        )
        outside = float(changed.mean()) if changed.size else 0.0
        self._record(tokenizer, outside_changed=outside)
        plot = {"before": [m.tolist() for m in before], "after": [m.tolist() for m in after], "outside": outside}
        self._record_plot(tokenizer, "pyramid", lambda: plot)
        try:
            self._record_plot(tokenizer, "trap", lambda: self._decoded_swaps(tokenizer, tokens))
        except NotApplicableError:
            self._record(tokenizer, decoded="no decoder")
        return outside

    def _decoded_swaps(self, tokenizer: Tokenizer, tokens: TokenSet) -> dict[str, Any]:
        """Give the yellow square the blue one's tokens one scale at a time, and measure the decoded image's change."""
        count = len(tokens.maps)
        maps = [scale[[_C, _D, *(_D if i == s else _C for i in range(count))]] for s, scale in enumerate(tokens.maps)]
        start, target, *swapped = tokenizer.decode(TokenSet(maps, tokens.codebook, tokens.pooled))
        inside = np.asarray(study.BLUE_SQUARE.mask().resize(start.size, Image.Resampling.NEAREST)) > 0
        changes = [np.abs(np.asarray(image, float) - np.asarray(start)).mean(axis=2) / 255 for image in swapped]
        return {
            "scales": [scale.shape[1] for scale in tokens.maps],
            "inside": _rounded([change[inside].mean() for change in changes]),
            "outside": _rounded([change[~inside].mean() for change in changes]),
            "pictures": self._pictures([start, target, *swapped]),
        }
