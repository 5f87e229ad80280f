"""The study's seven experiments, on its own stimuli. Each notes what it measured, and its part of a figure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Encoder, Tokenizer
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.devices import library_version
from latent_probes.errors import NotApplicableError
from latent_probes.measures.locality import object_regions
from latent_probes.numerics import grids, heat, neighbours
from latent_probes.numerics.distances import TIE, Array, disagreement, euclidean, unit
from latent_probes.numerics.layout import umap_points
from latent_probes.numerics.tokens import TokenSet, apply_rule, learn_rule, mode
from latent_probes.results.pictures import add_picture
from latent_probes.results.records import ANSWER, Exhibit, Findings
from latent_probes.stimuli import study
from latent_probes.stimuli.cifar import ANIMALS

Photos = dict[str, list[Image.Image]]
_A, _B, _C, _D = range(4)


@dataclass(frozen=True)
class Answer:
    """What an analogy retrieved. Similarities are cosines, or for a tokenizer shares of equal tokens."""

    retrieved: str
    score: float
    similarities: dict[str, float]
    #: False where another model than the study's was asked, so that the published figure does not apply.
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


def _plain(values: Any, digits: int = 4) -> Any:
    return np.round(np.asarray(values, dtype=np.float64), digits).tolist()


def _colour_images(encoder: Encoder) -> list[Image.Image]:
    images = [scene.draw() for scene in study.COLOUR.pool]
    encoder.prefetch(images, patches=True)
    return images


def _solved(encoder: Encoder, names: list[str], images: list[Image.Image]) -> tuple[str, Array, dict[str, Any]]:
    """What C + B − A, or a swap of tokens, retrieves; each image's similarity to it; and a tokenizer's controls."""
    extras: dict[str, Any] = {}
    if isinstance(encoder, Tokenizer):
        tokens = encoder.tokenize(images)
        guess = tokens.substitute(_A, _B, _C)[None]
        distances, by_code = (disagreement(guess, tokens.flat)[0], tokens.code_distances(guess, tokens.flat)[0])
        similarities = 1 - distances
        extras = {"coverage": tokens.coverage(_A, _C), "retrieved_by_codebook": names[by_code.argmin()]}
    else:
        vectors = unit(encoder.embed(images))
        guess = grids.predict(*vectors[:3])
        distances, similarities = euclidean(guess[None], vectors)[0], vectors @ guess
    retrieved = " or ".join(n for n, d in zip(names, distances, strict=True) if d <= distances.min() + TIE)
    return retrieved, similarities, extras


def show_answer(encoder: Encoder, name: str, analogy: study.Analogy, found: Findings) -> None:
    """Any encoder's answer to one of the study's analogies, for the top of the report. It is no claim."""
    names, images = [scene.name for scene in analogy.pool], [scene.draw() for scene in analogy.pool]
    encoder.prefetch(images, patches=True)  # the claims about these images need them
    pictures = [add_picture(found.pictures, image) for image in images]
    data = {"names": names, "retrieved": _solved(encoder, names, images)[0], "pictures": pictures}
    found.exhibits.append(Exhibit(figure=ANSWER, encoder=name, data=data))


class Study:
    """The `study` fixture. What it measures of the claim's own encoder goes into the results."""

    def __init__(self, name: str, found: Findings, photos: Callable[[], Photos], store: Cache, extension: bool) -> None:
        self._name, self._found, self._photos, self._store = name, found, photos, store
        self._extension = extension
        self.subject: Encoder | None = None
        self.measured: dict[str, Any] = {}
        self.readouts: dict[str, float] = {}

    def _note(self, encoder: Encoder, **values: Any) -> None:
        prefix = "" if encoder is self.subject else f"{encoder.spec}_"
        self.measured |= {prefix + k: v if isinstance(v, str | int) else round(float(v), 4) for k, v in values.items()}

    def _exhibit(self, encoder: Encoder, figure: str, data: Callable[[], dict[str, Any]]) -> None:
        """Of the stand-in's several seeds, the first is drawn."""
        if encoder is self.subject and all(exhibit.figure != figure for exhibit in self._found.exhibits):
            self._found.exhibits.append(Exhibit(figure=figure, encoder=self._name, data=data()))

    def _pictures(self, images: list[Image.Image]) -> list[str]:
        return [add_picture(self._found.pictures, image) for image in images]

    def analogy(self, encoder: Encoder, analogy: study.Analogy) -> Answer:
        names = [scene.name for scene in analogy.pool]
        images = _colour_images(encoder) if analogy is study.COLOUR else [scene.draw() for scene in analogy.pool]
        retrieved, similarities, extras = _solved(encoder, names, images)
        if not isinstance(encoder, Tokenizer) and len(readouts := encoder.readouts(images)) > 1:
            self.readouts = {k: _plain(unit(v[_D]) @ grids.predict(*v[:3])) for k, v in readouts.items()}
        self._note(encoder, score=similarities[_D], retrieved=retrieved, **extras)
        shown = {"names": names, "similarities": _plain(similarities), "retrieved": retrieved}
        self._exhibit(encoder, analogy.experiment, lambda: shown | {"pictures": self._pictures(images)})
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
        self._note(encoder, **means)
        shown = {"matrices": dict(zip(names, _plain(matrices), strict=True)), "quadrants": study.QUADRANTS}
        self._exhibit(encoder, "spatial", lambda: shown | {"pictures": self._pictures(images[:4])})
        return means

    def heat(self, encoder: Encoder) -> heat.Heat:
        """How much each patch changes from the yellow circle to the blue one."""
        images = _colour_images(encoder)
        a, b, c, _ = encoder.patches(images)
        values = (heat.cosine_change if isinstance(encoder, Tokenizer) else heat.change)(a, b)
        where = object_regions(encoder, study.YELLOW_CIRCLE, *values.shape)
        means = heat.mean_heat(values, where)
        self._note(encoder, **vars(means))
        shown = {"heat": _plain(values), "alignment": _plain(heat.alignment(a, b, c)), "means": self.measured.copy()}
        shown["window"] = list(encoder.describe().window)
        self._exhibit(encoder, "heatmap", lambda: shown | {"pictures": self._pictures(images[:3])})
        return means

    def clusters(self, encoder: Encoder) -> Clusters:
        labels = [name for name, photos in self._photos().items() for _ in photos]
        photos = [photo for photos in self._photos().values() for photo in photos]
        vectors = unit(encoder.embed([study.enlarged(photo) for photo in photos]))
        clusters = Clusters(
            fmean(contest.hit for contest in neighbours.nearest_neighbours(euclidean(vectors, vectors), labels)),
            neighbours.silhouette(vectors, labels),
            neighbours.silhouette(vectors, [label in ANIMALS for label in labels]),
        )
        self._note(encoder, **vars(clusters))

        def shown() -> dict[str, Any]:
            data = {"labels": labels, "pictures": self._pictures(photos), "points": _plain(self._umap(vectors))}
            if isinstance(encoder, Tokenizer):
                shares = vectors / vectors.sum(axis=1, keepdims=True)
                commonest = np.argsort(-shares.sum(axis=0), kind="stable")[:24]
                data |= {"codes": commonest.tolist(), "histograms": _plain(shares[:, commonest])}
            return data | {"neighbours": clusters.neighbours_sharing_class}

        self._exhibit(encoder, "clusters", shown)
        return clusters

    def _umap(self, vectors: Array) -> Array:
        key = digest("umap", 2, library_version("umap-learn"), vectors.tolist())
        return self._store.array(key, lambda: umap_points(vectors))

    def substitution(self, tokenizer: Tokenizer) -> Substitution:
        """Apply the rule from the yellow circle to the blue one to the yellow square."""
        images = _colour_images(tokenizer)
        tokens = tokenizer.tokenize(images)
        guesses = [apply_rule(learn_rule(scale[_A], scale[_B]), scale[_C]) for scale in tokens.scored]
        changed = [
            (guess != scale[_C])[object_regions(tokenizer, study.YELLOW_SQUARE, *guess.shape).background].sum()
            for guess, scale in zip(guesses, tokens.scored, strict=True)
        ]
        guess = tokens.substitute(_A, _B, _C)
        strays = np.isin(guess, np.arange(len(tokens.codebook)), invert=True)
        swap = Substitution(int(sum(changed)), int(strays.sum()), float((guess == tokens.flat[_D]).mean()))
        self._note(tokenizer, **vars(swap), coverage=tokens.coverage(_A, _C))
        shown = {"maps": tokens.maps[-1].tolist(), "guess": guesses[-1].tolist(), "match": swap.match}
        self._exhibit(tokenizer, "substitution", lambda: shown | {"pictures": self._pictures(images)})
        return swap

    def coarse_swap(self, tokenizer: Tokenizer) -> float:
        """The share of tokens outside the blue square that change when its coarsest token becomes its own."""
        tokens = tokenizer.tokenize(_colour_images(tokenizer))
        before = tokens.of(_D)
        where = [object_regions(tokenizer, study.BLUE_SQUARE, *scale.shape) for scale in before]
        rule = {mode(before[0]): mode(before[-1][where[-1].interior])}
        after = [apply_rule(rule, scale) for scale in before]
        changed = np.concatenate([(x != y)[w.background] for x, y, w in zip(before, after, where, strict=True)])
        outside = float(changed.mean()) if changed.size else 0.0
        self._note(tokenizer, outside_changed=outside)
        shown = {"before": [m.tolist() for m in before], "after": [m.tolist() for m in after], "outside": outside}
        self._exhibit(tokenizer, "pyramid", lambda: shown)
        try:
            self._exhibit(tokenizer, "trap", lambda: self._decoded_swaps(tokenizer, tokens))
        except NotApplicableError:
            self._note(tokenizer, decoded="no decoder")
        return outside

    def _decoded_swaps(self, tokenizer: Tokenizer, tokens: TokenSet) -> dict[str, Any]:
        """Give the yellow square the blue one's tokens at one scale at a time, and see what the picture does."""
        count = len(tokens.maps)
        maps = [scale[[_C, _D, *(_D if i == s else _C for i in range(count))]] for s, scale in enumerate(tokens.maps)]
        start, target, *swapped = tokenizer.decode(TokenSet(maps, tokens.codebook, tokens.pooled))
        inside = np.asarray(study.BLUE_SQUARE.mask().resize(start.size, Image.Resampling.NEAREST)) > 0
        changes = [np.abs(np.asarray(image, float) - np.asarray(start)).mean(axis=2) / 255 for image in swapped]
        return {
            "scales": [scale.shape[1] for scale in tokens.maps],
            "inside": _plain([change[inside].mean() for change in changes]),
            "outside": _plain([change[~inside].mean() for change in changes]),
            "pictures": self._pictures([start, target, *swapped]),
        }
