"""Photos that spell out their number, encoders that look that number up in a table, and the truth in plain NumPy."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image


def photo(number):
    return Image.new("RGB", (8, 8), (number // 256, number % 256, 7))


def looking_up(table):
    def vector(image):
        if image.size != (8, 8):  # an anchor or a drawing
            return np.random.RandomState(zlib.crc32(image.tobytes())).standard_normal(table.shape[1])
        high, low, _ = image.getpixel((0, 0))
        return table[256 * high + low]

    return lambda images: np.array([vector(image) for image in images])


def __getattr__(name):
    """`py:support.numbered:table_NAME` looks its vectors up in NAME.npy."""
    if not name.startswith("table_"):
        raise AttributeError(name)
    return lambda: looking_up(np.load(name.removeprefix("table_") + ".npy"))


def model(table, name=None):
    return f"--probe-model={name or table}=py:support.numbered:table_{table}"


def rows(labels, **columns):
    return [
        {"image": photo(i), "label": f"c{label}", **{heading: str(cells[i]) for heading, cells in columns.items()}}
        for i, label in enumerate(labels)
    ]


def saved(folder, labels, **columns):
    """Class folders, and a CSV that lists them."""
    lines = [",".join(["path", "label", *columns])]
    for i, label in enumerate(labels):
        Path(folder, f"c{label}").mkdir(parents=True, exist_ok=True)
        photo(i).save(Path(folder, f"c{label}", f"{i}.png"))
        lines.append(",".join([f"c{label}/{i}.png", f"c{label}", *(str(cells[i]) for cells in columns.values())]))
    Path(folder, "photos.csv").write_text("\n".join(lines))
    return Path(folder, "photos.csv")


def clusters(labels, noise, width=32, seed=0):
    """A centre for each class, and an error for each photo. The same seed gives the same of both at any `noise`."""
    rng = np.random.RandomState(seed)
    return rng.standard_normal((max(labels) + 1, width))[labels] + noise * rng.standard_normal((len(labels), width))


def truth(vectors, labels, groups=None):
    """Each photo's hit at 1 and average precision, among the photos outside its group that have one to find."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    labels, groups = np.asarray(labels), np.arange(len(unit)) if groups is None else np.asarray(groups)
    hits, precisions = [], []
    for i, cosines in enumerate(unit @ unit.T):
        outside = groups != groups[i]
        right = (labels[outside] == labels[i])[np.argsort(-cosines[outside])]
        if right.any() and not right.all():
            hits.append(right[0])
            precisions.append(np.mean(np.arange(1, right.sum() + 1) / (np.flatnonzero(right) + 1)))
    return np.array(hits), np.array(precisions)


#: The photos of the samples that release 0.2.0 wrote: 8 classes, 4 patients with 10 photos each, and 3 sites.
SAMPLE_GROUPS = np.repeat(np.arange(124), [10] * 4 + [1] * 120)
SAMPLE_LABELS = SAMPLE_GROUPS % 8
SAMPLE_COLUMNS = {"patient": SAMPLE_GROUPS, "site": np.array(["Lyon", "Oslo", "Zurich"])[np.arange(160) % 3]}
