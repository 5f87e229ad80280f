"""The alphabet that words are written in."""

import numpy as np
import pytest
from PIL import Image, ImageChops

from latent_probes import ProbeError
from latent_probes.stimuli.images import pixel_digest
from latent_probes.stimuli.lettering import width_of, write

ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789-"
DIGESTS = {
    7: "c7d3ca5f1d1a3b4cd1ee89b8413dfb57",
    24: "fde0bbf14b8f94fe6e983830ceaf3134",
    57: "8d40d9fe0a0d0aaa5aa3f3bcf44980ec",
}


@pytest.mark.parametrize("height", DIGESTS)
def test_the_pixels_are_the_same_on_every_machine(height):
    paper = Image.new("RGB", (width_of(ALPHABET, height), height), (250, 240, 200))
    written = write(paper, ALPHABET, (paper.width // 2, height // 2), height, (10, 20, 90))
    assert pixel_digest(written) == DIGESTS[height]


def test_a_word_is_written_on_a_copy_within_its_stated_box():
    paper = Image.new("RGB", (200, 100), "white")
    left, top, right, bottom = ImageChops.difference(paper, write(paper, "star", (90, 40), 24, (0, 0, 0))).getbbox()
    half = width_of("star", 24) / 2
    assert (top, bottom) == (28, 52)
    assert 90 - half <= left <= 93 - half and 87 + half <= right <= 90 + half
    assert np.asarray(paper).min() == 255


def test_what_falls_outside_the_image_is_cut_off():
    whole = write(Image.new("RGB", (200, 100), "white"), "star", (100, 50), 24, (0, 0, 0))
    corner = write(Image.new("RGB", (20, 20), "white"), "star", (0, 0), 24, (0, 0, 0))
    assert corner.tobytes() == whole.crop((100, 50, 120, 70)).tobytes()


@pytest.mark.parametrize("text", ["", " ", "café"])
def test_text_without_strokes_is_refused(text):
    with pytest.raises(ProbeError, match="Use the letters A to Z"):
        width_of(text, 20)
