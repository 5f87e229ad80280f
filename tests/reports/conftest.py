import pytest

from latent_probes import evaluate
from support import photos, toys

AWKWARD_NAMES = ["<b>x</b><script>alert(1)</script>", "a|b", "=1+2", "[l](http://x.test) *y* `z`", "@all &amp;"]


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A failing gate in which five encoders, a class and a probe have names that could be read as markup."""
    folder = tmp_path_factory.mktemp("awkward")
    photos.classes(folder / "photos")
    photos.pairs(folder / "pairs")
    (folder / "photos/red").rename(folder / "photos/<i>|red")
    options = {
        "probes": ["analogy.colour", "photos.retrieval", "+<u>|.transfer"],
        "photos": folder / "photos",
        "pairs": {"+<u>|": folder / "pairs"},
        "trials": 8,
        "search": 0,
        "cache": False,
    }
    baseline = evaluate(toys.thumbnails(), **options)
    models = {name: toys.noise() if number else toys.thumbnails() for number, name in enumerate(AWKWARD_NAMES)}
    # So few photos give some probes under eight trials.
    results = evaluate(models, baseline=baseline, allow_undecided=True, show_photos=True, **options)
    assert list(results.encoders) == AWKWARD_NAMES and not results.passed
    return results


@pytest.fixture(scope="session")
def analogy():
    """One toy that solves the colour analogy, and two that do not."""
    models = {"Keen": toys.colour_and_shape(), "Blind": toys.shape_only(), "Vague": toys.colour_only()}
    return evaluate(models, probes=["analogy.colour"], trials=12, search=0, cache=False)
