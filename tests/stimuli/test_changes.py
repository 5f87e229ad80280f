"""The changes that are made to queries."""

import numpy as np
import pytest
from PIL import Image

from latent_probes import ProbeError
from latent_probes.stimuli.changes import KINDS, Change, QueryContext, QuickBlur, as_word, parse_changes


def scene(width, height):
    blocks = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST)


def as_a_model_sees(image):
    return np.asarray(image.resize((128, 96), Image.Resampling.BOX), dtype=float)


@pytest.mark.parametrize("change", parse_changes(["all"]), ids=KINDS)
def test_a_change_is_as_strong_at_any_size_and_leaves_its_input_alone(change):
    strengths = []
    for size in [(384, 288), (960, 720)]:
        image = scene(*size)
        changed = change.apply(image, QueryContext())
        assert image.tobytes() == scene(*size).tobytes()
        assert changed.tobytes() == change.apply(image, QueryContext()).tobytes()
        strengths.append(np.abs(as_a_model_sees(changed) - as_a_model_sees(image)).mean())
    assert strengths[0] > 2 and strengths[1] == pytest.approx(strengths[0], rel=0.15)


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (32, 32)])
def test_every_change_takes_any_shape_of_image(size):
    assert {change.apply(scene(*size), QueryContext()).size for change in parse_changes(["all"])} == {size}


def test_levels_mean_what_they_say():
    flat = Image.new("RGB", (256, 256), (200, 100, 120))
    assert Change("dark", 0.25).apply(flat, QueryContext()).getpixel((0, 0)) == (50, 25, 30)
    assert len(set(Change("grey", 1).apply(flat, QueryContext()).getpixel((0, 0)))) == 1
    noisy = [np.asarray(Change("noise", 0.1).apply(flat, QueryContext(seed))) for seed in (0, 1)]
    assert noisy[0][..., 1].std() == pytest.approx(25.5, rel=0.02) and (noisy[0] != noisy[1]).any()
    assert Change("rotate", 90).apply(scene(40, 30), QueryContext()).size == (30, 40)


def test_shrink_keeps_the_detail_of_a_thumbnail_and_never_enlarges():
    stripes = Image.fromarray(np.tile(np.repeat(np.uint8([0, 255]), 4), (64, 16))).convert("RGB")  # 8 pixels a period
    contrast = {side: np.asarray(Change("shrink", side).apply(stripes, QueryContext())).std() for side in (32, 8)}
    assert contrast[32] > 80 and contrast[8] < 10
    for side in (64, 128):
        assert Change("shrink", side).apply(stripes, QueryContext()).tobytes() == stripes.tobytes()


def test_shrink_scales_a_thumbnail_back_up_only_as_far_as_the_grain():
    sizes = [Change("shrink", side).apply(scene(800, 600), QueryContext()).size for side in (16, 256, 300, 600)]
    assert sizes == [(341, 256), (341, 256), (400, 300), (800, 600)]


@pytest.mark.parametrize("level", [0.005, 0.02, 0.08])
def test_the_quick_blur_looks_like_the_exact_one_and_is_exact_on_small_photos(level):
    def difference(size):
        quick, exact = (kind("blur", level).apply(scene(*size), QueryContext()) for kind in (QuickBlur, Change))
        return np.abs(np.asarray(quick, float) - np.asarray(exact))

    assert 0 < difference((1101, 825)).mean() < 1 and not difference((640, 511)).any()


def test_noise_is_the_seeded_grain_enlarged():
    image, grain = scene(512, 512), np.rint(np.random.RandomState(3).normal(0, 51, (256, 256, 3)))
    expected = (np.asarray(image) + grain.repeat(2, axis=0).repeat(2, axis=1)).clip(0, 255)
    assert (np.asarray(Change("noise", 0.2).apply(image, QueryContext(3))) == expected).all()


def test_cover_pad_and_warm_mean_what_they_say():
    flat = Image.new("RGB", (200, 100), (200, 100, 120))

    def grey(name, level, seed=0):
        return (np.asarray(Change(name, level).apply(flat, QueryContext(seed))) == 128).all(axis=2)

    assert grey("cover", 0.25).mean() == 0.25 and (grey("cover", 0.25) != grey("cover", 0.25, seed=1)).any()
    assert grey("cover", 0.5)[grey("cover", 0.25)].all()
    assert grey("pad", 0.5).mean() == 0.75 and not grey("pad", 0.5)[25:75, 50:150].any()
    assert Change("warm", 0.5).apply(flat, QueryContext()).getpixel((0, 0)) == (200, 75, 60)


def test_levels_can_be_overridden():
    assert parse_changes(["Flip, blur=0.05"]) == [Change("blur", 0.05), Change("flip", 1)]
    every = parse_changes(["all,jpeg=30"])
    assert [change.name for change in every] == list(KINDS) and every[1].level == 30


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("gray", "Did you mean 'grey'"),
        ("blur=6", "of its short side, so give a number above 0 and up to 0.5"),
        ("blur=nan", "give a number"),
        ("noise=0", "above 0"),
        ("flip=2", "has no level"),
        ("blur=0.1,blur=0.2", "two levels"),
    ],
)
def test_a_bad_change_is_refused(text, phrase):
    with pytest.raises(ProbeError, match=phrase):
        parse_changes([text])


@pytest.mark.parametrize(("label", "word"), [("crème_brûlée", "CREME BRULEE"), ("猫", "SAMPLE"), ("17", "SAMPLE")])
def test_any_label_gives_a_word_that_can_be_written(label, word):
    assert as_word(label) == word
