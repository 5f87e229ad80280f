"""Twins: their toys, how photos are dealt, their gate, their privacy and their place in the reports."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from latent_probes import Grid, Probe, ProbeError, Twin, evaluate
from latent_probes.data.reading import read_dataset
from latent_probes.data.twin_photos import twin_pairs
from latent_probes.measures import Invariance, Scored
from latent_probes.probe import built_in_probes
from latent_probes.reports import markdown, summary, terminal
from latent_probes.stimuli import Sampler, Shape
from latent_probes.stimuli.collages import Collage
from latent_probes.stimuli.images import Picture
from latent_probes.stimuli.scenes import BORDER, SIDE
from support import photo_toys, toys
from support.photo_toys import album, made_up_photo
from support.project import ROOT, toy, verdicts

TWINNED = {probe.id: probe for probe in built_in_probes().values() if probe.twin}
#: probe: (a toy that must pass its twin, toys that must fail it)
TOYS = {
    "analogy.colour": (photo_toys.sees_tints, [photo_toys.sees_patterns_only]),
    "binding.colour": (photo_toys.binds_frames, [photo_toys.bags_frames]),
    "counting.transfer": (photo_toys.counts_copies, [photo_toys.measures_ink]),
    "lighting.transfer": (photo_toys.sees_darkness, [photo_toys.sees_patterns_only]),
    "rotation.invariance": (photo_toys.sees_mean_colour, [photo_toys.sees_which_way_is_up]),
    "spatial.invariance": (photo_toys.ignores_place, [toys.layout_only]),
    "word.invariance": (photo_toys.sees_mean_colour, [photo_toys.reads_labels]),
}
COLOUR = "analogy.colour_on_photos"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return album(tmp_path_factory.mktemp("photos"), 24)


def run(model, photos, probes=(COLOUR,), **options):
    return evaluate(model, probes=probes, photos=photos, twins=True, **{"search": 0, "cache": "off"} | options)


@pytest.mark.parametrize("probe", TWINNED)
def test_a_toy_with_the_ability_passes_and_one_without_it_fails(probe, photos):
    able, unable = TOYS[probe]
    results = run({one.__name__: one() for one in [able, *unable]}, photos, [f"{probe}_on_photos"])
    assert [result.verdict for result in results.results] == ["pass"] + ["fail"] * len(unable)
    assert [(lead.better, lead.worse) for lead in results.ranking] == [(able.__name__, unable[0].__name__)]
    for result in results.results:
        assert (result.twin_of, result.on_photos, result.independent, len(result.trials)) == (probe, True, None, 12)
        assert {"chance", "pixels"} <= result.controls.keys()


@pytest.mark.parametrize(
    ("probe", "shortcut"),
    [
        ("counting.transfer", photo_toys.measures_outlines),
        ("counting.transfer", photo_toys.measures_one_copy),
        ("binding.colour", toys.colour_histogram),
    ],
)
def test_a_shortcut_stays_below_the_bar(probe, shortcut, photos):
    assert run(shortcut(), photos, [f"{probe}_on_photos"]).results[0].score < 0.7


def test_the_score_of_raw_pixels_is_what_plain_numpy_gives(photos):
    hits = []
    for index, couple in enumerate(twin_pairs(read_dataset(photos), count=12, seed=0)):
        grid = TWINNED["analogy.colour"].twin.trial(Sampler(0, COLOUR, index), couple)
        x = np.array([np.ravel(scene.draw().resize((32, 32), Image.Resampling.BOX)) - 127.5 for scene in grid.stimuli])
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        hits += [np.argmax(x @ (x[c] + x[b] - x[a])) == d for a, b, c, d in np.arange(4) ^ np.arange(4)[:, None]]
    assert run(photo_toys.sees_tints(), photos).results[0].controls["pixels"] == pytest.approx(np.mean(hits), abs=1e-4)


@pytest.mark.parametrize("probe", ["binding.colour", "counting.transfer", "rotation.invariance", "spatial.invariance"])
def test_what_is_laid_on_a_canvas_survives_a_centre_crop(probe, photos):
    for index, couple in enumerate(twin_pairs(read_dataset(photos), count=12, seed=0)):
        for scene in TWINNED[probe].twin.trial(Sampler(index), couple).stimuli:
            ink = (np.asarray(scene.draw()) != scene.background).any(axis=-1)
            assert isinstance(scene, Collage) and ink.sum() == ink[BORDER:-BORDER, BORDER:-BORDER].sum() > 0


def test_so_does_a_word_on_a_photo_of_any_shape(photos):
    for index, couple in enumerate(twin_pairs(read_dataset(photos), count=12, seed=0)):
        for photo, row in zip(couple, TWINNED["word.invariance"].twin.trial(Sampler(index), couple).rows, strict=True):
            label = (np.asarray(row[0].draw()) != np.asarray(photo.draw())).any(axis=-1)
            assert label.shape == (SIDE, SIDE) and label.sum() == label[BORDER:-BORDER, BORDER:-BORDER].sum() > 0


def test_no_photo_copy_or_group_is_dealt_twice_and_each_pair_has_two_classes():
    rows = [{"image": made_up_photo(n % 30), "label": "aaab"[n % 4], "group": f"g{n // 3}"} for n in range(90)]
    for seed in range(4):
        dealt = twin_pairs(read_dataset(rows), count=99, seed=seed)
        entries = [subject.record for couple in dealt for subject in couple]
        assert len({e.group for e in entries}) == len({e.photo.draw().tobytes() for e in entries}) == len(entries) > 6
        assert all(one.record.label != other.record.label for one, other in dealt)
        few = twin_pairs(read_dataset(rows), count=3, seed=seed)
        assert [subject.photo_id for couple in few for subject in couple] == [s.photo_id for c in dealt[:3] for s in c]


def test_photos_need_no_labels(tmp_path):
    results = run(photo_toys.sees_tints(), album(tmp_path / "flat", 24, classes=0), [COLOUR, "photos.by_class"])
    assert results.passed and len(results.get(COLOUR).trials) == 12
    assert [(gap.probe, gap.status) for gap in results.gaps] == [("photos.by_class", "not-applicable")]


def test_what_cannot_have_twins_is_refused_with_the_remedy():
    with pytest.raises(ProbeError, match="Give them with --probe-photos"):
        evaluate("pixels", twins=True)
    with pytest.raises(ProbeError, match="needs two different photos"):
        run("pixels", [{"image": made_up_photo(0)}] * 5)
    with pytest.raises(ProbeError, match="must be Twin"):
        Probe("a.b", trial=[], measure=Invariance(), twin=print)


def test_rows_are_added_only_when_asked_for_and_can_be_skipped(photos):
    def rows(**options):
        results = evaluate("pixels", probes=["analogy.colour"], photos=photos, trials=2, search=0, **options)
        return {result.probe: result.trials for result in results.results}

    plain, both = rows(), rows(twins=True, photo_trials=2)
    assert list(both) == ["analogy.colour", COLOUR]
    assert plain == {"analogy.colour": both["analogy.colour"]} == rows(twins=True, skip=[COLOUR])


def test_a_baseline_gates_after_photos_are_renamed_and_added(photos, tmp_path):
    baseline, moved = run(photo_toys.sees_tints(), photos), shutil.copytree(photos, tmp_path / "moved")
    for file in list(moved.glob("*/*")):
        file.rename(file.with_name(f"new-{file.name}"))
    album(moved, 6, first=100)
    same, blind = (
        run(one(), moved, baseline=baseline) for one in (photo_toys.sees_tints, photo_toys.sees_patterns_only)
    )
    assert same.passed and [row.change for row in same.comparison] == ["unchanged"]
    assert same.new_photos() == {6: [COLOUR]}
    assert not blind.passed and [row.change for row in blind.comparison] == ["regressed"]

    for file in list(moved.glob("*/new-*"))[:8]:
        file.unlink()
    with pytest.raises(ProbeError, match=r"8 of the baseline's \d+ photos are missing"):
        run(photo_toys.sees_tints(), moved, baseline=baseline)


def test_a_margin_alone_is_only_a_note(photos):
    def noisier(images):
        noise = [np.random.default_rng(np.asarray(image).sum()).normal(0, 0.02, 200) for image in images]
        return np.hstack([photo_toys.sees_tints()(images), noise])

    baseline = run(photo_toys.sees_tints(), photos)
    (comparison,) = run(noisier, photos, baseline=baseline, tolerance={f"{COLOUR}:share": 1}).comparison
    assert comparison.margin.new < comparison.margin.old - 0.02
    assert not comparison.fails and "margin fell" in comparison.notes[0]


class Showing(Invariance):
    def score(self, encoder, trial, images) -> Scored:
        scored = super().score(encoder, trial, images)
        return replace(scored, panels=[*scored.panels, ("heat", images[0].convert("L"))])


def mirrored(rng, photos):
    """It calls its images public, and names them after their files."""
    flip = Image.Transpose.FLIP_LEFT_RIGHT
    return Grid([Picture(one, p.name, False) for one in (p.draw(), p.draw().transpose(flip))] for p in photos)


def own_probe(name):
    shapes = [Grid([Shape(kind, size=size) for size in (80, 120)] for kind in ("circle", "star"))]
    return Probe(name, trial=shapes, measure=Showing(), twin=Twin(trial=mirrored))


@pytest.mark.parametrize("shown", [False, True])
def test_pixels_and_file_names_enter_the_reports_only_when_asked_for(photos, tmp_path, shown):
    probes = [own_probe("own.mirror"), *(f"{probe}_on_photos" for probe in TWINNED)]
    results = run("pixels", photos, probes, photo_trials=1, show_photos=shown)
    results.save(tmp_path / "report")
    text = "".join(file.read_text() for file in (tmp_path / "report").glob("*.*"))
    twins = [result for result in results.results if result.twin_of]
    assert len(twins) == 8 and ("secret" in text) == shown
    assert {panel.picture is not None for twin in twins for panel in twin.example.panels} == {shown}
    assert shown or set(results.pictures) == {panel.picture for panel in results.get("own.mirror").example.panels}


@pytest.mark.parametrize("name", ["word.invariance", "word.invariance_on_photos"])
def test_a_users_probe_keeps_its_name(photos, name):
    results = run("pixels", photos, ["word.invariance", own_probe(name)], photo_trials=1, trials=1)
    mine = [result.probe for result in results.results if not result.built_in]
    assert mine == [name, f"{name}_on_photos"]


OWN_TEST = """
import pytest
from PIL import ImageOps
from latent_probes import Grid, Probe, Twin
from latent_probes.measures import Invariance
from latent_probes.stimuli import Shape

def mirrored(rng, photos):
    return Grid([photo, ImageOps.mirror(photo.draw())] for photo in photos)

SHAPES = [Grid([Shape(kind, size=size) for size in (80, 120)] for kind in ("circle", "star"))]

@pytest.mark.probe(Probe("mirror.invariance", trial=SHAPES, measure=Invariance(), twin=Twin(trial=mirrored)))
def test_mirror(encoder, probe):
    probe.assert_passes(encoder)
"""


def test_pytest_runs_a_test_again_for_its_twin_and_misses_a_twin_of_the_baseline(project, photos):
    project.write("test_own.py", OWN_TEST)
    plain = [toy("sees_mean_colour", "toy", "photo_toys"), "--probe-search=0", "--probe-trials=4"]
    plain += ["-m", "(mirror or analogy) and not study", f"--probe-photos={photos}"]
    project.run(*plain, "--probe-twins").expect(0)
    rows = verdicts(project.results())
    assert {row for row, _ in rows} == {"analogy.colour", COLOUR, "mirror.invariance", "mirror.invariance_on_photos"}
    assert rows["mirror.invariance_on_photos", "toy"] == "pass"
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    gated = [*plain, "--probe-baseline=base.json", "--probe-allow-undecided"]
    project.run(*gated, "--probe-twins", "--probe-skip=mirror.invariance_on_photos").expect(
        0, "The gate passes.", "not gated: mirror.invariance_on_photos"
    )
    project.run(*gated).expect(1, COLOUR, "mirror.invariance_on_photos", "has no result")


def only_on_drawings(images):
    """It sees the colour of a drawing, and not that of a photo."""
    drawn = np.array([len(image.getcolors(8) or []) > 0 for image in images])[:, None]
    return photo_toys.sees_tints()(images) * np.where(np.arange(39) < 3, drawn, 1)


def test_the_reports_set_a_twin_beside_its_drawing_and_open_on_where_they_disagree(photos):
    results = run(only_on_drawings, photos, ["analogy.colour"], name="toy", trials=24)
    drawn, twin = results.results
    said = [(opening := summary.opening(results)).headline, *opening.sentences]
    assert (drawn.verdict, twin.verdict) == ("pass", "fail")
    assert f"On drawings, toy ({drawn.score:.2f}) can carry a colour change over to another shape." in said
    assert "On photos, toy (0.00) cannot reliably carry a change of tint over to another subject." in said
    scores = f"{drawn.score:.2f} on drawings, 0.00 on photos"
    assert f"Drawings and photos disagree for toy on analogy.colour ({scores})." in said
    assert f"Raw pixels score {twin.controls['pixels']:.2f} on {COLOUR}." in terminal.render(results, 120)


def test_few_trials_are_not_called_agreement(photos):
    said = summary.opening(run(photo_toys.sees_tints(), photos, ["analogy.colour"], photo_trials=3)).sentences
    assert f"Drawings and photos are not shown to disagree, but it is inconclusive for {COLOUR}." in said


def test_a_row_warns_with_no_photos_where_the_measured_table_says_so(tmp_path):
    results = evaluate("pixels", probes=list(TWINNED), trials=1, search=0)
    results.save(tmp_path / "report")
    table = json.loads((ROOT / "reports" / "public_twins.json").read_text())
    drawn = json.loads((ROOT / "reports" / "recorded.json").read_text())["encoders"]
    rows = {p: line for line in markdown.render(results).splitlines() for p in TWINNED if f"? ({p})" in line}
    warned = []
    for probe in TWINNED:
        failing = [r["encoder"] for r in table if (r["probe"], r["verdict"]) == (probe, "fail")]
        warned.append(any(drawn[name]["probes"][probe]["verdict"] == "pass" for name in failing))
        assert ("fail on photos" in rows[probe]) == warned[-1]
    assert 0 < sum(warned) < len(warned)
    assert (tmp_path / "report" / "index.html").read_text().count("fail on photos") == sum(warned)
    assert sum("fail on photos" in line for line in terminal.render(results)) == sum(warned)
