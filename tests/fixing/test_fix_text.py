"""A fixed model with a text tower keeps search by text, or refuses text."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from latent_probes import ProbeError, fix, load
from support import fixable, numbered
from support.fixable import WORDS
from support.project import ROOT

MODEL = "py:support.fixable:TwoTowers"


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def fitted(model, file, labels=WORDS):
    photos = [(numbered.photo(number), labels[number % 12]) for number in range(120)]
    return fix(model, probes=["photos.retrieval"], photos=photos, output=file, cache=False)


def text_to_image_map(encoder, numbers):
    cosines = encoder.embed_text(WORDS) @ encoder.embed([numbered.photo(number) for number in numbers]).T
    right = np.array(numbers)[np.argsort(-cosines)] % 12 == np.arange(12)[:, None]
    return np.mean([np.mean(np.arange(1, row.sum() + 1) / (np.flatnonzero(row) + 1)) for row in right])


def test_text_is_centred_on_its_own_mean_and_new_photos_are_still_found_by_it(tmp_path):
    result = fitted(MODEL, tmp_path / "fix")
    plain, fixed, stored = load(MODEL), load(f"{MODEL}+{result.file}"), load_file(result.file)
    expected = unit((plain.embed_text(WORDS) - stored["text_mean"]) @ stored["matrix"])
    np.testing.assert_allclose(fixed.embed_text(WORDS), expected, atol=1e-5)
    np.testing.assert_allclose(stored["text_mean"], unit(fixable.TwoTowers().texts).mean(axis=0), atol=1e-5)
    assert text_to_image_map(fixed, range(120, 720)) >= text_to_image_map(plain, range(120, 720)) > 0.5
    for lines in (result.ledger, result.new_classes):
        assert {line.probe for line in lines if not line.fitted} == {"photos.text_to_image", "photos.zero_shot"}


def test_text_to_image_is_the_plain_map_of_each_caption():
    """A fix on drawings sees no photo, so all of them are searched at once."""
    photos = [(numbered.photo(number), WORDS[number % 12]) for number in range(90)]
    result = fix(MODEL, probes=["spatial.invariance"], photos=photos, trials=8, photo_trials=2, cache=False)
    (line,) = [line for line in result.ledger if line.probe == "photos.text_to_image"]
    assert line.before == pytest.approx(text_to_image_map(load(MODEL), range(90)), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "labels", "outcome", "phrase"),
    [
        (MODEL, [f"n{number:04}" for number in range(12)], "unmeasured", "numbers or codes"),
        (MODEL, [f"SKU-{number}" for number in range(12)], "unmeasured", "cannot tell your photos"),
        ("py:support.fixable:reads_what_varies", WORDS, "lost", "It harms search by text"),
    ],
)
def test_text_that_is_unmeasured_or_harmed_is_refused(model, labels, outcome, phrase, tmp_path):
    result = fitted(model, tmp_path / "fix", labels)
    assert result.proven and result.origin.text == outcome and phrase in str(result)
    assert result.text_mean is None and set(load_file(result.file)) == {"mean", "matrix"}
    fixed = load(f"{model}+{result.file}")
    assert fixed.embed([numbered.photo(0)]).shape == (1, 32)
    with pytest.raises(ProbeError, match="gives no text vectors"):
        fixed.embed_text(WORDS)


def test_a_file_of_release_0_3_0_gives_the_text_vectors_that_it_did_with_a_warning():
    stored = load_file(file := ROOT / "tests/formats/fix-0.3.0.safetensors")
    with pytest.warns(UserWarning, match="can harm search by text"):
        texts = load(f"{MODEL}+{file}").embed_text(WORDS)
    expected = unit((load(MODEL).embed_text(WORDS) - stored["mean"]) @ stored["matrix"])
    np.testing.assert_allclose(texts, expected, atol=1e-5)
