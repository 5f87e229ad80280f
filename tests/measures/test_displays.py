"""A measure's tables, curves and picture strips reach the results and the reports, and private pictures do not."""

import pytest

from latent_probes import Probe, ProbeError, evaluate, read_results
from latent_probes.measures import Answers, Curve, Figure, GalleryMeasure, Invariance, Strip, Table, Tile
from latent_probes.probe import FromGallery
from latent_probes.probes.test_analogy import colour_grid
from latent_probes.stimuli.changes import Change
from support import searchers, toys

BLURS = [Change("blur", level) for level in (0.01, 0.4)]


class OverBlur(GalleryMeasure):
    changes = BLURS

    def __init__(self, **shown):
        self.shown = shown

    def answer(self, searcher):
        hits = [searcher.retrieve(change).rank <= 1 for change in BLURS]
        photo = searcher.gallery.queries[0].photo
        shown = {
            "curves": [Curve([0.01, 0.4], [hit.mean() for hit in hits], level_label="radius")],
            "tables": [Table("By <level>", ["level", "hits"], [["=slight", int(hits[0].sum())]])],
            "strips": [Strip("A query", [Tile("query", "the first", photo.draw, private_label="secret.png")])],
        }
        return Answers([Figure("area", "mean recall@1", sum(hits) / 2)], **shown | self.shown)


def run(measure, **options):
    probe = Probe("own.blur", trial=FromGallery(), measure=measure)
    return evaluate(searchers.sound(), photos=searchers.rows(4), probes=[probe], **options)


@pytest.mark.parametrize("show_photos", [False, True])
def test_they_are_saved_and_drawn(tmp_path, show_photos):
    page = run(OverBlur(), show_photos=show_photos).save(tmp_path).read_text()
    results = read_results(tmp_path / "results.json")
    (curve,), result = results.curves, results.get("own.blur")
    assert curve.levels == [0.01, 0.4] and curve.values[0] > curve.values[1]
    assert result.score == pytest.approx(sum(curve.values) / 2, abs=1e-6)
    assert result.tables[0].rows == [["=slight", round(24 * curve.values[0])]]
    assert "By &lt;level&gt;" in page and "A query" in page
    assert (result.strips[0].panels[0].picture is not None) == ("secret.png" in page) == show_photos


@pytest.mark.parametrize(
    ("shown", "phrase"),
    [
        ({"curves": [Curve([1, 2], [0.5])]}, "for each level"),
        ({"curves": [Curve([1], [1.5])]}, "less than or equal to 1"),
        ({"tables": [Table("Short", ["a", "b"], [[1]])]}, "one cell for each heading"),
        ({"tables": ["text"]}, "not str"),
    ],
)
def test_a_wrong_one_is_named(shown, phrase):
    with pytest.raises(ProbeError, match=phrase):
        run(OverBlur(**shown))


def test_a_measure_of_trials_has_them_too():
    class Counted(Invariance):
        def displays(self, trials):
            return [Table("Trials", ["count"], [[len(trials)]])]

    probe = Probe("own.colour", trial=colour_grid, measure=Counted(), topic="Paint")
    (result,) = evaluate(toys.shape_only(), probes=[probe], trials=3).results
    assert (result.tables[0].rows, result.topic) == ([[3]], "Paint")
