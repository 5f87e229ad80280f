"""What is measured of each photo, and `--probe-by` on it."""

import io
import math

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageEnhance, ImageFilter

from latent_probes.data.dataset import DatasetOptions
from latent_probes.data.digests import Digests, ImageSummary
from latent_probes.data.reading import read_dataset
from latent_probes.errors import DataError
from latent_probes.stimuli.images import ImageBytes, Picture
from support import photos

TEXTURE = Image.fromarray(np.random.RandomState(0).randint(60, 200, (30, 40, 3), np.uint8)).resize((120, 90))


def attributes(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return Digests().attributes(Picture(ImageBytes(file.getvalue(), "photo")))


def test_the_values_of_a_plain_colour():
    plain = attributes(Image.new("RGB", (60, 40), (200, 100, 50)))
    assert plain[2:] == pytest.approx((1.5, 40, 124 / 255, 0, 0, 0.6, 0.75), abs=1e-3)
    assert plain.camera == "unknown" and math.isnan(plain.jpeg_quality) and plain.bin("jpeg_quality") == "not JPEG"
    assert attributes(Image.new("L", (1, 1)))[4:] == (0, 0, 0, 0, 0)


def test_darkening_changes_brightness_alone_and_blur_lowers_sharpness():
    before, dark = attributes(TEXTURE), attributes(ImageEnhance.Brightness(TEXTURE).enhance(0.5))
    assert dark.brightness == pytest.approx(before.brightness / 2, abs=0.01)
    assert dark[5:] == pytest.approx(before[5:], rel=0.1, abs=0.01)
    assert attributes(TEXTURE.filter(ImageFilter.GaussianBlur(3))).sharpness < before.sharpness / 1.5


@pytest.mark.parametrize("quality", [10, 49, 75, 95])
def test_the_jpeg_quality_is_read_from_the_header(quality):
    assert attributes(TEXTURE, "JPEG", quality=quality).jpeg_quality == quality


def test_of_exif_only_the_model_is_kept_and_the_aspect_is_upright():
    exif = Image.Exif()
    exif.update(
        {ExifTags.Base.Model: " Pixel  9\0secret", ExifTags.Base.Artist: "secret", ExifTags.Base.Orientation: 6}
    )
    found = attributes(TEXTURE, "JPEG", exif=exif)
    assert (found.camera, found.aspect) == ("Pixel 9", 0.75) and "secret" not in repr(found)
    summary = ImageSummary("0" * 32, (1, 1), bytes(768), b"control", found)
    assert ImageSummary.unpack(summary.pack()) == summary


def test_bins_are_fixed_and_a_photo_is_opened_only_when_its_bin_is_asked_for(tmp_path):
    photos.classes(tmp_path)
    photos.photo(tmp_path / "red/dark.png", 0, gain=0.1)
    dataset = read_dataset(tmp_path, ["Brightness", "camera"])
    assert dataset.sliced_by == ("Brightness", "camera")
    assert not any(dataset.digests.is_scanned(record.photo) for record in dataset.records)
    before = {record.key: record.value("Brightness") for record in dataset.records}
    assert before.pop("red/dark.png") == "under 0.1"
    (tmp_path / "red/dark.png").unlink()
    assert {one.key: one.value("brightness") for one in read_dataset(tmp_path, ["brightness"]).records} == before
    with pytest.raises(DataError, match="no column site"):
        read_dataset(tmp_path, ["brightness", "site"])


@pytest.mark.parametrize("classes", [None, "top"])
def test_a_column_of_the_same_name_wins(tmp_path, classes):
    lines = [f"{name},lamp" for name, _ in photos.classes(tmp_path)]
    (tmp_path / "metadata.csv").write_text("\n".join(["file_name,Brightness", *lines]))
    dataset = read_dataset(tmp_path, ["brightness", "aspect"], DatasetOptions(classes=classes))
    assert {(one.value("brightness"), one.value("aspect")) for one in dataset.records} == {("lamp", "0.9 to 1.1")}


def test_a_table_without_labels_gives_its_columns_to_the_photos_that_it_lists(tmp_path):
    unlisted, *names = (name for name, _ in photos.classes(tmp_path))
    (tmp_path / "metadata.csv").write_text("\n".join(["file_name,site", *(f"{name},at {name}" for name in names)]))
    dataset = read_dataset(tmp_path)
    assert dataset.spare_headings == ("site",)
    assert {one.key: one.value("site") for one in dataset.records} == {unlisted: ""} | {n: f"at {n}" for n in names}
