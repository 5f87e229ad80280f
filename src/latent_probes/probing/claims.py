"""The study's 26 claims, as published (Levonyan, 2026). The tests in `probes/` check them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from latent_probes.results.model import ClaimResult, ClaimStatus

EXPERIMENTS = ("analogy", "counting", "lighting", "spatial", "heatmap", "clusters", "substitution")
RETRIEVALS = EXPERIMENTS[:3]


@dataclass(frozen=True)
class Claim:
    id: str
    sentence: str
    published: dict[str, Any] | None = None
    #: For a claim that the study makes in words. The criterion is this project's.
    criterion: str = ""

    @property
    def experiment(self) -> str:
        return self.id.partition(".")[0]

    @property
    def model(self) -> str:
        return "var" if self.experiment == "substitution" else self.id.partition(".")[2]

    def result(self, encoder: str, status: ClaimStatus, **more: Any) -> ClaimResult:
        facts = {"sentence": self.sentence, "criterion": self.criterion, "published": self.published}
        return ClaimResult.model_validate({"claim": self.id, "encoder": encoder, "status": status} | facts | more)


def _retrieval(name: str, sentence: str, score: float, retrieved: str) -> Claim:
    return Claim(name, sentence, {"score": score, "retrieved": retrieved})


def _spatial(name: str, sentence: str, distances: tuple[float, ...], criterion: str = "") -> Claim:
    return Claim(name, sentence, dict(zip(("cat", "automobile", "bird"), distances, strict=True)), criterion)


def _worded(name: str, sentence: str, criterion: str) -> Claim:
    return Claim(name, sentence, None, criterion)


_ALL = [
    _retrieval("analogy.clip", "CLIP retrieves the blue square.", 0.969, "blue square"),
    _retrieval("analogy.dinov2", "DINOv2 stays on the yellow square.", 0.926, "yellow square"),
    _retrieval("analogy.vit", "ViT stays on the yellow square.", 0.848, "yellow square"),
    _retrieval("analogy.var", "Token substitution reaches the blue square.", 0.996, "blue square"),
    _retrieval("counting.clip", "CLIP retrieves three blue circles.", 0.958, "3 blue"),
    _retrieval("counting.dinov2", "DINOv2 retrieves three blue circles.", 0.978, "3 blue"),
    _retrieval("counting.vit", "ViT reaches only two blue circles.", 0.900, "2 blue"),
    _retrieval("counting.var", "Token substitution stays on one blue circle.", 0.906, "1 blue"),
    _retrieval("lighting.clip", "CLIP stays on the forest by day.", 0.762, "forest day"),
    _retrieval("lighting.dinov2", "DINOv2 retrieves the forest at night.", 0.801, "forest night"),
    _retrieval("lighting.vit", "ViT lands on the city at night.", 0.363, "city night"),
    _retrieval("lighting.var", "Token substitution lands on the city at night.", 0.703, "city night"),
    _spatial("spatial.clip", "CLIP ignores where an object is.", (0.031, 0.024, 0.045), "Each distance is under 0.05."),
    _spatial("spatial.dinov2", "DINOv2 keeps track of position.", (0.168, 0.134, 0.083)),
    _spatial("spatial.vit", "ViT keeps track of position.", (0.170, 0.125, 0.176)),
    _spatial(
        "spatial.var",
        "Token maps are tied to position.",
        (0.492, 0.484, 0.500),
        "Over 0.45 of the tokens change; the photo's old and new place hold 0.5 of them.",
    ),
    _worded(
        "heatmap.clip",
        "CLIP spreads a colour change across the object.",
        "Interior heat is above background heat and at least edge heat.",
    ),
    _worded("heatmap.dinov2", "DINOv2 puts a colour change on the edges.", "Edge heat is above interior heat."),
    _worded(
        "heatmap.vit",
        "ViT leaks a colour change into the background.",
        "Background heat is at least half of interior heat.",
    ),
    _worded(
        "heatmap.var",
        "Tokens confine a colour change to the object.",
        "The cosine distance between codes is zero on the background and positive inside.",
    ),
    _worded(
        "clusters.clip",
        "CLIP parts animals from vehicles above all.",
        "The animal/vehicle silhouette is above the class silhouette.",
    ),
    _worded("clusters.dinov2", "DINOv2 mixes the classes.", "Under half of nearest neighbours share the class."),
    _worded(
        "clusters.vit",
        "ViT groups by class, between CLIP and DINOv2.",
        "Over half of nearest neighbours share the class, and animals and vehicles part more than in DINOv2.",
    ),
    _worded(
        "clusters.var",
        "Token histograms follow colour and texture, not class.",
        "Under half of nearest neighbours share the class.",
    ),
    _worded(
        "substitution.var",
        "A token swap recolours the object and nothing else.",
        "The rule changes no background token, yields only codebook entries and matches 99% of the target.",
    ),
    _worded(
        "substitution.trap",
        "A swap at the coarsest scale spreads through the whole picture.",
        "Swapping the coarsest token for the object's, at every scale, changes over half of the tokens outside it.",
    ),
]
CLAIMS = {claim.id: claim for claim in _ALL}
