"""Image files are read as a viewer shows them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from latent_probes import ProbeError
from latent_probes.stimuli.images import MAX_PIXELS, read_image


def seen(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return read_image(tmp_path / name)


def test_exif_rotation_is_applied(tmp_path):
    image, exif = Image.new("RGB", (4, 2)), Image.Exif()
    image.putpixel((0, 0), (255, 0, 0))
    exif[0x0112] = 6
    upright = seen(tmp_path, image, "turned.PNG", exif=exif)
    assert upright.size == (2, 4) and upright.getpixel((1, 0)) == (255, 0, 0)


@pytest.mark.parametrize(
    ("image", "name", "options", "colour"),
    [
        (Image.new("RGBA", (4, 4), (255, 0, 0, 0)), "clear.png", {}, (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "half.png", {}, (127, 127, 127)),
        (Image.new("RGB", (4, 4), (0, 0, 255)).quantize(), "palette.gif", {}, (0, 0, 255)),
        (Image.new("P", (4, 4)), "keyed.png", {"transparency": 0}, (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "print.tif", {}, (0, 255, 255)),
        (Image.new("1", (4, 4), 1), "bits.png", {}, (255, 255, 255)),
        (Image.fromarray(np.full((4, 4), 257 * 40, np.uint16)), "deep.png", {}, (40, 40, 40)),
        (Image.fromarray(np.full((4, 4), 257 * 40, np.uint16)), "deep.tif", {}, (40, 40, 40)),
        (Image.new("F", (4, 4), 0.2), "float.tif", {}, (51, 51, 51)),
    ],
)
def test_other_modes(tmp_path, image, name, options, colour):
    assert seen(tmp_path, image, name, **options).getpixel((1, 1)) == colour


def deep_png(colour_type, samples, clear):
    """A 16-bit PNG of two pixels, which Pillow cannot write."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 1, 16, colour_type, 0, 0, 0),
        b"tRNS": np.array(clear, ">u2").tobytes(),
        b"IDAT": zlib.compress(b"\0" + np.array(samples, ">u2").tobytes()),
    }
    body = [struct.pack(">I", len(d)) + t + d + struct.pack(">I", zlib.crc32(t + d)) for t, d in chunks.items() if d]
    return b"\x89PNG\r\n\x1a\n" + b"".join(body) + b"\0\0\0\0IEND\xaeB`\x82"


@pytest.mark.parametrize(
    ("colour_type", "samples", "clear", "solid"),
    [
        (0, [1000, 1001], [1000], (4, 4, 4)),
        (2, [1000, 2000, 3000, 257 * 40, 0, 0], [1000, 2000, 3000], (40, 0, 0)),
        (2, [0, 0, 200, 0, 0, 257 * 200], [0, 0, 200], (0, 0, 200)),
        (4, [1000, 0, 257 * 40, 65535], [], (40, 40, 40)),
        (6, [1, 2, 3, 0, 257 * 40, 0, 0, 65535], [], (40, 0, 0)),
    ],
)
def test_16_bit_transparency_goes_on_white(tmp_path, colour_type, samples, clear, solid):
    (tmp_path / "deep.png").write_bytes(deep_png(colour_type, samples, clear))
    image = read_image(tmp_path / "deep.png")
    assert [image.getpixel((x, 0)) for x in (0, 1)] == [(255, 255, 255), solid]


def test_values_with_no_one_appearance_are_refused(tmp_path):
    with pytest.raises(ProbeError, match=r"ct\.tif .*outside 0 to 1"):
        seen(tmp_path, Image.new("F", (4, 4), -1000), "ct.tif")


def test_too_many_pixels_are_refused_before_decoding(tmp_path, monkeypatch):
    Image.new("1", (8000, MAX_PIXELS // 8000 + 1)).save(tmp_path / "huge.png")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("it was decoded"))
    with pytest.raises(ProbeError, match=r"huge\.png has over 64,000,000 pixels"):
        read_image(tmp_path / "huge.png")


def test_a_file_cut_short_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(file := tmp_path / "cut.jpg")
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(ProbeError, match=r"cut\.jpg cannot be read"):
        read_image(file)
