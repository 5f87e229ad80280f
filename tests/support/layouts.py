"""Small data sets in the layouts that users have, and what was read from them. Each photo spells out its number."""

import io

from latent_probes.data.dataset import DatasetOptions
from latent_probes.data.episodes import cut_episodes
from latent_probes.data.gallery import photo_gallery
from latent_probes.data.reading import read_dataset
from support import numbered, photos

NAMES = ["cat", "dog", "owl"]
LABELS = {number: NAMES[number % 3] for number in range(12)}
#: The numbers of the queries and of the gallery, for photos that are placed by `split`.
SPLIT = ({0, 1, 2}, set(range(3, 12)))


def split(number):
    return "test" if number < 3 else "train"


def save(root, path_of, numbers=LABELS):
    for number in numbers:
        file = root / path_of(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        numbered.photo(number).save(file)
    return root


def fill(root, **sizes):
    """Put so many photos in each folder. Two underscores in a folder's name stand for a slash."""
    for number, (folder, size) in enumerate(sizes.items()):
        for i in range(size):
            photos.photo(root / folder.replace("__", "/") / f"{i}.png", (number, i))
    return root


def write(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))
    return file


def encoded(number):
    numbered.photo(number).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def read(source, by=(), **options):
    return read_dataset(source, by, DatasetOptions(**options))


def gallery_of(source, size=1000, seed=0, columns=()):
    return photo_gallery(read_dataset(source, columns), size=size, seed=seed)


def episodes_of(source, count=24):
    return cut_episodes(read_dataset(source), count=count, seed=0)


def number_of(record):
    return record.photo.draw().getpixel((0, 0))[1]


def by_number(records, field="label"):
    return {number_of(record): getattr(record, field) for record in records}


def query_and_gallery_numbers(dataset):
    gallery = photo_gallery(dataset, size=1000, seed=0)
    return set(by_number(gallery.queries)), set(by_number(gallery.photos))


def paths(trials):
    return [[photo.path for photo in trial.stimuli] for trial in trials]


def notes_of(result):
    return " ".join(result.notes)
