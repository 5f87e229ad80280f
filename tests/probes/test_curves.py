"""Breaking points, on toys that go blind at a known level."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.errors import IncomparableError
from latent_probes.gate.curves import add_breaking_points
from latent_probes.gate.policy import Policy
from latent_probes.results.matrix import probe_group
from latent_probes.results.schema import Comparison, CurveResult
from latent_probes.stimuli import images
from latent_probes.stimuli.changes import KINDS
from latent_probes.training import ProbeMonitor
from support import searchers
from support.patch_toys import blind_below

DARK = (0.8, 0.4, 0.2, 0.1, 0.05)
ROWS = searchers.rows(6)


class Counting:
    fingerprint = "counting"

    def __init__(self):
        self.images = 0

    def __call__(self, batch):
        self.images += sum(image.size == (64, 64) for image in batch)
        return searchers.sound()(batch)


def run(model, photos=ROWS, **options):
    return evaluate(model, photos=photos, **{"curves": {"dark": DARK}, "probes": ["curve.dark"]} | options)


def cell(results, encoder=None):
    return next(cell for cell in probe_group(results).cells if encoder in (None, cell.encoder))


@pytest.fixture(scope="module")
def baseline():
    return run(blind_below(0.07, spread=1), curve_queries=24)


@pytest.mark.parametrize(
    ("toy", "outcome", "interval", "verdict", "text"),
    [
        (searchers.sound(), "never-breaks", None, "pass", "never breaks"),
        (blind_below(0.07), "breaks", (0.05, 0.1), "pass", "breaks at 0.08"),
        (blind_below(0.6), "breaks", (0.4, 0.8), "fail", "breaks at 0.6"),
        (blind_below(0.88), "broken-at-first", (0.8, 0.8), "fail", "broken by 0.8"),
        (searchers.guessing(), "near-chance", None, "inconclusive", "near chance"),
    ],
)
def test_it_finds_where_a_toy_goes_blind(toy, outcome, interval, verdict, text):
    results = run(toy)
    (curve,) = results.curves
    assert (curve.outcome, curve.interval, results.get("curve.dark").verdict) == (outcome, interval, verdict)
    assert interval[0] <= curve.breaking_point <= interval[1] if interval else curve.breaking_point is None
    assert cell(results).small_print[0].startswith(text)


def test_the_figures_agree_with_numpy():
    toy = blind_below(0.15, spread=1.5)
    photos, labels = [row["image"] for row in ROWS], np.array([row["label"] for row in ROWS])

    def recall(level):
        cosines = toy([ImageEnhance.Brightness(photo).enhance(level) for photo in photos]) @ toy(photos).T
        np.fill_diagonal(cosines, -2)
        return np.mean(labels[cosines.argmax(axis=1)] == labels)

    clean, recalls = recall(1), [recall(level) for level in DARK]
    results = run(toy)
    (curve,) = results.curves
    assert (curve.clean, *curve.values) == pytest.approx([clean, *recalls], abs=1e-6)
    assert results.get("curve.dark").score == pytest.approx(np.mean(recalls), abs=1e-6)
    after = next(index for index, value in enumerate(recalls) if value <= 0.8 * clean)
    around = [after, after - 1]
    expected = np.exp(np.interp(0.8 * clean, np.array(recalls)[around], np.log(DARK)[around]))
    assert curve.breaking_point == pytest.approx(expected, abs=1e-5)
    assert f"about {expected:.2g} of their brightness (" in curve.summary


def test_pixels_choose_the_queries_and_a_smaller_sample_is_part_of_a_larger():
    def queries(photos, count, **options):
        result = run(searchers.sound(), photos, curve_queries=count, **options).get("curve.dark")
        assert (result.gallery.queries, result.gallery.photos, result.grows_with) == (count, 36, "curve_queries")
        return {ranking.query for ranking in result.rankings}

    assert queries(ROWS, 5) == queries(ROWS[::-1], 5) < queries(ROWS, 12) != queries(ROWS, 12, seed=1)


def test_it_embeds_and_decodes_only_what_it_needs_and_only_once(tmp_path, monkeypatch):
    rows = [row | {"split": "query" if index % 2 else "gallery"} for index, row in enumerate(ROWS)]
    options = {"photos": searchers.saved(tmp_path / "photos", rows), "curve_queries": 4, "cache": tmp_path / "cache"}
    options |= {"curves": "dark=0.5,0.2,blur=0.01,0.02,0.04", "probes": ["curve.dark", "curve.blur"]}
    decodes, read_image = Counter(), images.read_image
    monkeypatch.setattr(images, "read_image", lambda file, name: decodes.update([name]) or read_image(file, name))
    first, second = Counting(), Counting()
    evaluate(first, **options)
    assert first.images == 18 + 4 + 4 * 5 and set(decodes.values()) == {1}
    evaluate(second, **options)
    assert second.images == 0 and set(decodes.values()) == {1}


def test_a_sample_shares_the_pass_of_the_other_searches():
    toy, probes = Counting(), ["curve.dark", "photos.retrieval", "photos.dark"]
    together = run(toy, curve_queries=5, changes="dark=0.4", probes=probes, cache=False)
    assert toy.images == 36 + 36 + 5 * 4
    assert together.curves[0].values == run(toy, curve_queries=5, cache=False).curves[0].values


def test_a_bad_ladder_is_refused_before_the_model_runs():
    with pytest.raises(ProbeError, match="give a number above 0"):
        run(lambda batch: pytest.fail("it ran"), curves={"dark": [0.5, 2]})


def test_without_labels_a_query_looks_for_its_original():
    results = run(blind_below(0.3), [{"image": row["image"]} for row in ROWS])
    assert not results.get("curve.dark").gallery.labelled
    assert results.curves[0].clean == 1 and 0.2 < results.curves[0].breaking_point < 0.4


def test_shrink_never_breaks_above_the_size_of_the_photos():
    def loses_any_detail(batch):
        known = {row["image"].tobytes() for row in ROWS}
        return np.array([(searchers.sound() if i.tobytes() in known else searchers.guessing())([i])[0] for i in batch])

    results = run(loses_any_detail, curves="shrink=512,256,32", probes=["curve.shrink"])
    (curve,) = results.curves
    assert curve.values[:2] == [curve.clean] * 2 and 32 < curve.breaking_point < 64
    assert curve.interval == (32, 64) and any("36 at 256 pixels" in note for note in results.data_notes)


def test_a_checkpoint_that_breaks_earlier_fails_the_gate(baseline, tmp_path):
    results = run(blind_below(0.3, spread=1), baseline=baseline)
    (comparison,), old, new = results.comparison, baseline.curves[0], results.curves[0]
    assert old.clean == new.clean and comparison.change == "regressed" and not results.passed
    move = f"from {old.breaking_point:.2g} to {new.breaking_point:.2g}"
    page = results.save(tmp_path).read_text()
    assert move in results.gate.reasons[0] and move in page and move in (tmp_path / "summary.md").read_text()
    assert "baseline (clean 1.00)" in page and cell(results).small_print[-1] == f"was {old.breaking_point:.2g}"
    assert read_results(tmp_path / "results.json").baseline.curves == baseline.curves


def test_an_earlier_break_fails_though_the_mean_is_the_same():
    def curve(values, point):
        intervals = [(max(0, value - 0.05), min(1, value + 0.05)) for value in values]
        cell = {"probe": "curve.dark", "encoder": "m", "levels": DARK, "clean": 1, "outcome": "breaks"}
        return CurveResult(**cell, values=values, intervals=intervals, breaking_point=point, interval=(point, point))

    old, new = curve([1, 1, 1, 0, 0], 0.17), curve([0.9, 0.6, 0.5, 0.5, 0.5], 0.63)
    for after, policy, fails in [
        (new, Policy(), True),
        (old, Policy(), False),
        (new, Policy(tolerances={"": 0.5}), False),
    ]:
        comparison = Comparison(probe="curve.dark", encoder="m", against="m", change="unchanged", fails=False)
        add_breaking_points(comparison, old, after, policy)
        assert comparison.fails == fails == (comparison.breaking_points == ("0.17", "0.63"))


def test_levels_above_the_photos_size_do_not_help_a_blind_encoder_to_pass():
    sees, guesses, known = searchers.sound(), searchers.guessing(), {row["image"].tobytes() for row in ROWS}

    def blind_once_shrunk(batch):
        return np.array([(sees if image.tobytes() in known else guesses)([image])[0] for image in batch])

    results = run(blind_once_shrunk, curves={"shrink": [512, 256, 128, 64, 8]}, probes=["curve.shrink"])
    assert results.get("curve.shrink").score > 0.8 and results.get("curve.shrink").verdict != "pass"


def test_an_earlier_break_fails_against_another_model_of_the_run():
    results = run({"old": blind_below(0.07), "new": blind_below(0.3)}, against="old", curve_queries=24)
    assert results.comparison[0].breaking_points and not results.passed
    assert [(lead.better, lead.probe) for lead in results.ranking] == [("old", "curve.dark")]


def test_a_training_run_logs_the_score_and_ships_the_step_that_breaks_latest(tmp_path):
    options = {"photos": ROWS, "curves": {"dark": DARK}, "curve_queries": 16, "report": tmp_path}
    monitor = ProbeMonitor(None, probes=["curve.dark"], goal="curve.dark", **options)
    logged = [monitor.measure(blind_below(level), step)["curve.dark"] for step, level in enumerate([0.3, 0.07])]
    assert logged[0] < logged[1] and monitor.results.sweeps[0].recommended == "step-1"
    assert [curve.encoder for curve in monitor.results.curves] == ["step-0", "step-1"]


def test_the_gate_goes_on_when_photos_are_lost_or_added(baseline, tmp_path):
    remaining = [*ROWS[1:7], *ROWS[9:], {"image": searchers.picture("ant", "north", 999), "label": "ant"}]
    remaining = [{"image": row["image"], "label": row["label"]} for row in remaining]
    file = tmp_path / "baseline.json"
    same = run(blind_below(0.07, spread=1), remaining, baseline=baseline, save_baseline=file)
    result, (comparison,) = same.get("curve.dark"), same.comparison
    assert result.lost_photos.count == 3 and 21 <= result.gallery.queries < 24
    assert comparison.change == "unchanged" and comparison.scores[0] == comparison.scores[1]
    assert run(blind_below(0.3, spread=1), remaining, baseline=baseline).comparison[0].change == "regressed"
    assert run(blind_below(0.07, spread=1), remaining, baseline=file).passed


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"curves": "dark=0.8,0.4,0.2,0.1,0.09"}, "--probe-curves dark=0.8,0.4,0.2,0.1,0.05"),
        ({"curves": "dark=0.8,0.4", "photos": ROWS[1:]}, "--probe-curves dark=0.8,0.4,0.2,0.1,0.05"),
        ({"curve_queries": 30}, "--probe-curve-queries 24"),
    ],
)
def test_a_baseline_with_other_levels_or_queries_is_not_compared(baseline, options, remedy):
    with pytest.raises(IncomparableError, match=remedy):
        run(blind_below(0.07, spread=1), baseline=baseline, **options)


def test_the_new_changes_do_not_fail_a_baseline_that_lacks_them():
    old = [name for name in KINDS if name not in ("shrink", "cover", "warm", "pad")]
    options = {"photos": ROWS[::2], "probes": [f"photos.{name}" for name in old]}
    before = evaluate(searchers.sound(), changes=old, **options)
    options["probes"] = [f"photos.{name}" for name in KINDS]
    after = evaluate(searchers.sound(), changes="all", baseline=before, direction="steady", tolerance=0, **options)
    assert after.passed and (len(after.results), len(after.comparison)) == (13, 9)


def test_the_pictures_under_the_plot_are_drawings_unless_photos_may_be_shown():
    def pictures(photos, **options):
        panels = run(searchers.sound(), photos, curve_queries=2, **options).get("curve.dark").strips[0].panels
        assert [panel.role for panel in panels] == [f"{level:g}" for level in DARK]
        return {panel.picture for panel in panels}

    mirrored = [row | {"image": row["image"].transpose(Image.Transpose.FLIP_LEFT_RIGHT)} for row in ROWS]
    drawings = pictures(ROWS)
    assert len(drawings) == len(DARK) and drawings == pictures(mirrored)
    assert pictures(ROWS, show_photos=True).isdisjoint(drawings | pictures(mirrored, show_photos=True))


@pytest.mark.integration
def test_the_marker_selects_the_curves_under_xdist(project):
    photos = searchers.saved(project.path / "photos", ROWS)
    models = ["--probe-model=a=pixels", "--probe-model=b=pixels"]
    project.run("-m", "curve", "-n2", f"--probe-photos={photos}", "--probe-curves=shrink=32,8,2,dark", *models)
    stored = project.results()
    cells = [(probe, encoder) for encoder in "ab" for probe in ("curve.dark", "curve.shrink")]
    assert [(row["probe"], row["encoder"]) for row in stored["results"]] == cells
    assert [(row["probe"], row["encoder"]) for row in stored["curves"]] == cells
    assert {"levels", "values", "clean", "breaking_point", "interval"} <= stored["curves"][0].keys()
