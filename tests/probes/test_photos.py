"""Searching the user's photos: retrieval, changed queries, subgroups, an old gallery and captions."""

import json

import numpy as np
import pytest

from latent_probes import Grid, Probe, ProbeError, evaluate, read_results
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.measures import Invariance
from latent_probes.reports import markdown
from latent_probes.stimuli import images
from latent_probes.stimuli.changes import KINDS
from latent_probes.stimuli.images import pixel_digest
from support import photos, searchers, toys
from support.needs import given_folder
from support.project import changes, toy, verdicts

CHANGED = [f"photos.{name}" for name in KINDS]
ASKED = {"probes": ["photos.retrieval", "photos.blur", "confounder.site"], "changes": "blur", "by": "site"}


def searcher(factory, name=None):
    return toy(factory, name, "searchers")


def outcomes(results):
    return {row.probe: row.change for row in results.comparison}


@pytest.fixture(scope="module")
def rows():
    return searchers.rows()


@pytest.fixture(scope="module")
def baseline(rows):
    return evaluate(searchers.sound(), photos=rows, **ASKED)


def test_each_probe_has_a_toy_that_passes_and_one_that_fails(rows, tmp_path):
    """Cropping and padding move the bands that tell these classes apart, so they get classes that differ in tint."""
    moving = ["photos.crop", "photos.pad"]
    probes = ["photos.retrieval", "confounder.site", *(probe for probe in CHANGED if probe not in moving)]
    photos.classes(tmp_path, 16)
    banded = {"photos": searchers.rows(16), "probes": probes, "changes": "all", "by": "site"}
    tinted = {"photos": tmp_path, "probes": moving, "changes": "crop,pad"}
    known = {pixel_digest(row["image"]) for row in banded["photos"]}
    known |= {pixel_digest(images.read_image(file)) for file in tmp_path.rglob("*.png")}

    def brittle(able):
        """It searches well with the photos as they are, and makes nothing of any other image."""

        def vector(image):
            sound = able([image])[0]
            noise = np.random.default_rng(int(pixel_digest(image)[:8], 16)).normal(size=len(sound))
            return sound if pixel_digest(image) in known else noise

        return lambda some: np.array([vector(image) for image in some])

    def verdicts_of(model, asked):
        return {result.probe: result.verdict for result in evaluate(model, **asked).results}

    for able, asked in [(searchers.sound(), banded), (toys.thumbnails(), tinted)]:
        assert verdicts_of(able, asked) == dict.fromkeys(asked["probes"], "pass")
        assert verdicts_of(brittle(able), asked) == {p: "fail" if p in CHANGED else "pass" for p in asked["probes"]}
    guessed = verdicts_of(searchers.guessing(), banded)
    assert "pass" not in guessed.values() and guessed["photos.retrieval"] == guessed["confounder.site"] == "fail"


def test_retrieval_gives_its_metrics_classes_and_controls(baseline):
    result = baseline.get("photos.retrieval")
    assert result.score == result.metrics["recall_at_5"] == result.metrics["mean_average_precision"] == 1
    assert len(result.trials) == 48 and list(result.by_class) == searchers.CLASSES
    assert result.controls["chance"] == pytest.approx(7 / 47, abs=1e-4) and "pixels" in result.controls


def test_a_group_is_one_trial_and_never_its_own_answer():
    """Each patient's photos are all but equal, and the labels mean nothing."""
    shots = [(searchers.picture("ant", "north", patient), patient) for patient in range(40)]
    table = [(image.point(lambda v, d=d: v + d), "ab"[n % 2], n) for image, n in shots for d in range(3)]
    grouped, loose = (
        evaluate(searchers.sound(), photos=given, probes=["photos.retrieval"], copies="exact").results[0]
        for given in (table, [row[:2] for row in table])
    )
    assert (loose.score, len(loose.trials)) == (1, 120)
    assert grouped.verdict != "pass" and len(grouped.trials) == 40 and grouped.interval[1] - grouped.interval[0] > 0.25


def test_the_gate_allows_for_photos_that_are_both_query_and_answer(rows, baseline):
    split = [row | {"split": ["query", "gallery"][i % 2]} for i, row in enumerate(rows)]
    apart = evaluate(searchers.sound(), photos=split, probes=["photos.retrieval"]).results[0]
    together = baseline.get("photos.retrieval")
    assert (apart.gallery.overlap, apart.gallery.mutual) == (0, 0)
    assert together.gallery.overlap == 1 and 0 < together.gallery.mutual < 1
    assert [figure.inflation for figure in apart.figures] == [2, 2, 2]  # for the gallery's own errors
    assert [figure.inflation for figure in together.figures] == pytest.approx([1 + together.gallery.mutual, 4, 4])


def test_guessing_does_not_pass_where_one_class_is_nearly_all():
    table = [(searchers.picture("ant", "north", i), "common" if i % 20 else "rare") for i in range(200)]
    (result,) = evaluate(searchers.guessing(), photos=table, probes=["photos.retrieval"]).results
    assert result.interval[0] > 0.75 and result.verdict != "pass" and "bar is raised to 0.95" in result.notes[0]


def test_the_gate_catches_a_loss_of_blurred_queries_alone(rows, baseline):
    results = evaluate(searchers.loses_blurred(), photos=rows, baseline=baseline, **ASKED)
    assert outcomes(results) == dict.fromkeys(ASKED["probes"], "unchanged") | {"photos.blur": "regressed"}
    blur = results.get("photos.blur")
    assert blur.metrics["clean_recall"] == 1 and blur.metrics["loss"] == pytest.approx(1 - blur.score)
    assert 0.5 < blur.metrics["loss_low"] < blur.metrics["loss"] and not results.passed
    assert f"fell from 1.00 to {blur.score:.2f}" in markdown.render(results)


@pytest.mark.integration
def test_the_gate_catches_the_loss_of_a_subgroup_too_small_to_move_the_whole():
    asked = {"photos": searchers.rows(80, west=6), "probes": ["photos.retrieval"]}
    whole, sliced = (
        evaluate(searchers.loses_the_west(), baseline=evaluate(searchers.sound(), **asked, by=by), **asked, by=by)
        for by in (None, "site")
    )
    assert whole.passed and not sliced.passed and "site = west" in sliced.gate.reasons[0]
    (result,) = sliced.results
    assert result.slices["site"]["north"].rate == 1 and result.slices["site"]["west"].trials == 6
    assert result.worst_slices["site"].value == "west" and result.worst_slices["site"].interval[0] > 0


@pytest.mark.parametrize(("weight", "verdict", "change"), [(0.4, "pass", "unchanged"), (3, "fail", "regressed")])
def test_the_gate_catches_an_encoder_that_starts_to_follow_a_tint(rows, baseline, weight, verdict, change):
    """A faint tint moves only the margin, which is a note."""
    results = evaluate(searchers.follows_tint(weight), photos=rows, baseline=baseline, **ASKED)
    assert outcomes(results)["confounder.site"] == change and results.get("photos.retrieval").score == 1
    assert results.get("confounder.site").verdict == verdict
    assert any("margin fell" in note for note in results.comparison[0].notes) == (change == "unchanged")


def test_the_gate_passes_a_copy_in_float16(rows, baseline):
    results = evaluate(searchers.in_float16(), photos=rows, baseline=baseline, **ASKED)
    assert results.passed and list(outcomes(results).values()) == ["unchanged"] * 3


def test_the_names_and_order_of_files_are_no_part_of_a_baseline(rows, baseline, tmp_path):
    table = searchers.saved(tmp_path, rows[::-1])
    assert evaluate(searchers.sound(), photos=table, baseline=baseline, **ASKED).passed


@pytest.mark.parametrize(
    "other",
    [
        lambda rows: {"photos": [rows[0] | {"site": "south"}, *rows[1:]]},
        lambda rows: {"photos": rows, "changes": "blur=0.01"},
        lambda rows: {"photos": rows, "gallery": 30},
    ],
)
def test_a_baseline_that_asked_otherwise_is_refused(rows, baseline, other):
    with pytest.raises(ProbeError, match=r"other images than the baseline|asked otherwise"):
        evaluate(searchers.sound(), baseline=baseline, **ASKED | other(rows))


def test_a_baselines_subgroups_cannot_be_dropped_in_silence(rows, baseline):
    with pytest.raises(ProbeError, match="Give --probe-by site"):
        evaluate(searchers.sound(), photos=rows, baseline=baseline, probes=["photos.retrieval"])


def test_a_run_takes_the_baselines_size_of_gallery(rows):
    asked = {"photos": rows, "probes": ["photos.retrieval"]}
    results = evaluate(searchers.sound(), baseline=evaluate(searchers.sound(), gallery=24, **asked), **asked)
    assert results.passed and "24 of 48 photos" in results.data_notes[-1]


def test_without_labels_the_original_is_the_target_and_its_ease_is_stated(tmp_path):
    for i in range(20):
        photos.photo(tmp_path / f"{i}.png", i)
    results = evaluate(toys.thumbnails(), photos=tmp_path, changes="blur", probes=["photos.blur", "photos.by_class"])
    (result,) = results.results
    assert result.score == 1 and "raw pixels score 1.00 on photos.blur" in markdown.render(results)
    with pytest.raises(ProbeError, match=r"no classes.*--probe-changes"):
        evaluate("pixels", photos=tmp_path, probes=["photos.retrieval"])


def test_pairs_search_the_whole_gallery(tmp_path):
    asked = {"pairs": {"dim": photos.pairs(tmp_path, 40)}, "probes": ["dim.retrieval"]}
    able, unable = (evaluate(model(), **asked).results[0] for model in (toys.thumbnails, toys.noise))
    assert (able.verdict, unable.verdict) == ("pass", "fail") and able.controls["chance"] == round(1 / 40, 4)


def test_labelled_pairs_leave_the_original_out(tmp_path):
    """The labels mean nothing, so only the original could be found."""
    lines = [f"before/secret{i}.png,after/secret{i}.png,{i % 4}" for i in range(40)]
    (table := photos.pairs(tmp_path, 40) / "pairs.csv").write_text("\n".join(["before,after,label", *lines]))
    assert evaluate(toys.thumbnails(), pairs={"dim": table}, probes=["dim.retrieval"]).results[0].score < 0.5


def test_zero_shot_puts_each_label_into_the_prompt(rows):
    asked = {"photos": rows, "probes": ["photos.zero_shot"]}
    before = evaluate(model := searchers.Captioner(), prompt="a {}, {asleep}", **asked)
    assert before.results[0].verdict == "pass" and "a fox cub, {asleep}" in model.texts
    after = evaluate(searchers.Captioner(shift=1), prompt="a {}, {asleep}", baseline=before, **asked)
    assert after.results[0].verdict == "fail" and not after.passed
    assert evaluate("pixels", **asked).gaps[0].status == "not-applicable"
    with pytest.raises(ProbeError, match="where the label goes"):
        evaluate(model, prompt="a photo", **asked)


def test_a_users_probe_of_an_added_name_wins_and_six_photos_are_not_25_trials(rows):
    six = [row["image"] for row in rows[::8]]
    mine = Probe("photos.retrieval", trial=lambda rng: Grid([rng.pick(six, 2), rng.pick(six, 2)]), measure=Invariance())
    (result,) = evaluate(searchers.sound(), photos=rows, probes=[mine], trials=25).results
    assert result.gallery is None and len(result.trials) > 20 and result.independent <= 2


@pytest.mark.parametrize("option", [{"changes": "all"}, {"by": "site"}, {"prompt": "a {}"}])
def test_an_option_for_photos_is_refused_without_them(option):
    with pytest.raises(ProbeError, match="--probe-photos"):
        evaluate("pixels", **option)


@pytest.fixture
def own(project, rows):
    searchers.saved(project.path / "data", [row | {"camera": "x"} for row in rows])
    return ["-m", "photos", "--probe-photos=data/photos.csv"]


def test_a_miss_is_traced_to_its_row_and_shown_only_on_request(project, own):
    run = [*own, searcher("sound"), searcher("loses_blurred"), "--probe-changes=blur", "--probe-by=Site"]
    project.run(*run).expect(0, "Columns with no role: camera", "confounder.Site", "photos.blur")
    results = project.results()
    assert "secret" not in project.report_text() and results["pictures"] == {}
    assert ("photos.blur", "sound") in [(lead["probe"], lead["better"]) for lead in results["ranking"]]
    (blur,) = (row for row in results["results"] if (row["probe"], row["encoder"]) == ("photos.blur", "loses_blurred"))
    assert {trial["label"] for trial in blur["trials"]} == {f"line {n}" for n in range(2, 50)}
    assert len(blur["misses"]) == 4 and blur["misses"][3]["panels"][0]["label"] in project.report_text()

    project.run(*run, "--probe-show-photos").expect(0)
    assert "secret" in project.report_text() and len(project.results()["pictures"]) >= 15
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    stored = [
        row for row in json.loads((project.path / "base.json").read_text())["results"] if row["probe"] == "photos.blur"
    ]
    assert stored and "secret" not in json.dumps(stored)


def test_new_queries_search_the_old_gallery_and_a_sweep_fails_for_it_only_on_request(project, own):
    others = [searcher("in_float16"), searcher("follows_tint", "wider")]
    project.run(*own, searcher("sound", "old"), searcher("reordered"), *others).expect(0, "re-index:")
    found = {name: word for (probe, name), word in verdicts(project.results()).items() if probe == "photos.old_gallery"}
    assert found == {"old": "pass", "reordered": "fail", "in_float16": "pass"}
    assert verdicts(project.results())["photos.retrieval", "reordered"] == "pass"

    sweep = read_results(project.path / "probe-report/results.json")
    leads = [(lead.better, lead.worse) for lead in sweep.ranking if lead.probe == "photos.old_gallery"]
    assert leads == []
    sweep.encoders["old"].sweep = sweep.encoders["reordered"].sweep = "steps"
    assert judge(sweep, None, Policy()).passed
    assert not judge(sweep, None, Policy(directions={"photos.old_gallery": "higher"})).passed


@pytest.mark.integration
def test_the_old_gallery_is_gated_by_a_baseline_while_the_run_has_both(project, own):
    project.run(*own, searcher("sound", "old"), searcher("in_float16", "new")).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    gated = [*own, "--probe-baseline=base.json", searcher("reordered", "new")]
    project.run(searcher("sound", "old"), *gated).expect(1)
    assert [cell for cell, word in changes(project.results()).items() if word != "unchanged"] == [
        ("photos.old_gallery", "new")
    ]
    project.run(*gated).expect(0, "not gated: photos.old_gallery")


def test_a_row_can_be_switched_off(project):
    photos.pairs(project.path / "pairs", 24)
    run = ["-m", "pairs", "--probe-pairs=dim=pairs", toy("thumbnails")]
    project.run(*run).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    project.run(*run, "--probe-skip=dim.transfer", "--probe-baseline=base.json").expect(0, "not gated: dim.transfer")
    assert [probe for probe, _ in verdicts(project.results())] == ["dim.invariance", "dim.retrieval"]
    project.run(*run, "--probe-skip=dim.transfre").expect(4, "Did you mean 'dim.transfer'")


@pytest.mark.parametrize(
    ("model", "recall", "precision"),
    [
        pytest.param("pixels", 0.253, 0.231, marks=pytest.mark.integration),
        pytest.param("facebook/dinov2-small", 0.924, 0.922, marks=[pytest.mark.weights, pytest.mark.slow]),
        pytest.param("microsoft/resnet-50", 0.867, 0.868, marks=[pytest.mark.weights, pytest.mark.slow]),
    ],
)
def test_real_photos(model, recall, precision):
    subjects = given_folder("LATENT_PROBES_REFERENCE", "photos/subjects, from DreamBooth") / "photos/subjects"
    changed = CHANGED if model == "pixels" else []
    results = evaluate(model, photos=subjects, changes="all", probes=["photos.retrieval", *changed])
    clean = results.get("photos.retrieval")
    np.testing.assert_allclose([clean.score, clean.metrics["mean_average_precision"]], [recall, precision], atol=0.007)
    assert all(results.get(probe).interval[1] < 0.5 for probe in changed)
