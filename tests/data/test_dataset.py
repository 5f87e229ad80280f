"""A photo's record gives its table's other columns, and its file's header, on demand."""

import gc
import io
import weakref
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageFile
from pyarrow.parquet import ParquetFile

from latent_probes import ProbeError
from latent_probes.data.gallery import photo_gallery
from latent_probes.stimuli.images import ImageHeader
from support import numbered
from support.layouts import LABELS, encoded, number_of, read, save, split, write

SITES = ["Lyon", "Oslo"]


@pytest.fixture
def frame(tmp_path):
    save(tmp_path, "{}.png".format)
    rows = [
        {"path": str(tmp_path / f"{n}.png"), "label": LABELS[n], "patient": n, "split": split(n)}
        | {"Site Name": SITES[n % 2], "dose": n + 0.5, "remark": "odd" if n == 5 else None}
        for n in LABELS
    ]
    return pd.DataFrame([{**rows[0], "label": "NA"}, *rows])  # the first row is left out, so indices shift


def saved_as(form, frame, folder):
    file = folder / f"table.{form}"
    if form == "csv":
        frame.to_csv(file)
    elif form == "txt":
        frame.to_csv(file, sep=" ", index=False, quoting=1)
    elif form == "jsonl":
        frame.to_json(file, orient="records", lines=True)
    elif form == "parquet":
        frame.to_parquet(file)
    elif form == "hugging face":
        return pytest.importorskip("datasets").Dataset.from_pandas(frame).shuffle(seed=0)
    else:
        return frame if form == "data frame" else frame.to_dict("records")
    return file


HUGGING_FACE = pytest.param("hugging face", marks=pytest.mark.integration)


@pytest.mark.parametrize("form", ["csv", "txt", "jsonl", "parquet", "data frame", "rows", HUGGING_FACE])
def test_every_spare_column_is_given_without_being_named(tmp_path, frame, form):
    dataset = read(saved_as(form, frame, tmp_path))
    gallery = photo_gallery(dataset, seed=0)
    assert dataset.spare_headings == gallery.spare_headings == ("Site Name", "dose", "remark")
    assert gallery.restore(gallery.manifest).spare_headings == dataset.spare_headings
    records = gallery.queries + gallery.photos
    assert {number_of(record): [*map(record.value, gallery.spare_headings)] for record in records} == {
        n: [SITES[n % 2], f"{n}.5", "odd" if n == 5 else ""] for n in LABELS
    }


@pytest.mark.parametrize("form", ["jsonl", "parquet", "data frame", HUGGING_FACE])
def test_nested_and_long_columns_are_not_spare(tmp_path, frame, form):
    frame["vector"] = [[0.5, 1.5]] * len(frame)
    frame["box"] = [{"x": 1}] * len(frame)
    frame["report"] = [f"{row} " * 2000 for row in range(len(frame))]
    dataset = read(saved_as(form, frame, tmp_path))
    assert dataset.spare_headings == ("Site Name", "dose", "remark")
    with pytest.raises(ProbeError, match="no spare column 'vector'"):
        dataset.records[0].value("vector")


def test_a_parquet_column_is_loaded_once_and_only_when_asked_for(tmp_path, frame, monkeypatch):
    frame["vector"] = [[0.5, 1.5]] * len(frame)
    file, loaded, real = saved_as("parquet", frame, tmp_path), [], ParquetFile.read
    monkeypatch.setattr(
        ParquetFile, "read", lambda self, names, **how: loaded.extend(names) or real(self, names, **how)
    )
    dataset = read(file)
    assert dataset.spare_headings and set(loaded) == {"path", "label", "patient", "split"}
    loaded.clear()
    assert len({record.value("dose") for record in dataset.records}) == 12 and loaded == ["dose"]


def test_a_column_of_vectors_is_not_kept_alive():
    rows = [{"image": encoded(n), "label": LABELS[n], "site": "Lyon", "vector": np.zeros(9)} for n in LABELS]
    vector, dataset = weakref.ref(rows[0]["vector"]), read(rows)
    del rows
    gc.collect()
    assert vector() is None and dataset.records[0].value("site") == "Lyon"


def test_shards_are_joined_and_one_may_lack_a_column(tmp_path):
    for name, extra in {"test": {"Site": "LYON", "camera": "A"}, "train": {"site": "Lyon"}}.items():
        rows = [{"image": encoded(n), "label": LABELS[n], **extra} for n in LABELS if split(n) == name]
        pd.DataFrame(rows).to_parquet(tmp_path / f"{name}.parquet")
    dataset = read(tmp_path)
    assert dataset.spare_headings == ("Site", "camera")
    values = {(record.split, record.value("site"), record.value("camera")) for record in dataset.records}
    assert values == {("test", "LYON", "A"), ("train", "LYON", "")}


def test_probe_by_takes_a_column_by_any_spelling_or_by_number_and_even_the_group(tmp_path, frame):
    gallery = photo_gallery(read(saved_as("parquet", frame, tmp_path), ["site_name", "6", "patient"]), seed=0)
    assert gallery.sliced_by == ("site_name", "6", "patient") and "patient" not in gallery.spare_headings
    query = min(gallery.queries, key=number_of)
    assert [query.value(column) for column in gallery.sliced_by] == ["Lyon", "0.5", "0"]


def test_folders_and_ambiguous_headings_give_no_spare_column(tmp_path):
    assert read(save(tmp_path, lambda n: f"{LABELS[n]}/{n}.png")).spare_headings == ()
    rows = ["path,label,note,Note", *(f"{LABELS[n]}/{n}.png,{LABELS[n]},a,b" for n in LABELS)]
    assert read(write(tmp_path / "t.csv", rows)).spare_headings == ()


def from_a_camera(number, kind="JPEG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = f"Phone {number}"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] = 400
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    numbered.photo(number).resize((40, 24)).save(file := io.BytesIO(), kind, exif=exif, qtables=[[number + 2] * 64])
    return file.getvalue()


class ImageFolder:
    """Like torchvision's."""

    target_transform = None

    def __init__(self, files):
        self.samples, self.targets = [(str(file), n) for n, file in enumerate(files)], list(range(len(files)))

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return Image.open(self.samples[index][0]).convert("RGB"), index


class Subset(SimpleNamespace):
    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return self.dataset[self.indices[index]]


def as_parquet(files):
    pd.DataFrame({"image": [file.read_bytes() for file in files]}).to_parquet(table := files[0].with_suffix(".parquet"))
    return table


def as_hugging_face(cells):
    datasets = pytest.importorskip("datasets")
    return datasets.Dataset.from_dict({"image": cells[::-1]}).cast_column("image", datasets.Image()).select([1, 0])


SOURCES = {
    "files": lambda files: files[0].parent,
    "bytes": lambda files: [file.read_bytes() for file in files],
    "Pillow images": lambda files: [Image.open(file) for file in files],
    "Parquet": as_parquet,
    "torchvision": lambda files: Subset(dataset=ImageFolder(files[::-1]), indices=[1, 0]),
}
EXTRA_SOURCES = {
    "Hugging Face, with bytes": lambda files: as_hugging_face([{"bytes": file.read_bytes()} for file in files]),
    "Hugging Face, with paths": lambda files: as_hugging_face([str(file) for file in files]),
}


def forbid_decoding(monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("it was decoded"))


@pytest.mark.parametrize(
    "form", [*SOURCES, *(pytest.param(one, marks=pytest.mark.integration) for one in EXTRA_SOURCES)]
)
def test_the_header_is_read_without_decoding_and_holds_no_position(tmp_path, monkeypatch, form):
    files = [tmp_path / f"{number}.jpg" for number in range(2)]
    for number, file in enumerate(files):
        file.write_bytes(from_a_camera(number))
    dataset = read((SOURCES | EXTRA_SOURCES)[form](files))
    forbid_decoding(monkeypatch)
    assert [record.header() for record in dataset.records] == [
        ImageHeader("JPEG", (40, 24), {0: [number + 2] * 64}, {"Model": f"Phone {number}", "ISOSpeedRatings": 400})
        for number in range(2)
    ]


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_other_formats_give_their_exif_without_decoding(monkeypatch, kind):
    with_exif, plain = read([from_a_camera(1, kind), encoded(2)]).records
    forbid_decoding(monkeypatch)
    header = with_exif.header()
    assert (header.format, header.size, header.quantisation, header.exif["Model"]) == (kind, (40, 24), {}, "Phone 1")
    assert plain.header() == ImageHeader("PNG", (8, 8))


def test_broken_exif_or_no_file_gives_a_header_with_less_in_it():
    numbered.photo(0).save(file := io.BytesIO(), "PNG", exif=b"Exif\0\0not a TIFF header")
    broken, array, lazy = read([file.getvalue(), np.zeros((4, 6, 3), np.uint8), lambda: numbered.photo(1)]).records
    assert broken.header() == ImageHeader("PNG", (8, 8))
    assert (array.header(), lazy.header()) == (ImageHeader(size=(6, 4)), ImageHeader())
