"""The topics by which the matrix groups its rows."""

from __future__ import annotations

from latent_probes.results.records import ProbeResult

#: The suite's probes, by the word before the dot, in the order in which they are shown.
_OF_SUITE = {
    "Colour and light": ("analogy", "hue", "binding", "lighting"),
    "Counting": ("counting",),
    "Shape and position": ("spatial", "rotation", "texture", "clusters"),
    "Words and captions": ("word", "text"),
    "Patches and tokens": ("heatmap", "substitution"),
}
PHOTOS, OWN = "Your photos", "Your probes"
_TOPICS = [PHOTOS, OWN, *_OF_SUITE]
_WORDS = [word for words in _OF_SUITE.values() for word in words]


def topic_of(probe: str, result: ProbeResult | None) -> str:
    """Without a result, only its id can tell."""
    word = probe.partition(".")[0]
    if result and not result.built_in:
        return PHOTOS if result.on_photos and not result.twin_of else OWN
    if word in ("photos", "confounder"):
        return PHOTOS
    return next((topic for topic, words in _OF_SUITE.items() if word in words), OWN)


def place_of(probe: str, result: ProbeResult | None) -> tuple[int, int, bool, str, bool, str]:
    """The key that sorts the rows. The plain search comes first, and a twin follows its drawing."""
    topic, drawing = topic_of(probe, result), (result and result.twin_of) or probe
    word = _WORDS.index(probe.partition(".")[0]) if topic in _OF_SUITE else 0
    plain = bool(result and result.gallery and result.gallery.plain)
    return _TOPICS.index(topic), word, not plain, drawing, drawing != probe, probe
