"""Photos given from Python."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from latent_probes import ProbeError
from latent_probes.data.episodes import cut_episodes
from latent_probes.data.reading import read_dataset
from support import numbered, photos
from support.layouts import (
    LABELS,
    NAMES,
    SPLIT,
    by_number,
    encoded,
    gallery_of,
    notes_of,
    query_and_gallery_numbers,
    read,
)

IN_MEMORY = {
    "mapping": lambda rows: {label: [image for image, of in rows if of == label] for label in photos.TINTS},
    "tuples": lambda rows: rows,
    "generator of arrays": lambda rows: ((np.asarray(image), label) for image, label in rows),
    "rows": lambda rows: [{"image": image, "label": label} for image, label in rows],
    "columns": lambda rows: {"image": [image for image, _ in rows], "label": [label for _, label in rows]},
    "data frame": lambda rows: pd.DataFrame([{"Path": image.filename, "Class": label} for image, label in rows]),
}


@pytest.mark.parametrize("form", IN_MEMORY)
def test_photos_in_memory_are_those_of_the_folder(tmp_path, form):
    rows = [(Image.open(tmp_path / path), label) for path, label in photos.classes(tmp_path, 2)]
    ours, theirs = gallery_of(IN_MEMORY[form](rows)), gallery_of(tmp_path)
    contents = [{(sample.digests.of(e.photo), e.label) for e in sample.queries} for sample in (ours, theirs)]
    assert contents[0] == contents[1] and len(contents[0]) == 6


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        ([], "no photos in this list"),
        (Image.new("RGB", (2, 2)), "no photos in this Image"),
        ({"a": "one.png"}, "needs a list of images"),
        ([(np.zeros((3, 8, 8), np.float32), "a")], "Item 0 .* is not an image"),
        ([{"image": "a.png", "label": "a"}, {"image": "b.png", "label": ""}], "Item 1 .* has no label"),
    ],
)
def test_what_is_not_photos_is_refused(given, phrase):
    with pytest.raises(ProbeError, match=phrase):
        read_dataset(given)


def test_an_image_whose_file_is_closed_is_named(tmp_path):
    with Image.open(photos.photo(tmp_path / "a.png", 0)) as image:
        pass
    with pytest.raises(ProbeError, match=r"Item 0 .* already closed"):
        read_dataset([image])


@pytest.mark.integration
def test_hugging_faces_objects_and_shards_give_their_names_and_splits(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)})

    def part(numbers, label=lambda n: n % 3):
        cells = {"image": [{"bytes": encoded(n), "path": None} for n in numbers], "label": [*map(label, numbers)]}
        return datasets.Dataset.from_dict(cells, features=features)

    parts = {"train": part(range(3, 12)), "validation": part(range(3)), "test": part([20, 21], lambda n: -1)}
    for name, whole in parts.items():
        for shard in range(2):
            whole.shard(2, shard).to_parquet(tmp_path / f"data/{name}-0000{shard}-of-00002.parquet")
    for source in (datasets.DatasetDict(parts), tmp_path):
        dataset = read(source)
        assert by_number(dataset.records) == LABELS and query_and_gallery_numbers(dataset) == SPLIT
        assert "2 photo(s) whose label is missing" in notes_of(dataset)
    shuffled = part(list(LABELS)).shuffle(seed=0)
    for source in (shuffled, shuffled.with_format("numpy"), shuffled.to_iterable_dataset()):
        assert by_number(read(source).records) == LABELS


class Folder:
    """What torchvision's data sets have."""

    target_transform = None

    def __init__(self, classes, count):
        self.classes, self.targets, self.opened = classes, [n % len(classes) for n in range(count)], set()

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        self.opened.add(index)
        return numbered.photo(index), self.targets[index]


def test_class_names_replace_numbers_and_move_no_trial():
    names = ["crane", "Crane", "cat", "dog", "owl", "yak"]
    named = cut_episodes(read(folder := Folder(names, 600)), count=3, seed=0).trials
    assert len(folder.opened) < 40
    plain = cut_episodes(read(list(folder)), count=3, seed=0).trials
    pixels = [[[one.draw().tobytes() for one in trial.stimuli] for trial in side] for side in (named, plain)]
    assert pixels[0] == pixels[1]
    assert {label for trial in named for label in trial.labels} == {"crane (0)", "Crane (1)", *names[2:]}
