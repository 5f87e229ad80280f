"""`patches.match` and `patches.position`: their geometry, their photos, their cost and their gate."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image

from latent_probes import Probe, evaluate, fix, read_results
from latent_probes.encoders.cache import Cache
from latent_probes.errors import DataError
from latent_probes.measures import Invariance
from latent_probes.numerics.intervals import wilson
from latent_probes.numerics.patch_matches import contrast, nearest_patches, patch_centres
from latent_probes.reports import markdown, summary
from latent_probes.results.baseline import save_baseline
from latent_probes.results.pictures import open_picture
from latent_probes.stimuli import Shape
from latent_probes.training import ProbeMonitor
from support import tiny
from support.patch_toys import Colours, Neighbourhoods, Places, own_pixels, plain_rate, ramp_photo, ramps, smooth_noise
from support.project import toy, verdicts
from support.running import in_memory

BOTH = MATCH, POSITION = "patches.match", "patches.position"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return ramps(tmp_path_factory.mktemp("ramps"), 24, size=(96, 64))


def run(model, photos, processor=None, probes=BOTH, **options):
    return evaluate(model, processor, probes=probes, photos=photos, **{"photo_trials": 3, "cache": "off"} | options)


def photos_in(results, probe):
    return results.photo_sets[results.get(probe).photo_set].trials


def not_applicable(results):
    return {gap.probe: gap.reason for gap in results.gaps if gap.status == "not-applicable"}


# Geometry and scores


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("grid", [7, 14, 16])
def test_patches_that_are_their_own_pixels_lie_where_they_are_mapped_and_match(grid, crop, photos):
    model, processor = own_pixels(grid, crop)
    encoder = in_memory(model, processor, readout="mean")
    red_and_green = encoder.patches([ramp_photo(0, (224, 224))]).reshape(grid * grid, 3, 4).mean(axis=2)[:, :2]
    assert patch_centres(encoder.describe().window, grid, grid) == pytest.approx(red_and_green / 2 + 0.5, abs=0.01)
    assert (encoder.describe().window[0] > 0.09) == crop
    assert run(model, photos, processor, [MATCH], readout="mean").get(MATCH).score > 0.97


@pytest.mark.parametrize("grid", [4, 7, 16])
def test_patches_that_know_only_their_place_score_nothing(grid, photos):
    results = run(Places(grid), photos, photo_trials=4)
    assert [(results.get(probe).score, results.get(probe).verdict) for probe in BOTH] == [(0, "fail")] * 2


@pytest.mark.integration
def test_by_default_a_score_near_the_bar_gets_a_verdict_from_the_spread_of_its_trials(tmp_path):
    for number in range(100):
        smooth_noise(number).save(tmp_path / f"{number}.png")
    results = run({"content": Neighbourhoods(), "mixed": Neighbourhoods(place=0.87)}, tmp_path, photo_trials=None)
    assert [len(result.trials) for result in results.results] == [48] * 4
    assert [results.get(probe, "content").verdict for probe in BOTH] == ["pass", "pass"]
    mixed = results.get(MATCH, "mixed")
    assert mixed.verdict == "fail" and wilson(mixed.score, 48)[1] > mixed.bar


def test_the_number_of_trials_is_the_users_or_the_baselines_before_the_default(photos):
    baseline = run(Colours(7), photos, probes=[MATCH], photo_trials=8)
    assert run(Colours(7), photos, probes=[MATCH], photo_trials=None, baseline=baseline).get(MATCH).asked == 8
    assert run(Colours(7), photos, probes=[POSITION], photo_trials=None).get(POSITION).asked == 48


@pytest.mark.parametrize("grid", [7, 14, 16])
def test_chance_is_alike_on_every_grid_and_sets_the_bar(grid, photos):
    class Random(Colours):
        def patches(self, images):
            seeds = [sum(image.resize((2, 2)).tobytes()) * 256 + image.getpixel((0, 0))[0] for image in images]
            return np.array([np.random.default_rng(seed).standard_normal((grid, grid, 8)) for seed in seeds])

    results = run(Random(), photos)
    match, position = map(results.get, BOTH)
    of_14 = (40 / 196) ** 2  # along one axis, the 14 patches have 40 neighbours, themselves included
    assert position.controls["chance"] == pytest.approx(1 - of_14, abs=0.004)
    assert match.controls["chance"] == pytest.approx(of_14, abs=0.02)
    assert position.score == pytest.approx(position.controls["chance"], abs=0.05)
    assert (match.bar, position.bar) == (0.75, 0.72)


def test_blank_patches_are_left_out(tmp_path):
    for number in range(4):
        image = Image.new("RGB", (288, 288), "grey")
        image.paste(ramp_photo(number).crop((96, 96, 192, 192)), (96, 96))
        image.save(tmp_path / f"{number}.png")
    example = run(Colours(), tmp_path).get(MATCH).example
    assert 36 <= int(example.caption.split(" of ")[1].split()[0]) <= 49  # the picture spans 6 patches, or parts of 7


def test_contrast_is_the_deviation_within_each_patch():
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    expected = pixels.reshape(4, 8, 4, 8, 3).std(axis=(1, 3)).max(axis=-1).ravel()
    assert contrast(pixels, patch_centres((0, 0, 1, 1), 4, 4), np.array([0.25, 0.25])) == pytest.approx(expected)


def test_patches_that_are_all_alike_pass_nothing(photos):
    class Collapsed(Colours):
        def patches(self, images):
            return np.ones((len(images), 7, 7, 3))

    assert [result.score for result in run(Collapsed(), photos).results] == [0, 0]


def test_ties_favour_no_place_and_a_dense_grid_is_thinned():
    codes = np.eye(2)[np.indices((64, 64)).sum(axis=0) % 2]
    nearest = nearest_patches(codes, codes).nearest
    assert len(nearest) == 32 * 32 and np.mean(nearest) == pytest.approx(64 * 64 / 2, rel=0.1)


# Artefacts


def test_artefacts_are_read_before_the_last_normalisation(photos):
    model = tiny.build("dinov2")
    with torch.no_grad():
        model.embeddings.position_embeddings[0, 5:7, 0] = 1e3
    results = run(model, photos, tiny.processor(), [MATCH], layers=[1], photo_trials=1)
    assert [result.metrics for result in results.results] == [{"artefact_share": 2 / 64}] * 2
    assert [figure.name for figure in results.get(MATCH).figures] == ["score"]
    assert "Artefact share" in markdown.render(results)


def test_no_artefact_share_is_given_without_tokens_or_norms(photos):
    assert run(tiny.build("resnet"), photos, tiny.processor(), [MATCH], photo_trials=1).get(MATCH).metrics == {}
    assert run(Places(), photos, photo_trials=1).get(MATCH).metrics == {}


# Cost


@pytest.mark.parametrize("cached", [False, True])
def test_both_cost_three_passes_a_trial_and_no_patch_is_kept(cached, photos, tmp_path, monkeypatch):
    stored, put = [], Cache.put
    monkeypatch.setattr(Cache, "put", lambda cache, entries: stored.extend(entries) or put(cache, entries))
    few, more = Colours(), Colours()
    run(few, photos, photo_trials=1, cache=tmp_path / "one" if cached else "off")
    of_few = sum(key.endswith("/patches") for key in stored)
    run(more, photos, photo_trials=4, cache=tmp_path / "two" if cached else "off")
    assert more.images - few.images == 3 * 3
    assert sum(key.endswith("/patches") for key in stored) == 2 * of_few  # those of the anchors


@pytest.mark.integration
def test_blocks_share_the_passes_and_the_best_is_named(photos, tmp_path):
    folder = tiny.save(tiny.build("dinov2"), tmp_path / "model")
    alone, layered = run(str(folder), photos), run(str(folder), photos, layers="all", cache=tmp_path / "cache")
    warm = run(str(folder), photos, layers="all", cache=tmp_path / "cache")
    passes = [sum(info.forward_passes for info in one.encoders.values()) for one in (alone, layered, warm)]
    assert passes[0] == passes[1] > passes[2] == 0
    best = max((1, 2), key=lambda block: layered.get(MATCH, f"model:block{block}").score)
    assert any(f"match best at block {best}" in sentence for sentence in summary.opening(layered).sentences)


# The photos


def test_trials_depend_on_pixels_and_not_on_names(photos, tmp_path):
    for number, file in enumerate(sorted(photos.iterdir(), reverse=True)):
        shutil.copy(file, tmp_path / f"other{number}.png")
    digests = [[t.digest for r in run(Colours(), one).results for t in r.trials] for one in (photos, tmp_path)]
    assert digests[0] == digests[1]
    assert [t.digest for r in run(Colours(), photos, seed=1).results for t in r.trials] != digests[0]


def test_more_trials_start_with_the_same_ones_in_a_sampled_run_too(photos, monkeypatch):
    monkeypatch.setattr("latent_probes.probes.test_patches.BATCH_IF_SAMPLED", 5)
    few, more = (run(Colours(), photos, gallery=4, photo_trials=count) for count in (2, 6))
    assert [photos_in(more, probe)[:2] for probe in BOTH] == [photos_in(few, probe) for probe in BOTH]
    assert len({photo for pair in photos_in(more, POSITION) for photo in pair}) == 12


def test_a_photo_or_group_is_one_trial_and_a_pair_has_two_classes(tmp_path):
    ramps(tmp_path, 10, size=(48, 48))
    shutil.copy(tmp_path / "secret0.png", tmp_path / "copy.png")
    rows = [f"secret{n}.png,class{n // 2 % 2},group{n // 2}" for n in range(1, 10)]
    (table := tmp_path / "photos.csv").write_text(
        "\n".join(["path,label,group", "secret0.png,class0,own", "copy.png,class0,other", *rows])
    )
    results = run(Colours(), table, photo_trials=24)
    assert len({photo for (photo,) in photos_in(results, MATCH)}) == len(results.get(MATCH).trials) == 6
    labels = results.photo_sets[results.get(POSITION).photo_set].photos
    assert [{labels[photo] for photo in pair} for pair in photos_in(results, POSITION)] == [{"class0", "class1"}] * 2


@pytest.mark.parametrize(
    ("images", "lacking"),
    [
        ([ramp_photo(number, (20, 20)) for number in range(4)], BOTH),
        ([Image.new("RGB", (64, 64), colour) for colour in ("red", "blue")], BOTH),
        ([ramp_photo(0), Image.new("RGB", (64, 64))], [POSITION]),
    ],
)
def test_too_little_to_match_is_not_applicable(images, lacking, tmp_path):
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.png")
    results = run(Colours(), tmp_path)
    assert list(not_applicable(results)) == list(lacking)


def test_a_damaged_photo_is_named_unless_the_run_is_on_a_sample(tmp_path):
    (ramps(tmp_path, 4, size=(48, 48)) / "broken.png").write_bytes(b"no image")
    with pytest.raises(DataError, match="broken"):
        run(Colours(), tmp_path)
    assert any("cannot be read" in note for note in run(Colours(), tmp_path, gallery=2).data_notes)


def test_matches_are_drawn_only_if_photos_may_be_shown(photos):
    hidden, shown = (run(Places(), photos, show_photos=show) for show in (False, True))
    assert not hidden.pictures and "secret" not in hidden.model_dump_json()
    right = run(Colours(), photos, show_photos=True)
    for results, colour in [(shown, (255, 45, 85)), (right, (25, 230, 140))]:
        for panel in results.get(MATCH).example.panels:
            assert colour in {found for _, found in open_picture(results.pictures, panel.picture).getcolors(2**16)}


# Other encoders, and the gate


def test_an_encoder_without_usable_patches_is_not_applicable(photos):
    results = run({"plain": Colours().embed, "coarse": Colours(2), "good": Colours()}, photos, compress=["int8"])
    assert {result.encoder for result in results.results} == {"good"}
    assert {gap.status for gap in results.gaps} == {"not-applicable"} and results.passed


def test_a_tokenizer_the_stand_in_and_raw_pixels_are_scored(photos):
    class Tokens:
        codebook = np.indices((8, 8, 8)).reshape(3, -1).T - 3.5

        def tokens(self, images):
            return [(Colours().patches(images) + 127.5).astype(int) // 32 @ [64, 8, 1]]

    results = run({"var": "var", "pixels": "pixels", "tokens": Tokens()}, photos, photo_trials=1)
    assert len(results.results) == 6 and results.get(MATCH, "tokens").score > 0.5
    assert results.get(MATCH, "pixels").score == pytest.approx(results.get(MATCH).controls["pixels"], abs=1e-3)


def test_a_baseline_finds_its_photos_again_and_gates(photos, tmp_path):
    baseline = run(Colours(), photos, name="model", photo_trials=9)
    moved = shutil.copytree(photos, tmp_path / "moved")
    for number in range(3):
        ramp_photo(number).rotate(30).save(moved / f"added{number}.png")
    same, options = Colours(), {"name": "model", "baseline": baseline, "photo_trials": 9}
    results = run(same, moved, **options)
    assert results.passed and photos_in(results, POSITION) == photos_in(baseline, POSITION)
    run(unused := Colours(), photos, photo_trials=1)
    assert same.images - unused.images == 3 * 8
    assert [one.change for one in run(Places(), moved, **options).comparison] == ["regressed"] * 2


@pytest.mark.integration
def test_a_gate_that_passed_without_them_still_passes(tmp_path):
    photos, probes = ramps(tmp_path / "photos", 10, classes=2, size=(48, 48)), ["photos.retrieval", *BOTH]
    baseline = run(Colours(), photos, probes=probes[:1])
    assert run(Colours(), photos, probes=probes, baseline=baseline).passed
    against = run({"old": Colours(), "new": Colours(16)}, photos, against="old", photo_trials=24)
    assert against.passed and [c.probe for c in against.comparison if c.small_sample] == [POSITION]  # five pairs


def test_a_users_probe_under_the_same_marker_stays_in_the_baseline(tmp_path):
    grid = [[Shape(kind, colour) for colour in ("red", "blue")] for kind in ("circle", "star")]
    own = Probe("patches.mine", trial=[grid] * 12, measure=Invariance())
    save_baseline(evaluate("pixels", probes=[own, "analogy.colour"], trials=2, search=0), file := tmp_path / "b.json")
    assert len(read_results(file).get("patches.mine").trials) == 1


def test_the_cache_holds_no_more_of_a_photo_than_its_thumbnails(photos, tmp_path, monkeypatch):
    sizes, put = [], Cache.put

    def watched(cache, entries):
        sizes.extend(array.size for key, array in entries.items() if key.startswith("photo "))
        put(cache, entries)

    monkeypatch.setattr(Cache, "put", watched)
    run(Colours(), photos, cache=tmp_path)
    assert 0 < max(sizes) < 2 * 32 * 32 * 3


def test_the_opening_names_patches_that_match_by_place(photos):
    opening = summary.opening(run(Places(7), photos, photo_trials=8))
    assert any("rather than their place" in sentence for sentence in opening.sentences)


def test_encoders_are_ranked(photos):
    results = run({"content": Colours(7), "place": Places(16)}, photos, probes=[MATCH], photo_trials=8)
    assert [(lead.better, lead.worse) for lead in results.ranking] == [("content", "place")]


def test_they_are_logged_in_training(photos):
    monitor = ProbeMonitor(tiny.processor(), probes=list(BOTH), photos=photos, photo_trials=2)
    model = tiny.build("dinov2")
    first, second = (monitor.measure(tiny.trained(model), step) for step in (0, 1))
    assert set(BOTH) <= first.keys() and np.isfinite([second[probe] for probe in BOTH]).all() and first != second


@pytest.mark.integration
def test_a_fix_leaves_the_patches_as_they_are(tmp_path):
    photos = ramps(tmp_path / "photos", 24, classes=3, size=(48, 48))
    found = fix(Colours(), probes=["photos.retrieval"], also=[MATCH], photos=photos, photo_trials=6)
    assert [line.after - line.before for line in found.ledger if line.probe == MATCH] == [0]


@pytest.mark.integration
def test_the_marker_selects_them_without_labels(project, photos):
    arguments = [toy("Colours", "model", "patch_toys"), f"--probe-photos={photos}", "--probe-photo-trials=2"]
    project.run("-m", "patches", "--strict-markers", *arguments).expect(0)
    assert {probe for probe, _ in verdicts(project.results())} == set(BOTH)
    project.run("-m", "patches or photos", *arguments).expect(0)
    assert "no labels" in json.dumps(project.results()["gaps"])
    project.run("-m", "photos", *arguments).expect(4, "has no classes")


@pytest.mark.slow
@pytest.mark.weights
def test_a_trained_model_scores_as_plain_numpy_says(reference, monkeypatch):
    """Only the crops come from the product. Their shift is found again from their pixels."""
    from latent_probes.measures.patches import PatchMatch, PatchPosition

    name, crops = "facebook/dinov2-small", {PatchMatch: [], PatchPosition: []}
    for kind, seen in crops.items():
        monkeypatch.setattr(kind, "controls", lambda _, trial, images, seen=seen: seen.append(images) or {})
    results = run(name, reference / "photos/subjects", photo_trials=8)
    model, processor = tf.AutoModel.from_pretrained(name), tiny.pillow_processor("Bit").from_pretrained(name)
    for probe, kind in [(MATCH, PatchMatch), (POSITION, PatchPosition)]:
        for trial, images in zip(results.get(probe).trials, crops[kind], strict=True):
            with torch.no_grad():
                tokens = model(**processor(images=images, return_tensors="pt")).last_hidden_state[:, 1:].numpy()
            expected = plain_rate(images, tokens, overlapping=probe == MATCH, border=14)  # it sees 224 of 256 pixels
            assert trial.rate == pytest.approx(expected, abs=0.02)
