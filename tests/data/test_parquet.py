"""Images inside Parquet files."""

import pandas as pd
import pytest
from PIL import Image

from latent_probes import ProbeError
from latent_probes.data import parquet
from latent_probes.data.gallery import photo_gallery
from support.layouts import (
    LABELS,
    by_number,
    encoded,
    query_and_gallery_numbers,
    read,
    write,
)


def test_of_a_parquet_file_only_the_sample_is_fetched_in_one_pass(tmp_path, monkeypatch):
    frame = pd.DataFrame({"jpg": map(encoded, range(240)), "file": "x.png", "label": [*LABELS.values()] * 20})
    frame.to_parquet(file := tmp_path / "photos.parquet")
    dataset, decoded, passes = read(file), set(), []
    monkeypatch.setattr(Image, "open", lambda file, real=Image.open: decoded.add(file.getvalue()) or real(file))
    monkeypatch.setattr(parquet, "_opened", lambda path, real=parquet._opened: passes.append(path) or real(path))
    assert len(photo_gallery(dataset, size=20, seed=0).photos) == len(decoded) == 20 and len(passes) == 1
    assert by_number(dataset.records) == dict(enumerate(frame.label)) and len(passes) < 12


def test_a_damaged_parquet_file_or_image_or_line_is_named(tmp_path):
    pd.DataFrame({"image": [encoded(0), b"junk"], "label": ["a", "b"]}).to_parquet(file := tmp_path / "t.parquet")
    with pytest.raises(ProbeError, match=r"t\.parquet, item 1 cannot be read as an image"):
        query_and_gallery_numbers(read(file))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ProbeError, match="cannot be read as Parquet"):
        read(file)
    with pytest.raises(ProbeError, match="line 3 is not JSON"):
        read(write(tmp_path / "t.jsonl", ['{"path": "a"}', "", '{"path": ']))
