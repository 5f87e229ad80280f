"""What the names train, val, test, query and gallery mean for a search."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from latent_probes.errors import listed
from latent_probes.stimuli.entries import Album, Entry
from latent_probes.stimuli.folders import subfolders, walked

#: The split of photos that search each other, where no photo is only a query or only in the gallery.
BOTH_SIDES = "query and gallery"
#: The split of photos that `is_query` and `is_gallery` both leave out.
NEITHER_SIDE = "neither"
#: The words by which a split is known. `val` and `test` are both held out, but are two splits.
_KINDS = {
    **dict.fromkeys(["query", "queries", "probe"], "query"),
    **dict.fromkeys(["gallery", "index", "database", "reference", "db"], "gallery"),
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}


def kind_of(split: str) -> str | None:
    """`train` for Training, train2017 or seg_train, and so on. None for a name that is no split's."""
    kinds = {
        _KINDS[word] for word in re.findall("[a-z]+", unicodedata.normalize("NFKC", split).lower()) if word in _KINDS
    }
    return next((kind for kind in ("query", "gallery", "train", "val", "test") if kind in kinds), None)


def split_folders(folders: Sequence[Path], *, by_leaf: bool = False) -> list[Path]:
    """Those that are splits. A class may be called `train` too, so one such name among others is not enough."""
    named = [folder for folder in folders if kind_of(folder.name)]
    if len(folders) > 1 and len({kind_of(folder.name) for folder in named}) < 2:
        return []
    if len(named) == len(folders):
        return named
    classes = (walked(folder).folders[1:] if by_leaf else subfolders(folder) for folder in named)
    holders = Counter(name for inner in classes for name in {folder.name for folder in inner})
    return named if any(count > 1 for count in holders.values()) else []


def other_side(kind: str) -> str:
    """Where a column such as `is_train` marks one split, the split of the rest."""
    return {"query": "gallery", "gallery": "query", "train": "test"}.get(kind, "train")


def _pooled_folders_notes(album: Album) -> list[str]:
    """Folders such as train and test, where most of the photos lie in them but no split was read."""
    folders = Counter((entry.key.rpartition("/")[0], entry.label) for entry in album.entries)
    names = Counter[str]()
    for (folder, label), count in folders.items():
        names[next((part for part in folder.split("/") if part != label and kind_of(part)), "")] += count
    if 2 * names.pop("", 0) >= len(album.entries) or len(set(map(kind_of, names))) < 2:
        return []
    return [
        f"The folders {listed(sorted(names))} are not read as splits, so their photos all search each other. "
        "To keep them apart, give a table with a split column."
    ]


def class_folder(parts: Sequence[str], classes: str | None) -> str:
    """The class of a file with this path, from under any split's folder. Empty for a file in no folder."""
    return "" if len(parts) < 2 else parts[-2 if classes == "leaf" else 0]


def _sides(splits: Sequence[str]) -> tuple[list[str], list[str]]:
    """The splits that are the queries, and those that are the gallery. Either may be empty."""

    def of_kind(*kinds: str) -> list[str]:
        return [split for split in splits if kind_of(split) in kinds]

    held_out = of_kind("val", "test")
    if queries := of_kind("query"):
        return queries, of_kind("gallery") or held_out or of_kind("train")
    if gallery := of_kind("gallery"):
        return held_out, gallery
    return held_out, of_kind("train")


def search_sides(album: Album) -> tuple[list[Entry], list[Entry], list[str]]:
    """The queries, the photos that they search, and notes. No queries means each photo against the others."""
    names = sorted({entry.split for entry in album.entries})
    if names == [""]:
        return [], album.entries, _pooled_folders_notes(album)
    if BOTH_SIDES in names:
        pool = [entry for entry in album.entries if entry.split == BOTH_SIDES]
        return [], pool, _left_out_notes(album, [BOTH_SIDES])
    asking, searched = _sides(names)
    if not album.labelled or not asking or not searched:
        if len(names) < 2:
            return [], album.entries, []
        cause = "they do not name both queries and a gallery" if album.labelled else "there are no labels"
        return [], album.entries, [f"The splits {listed(map(repr, names))} are pooled, since {cause}."]
    queries = [entry for entry in album.entries if entry.split in asking]
    pool = [entry for entry in album.entries if entry.split in searched]
    shared = {entry.label for entry in queries} & {entry.label for entry in pool}
    if not shared and "query" not in map(kind_of, asking):
        note = f"The photos of {listed(asking)} share no class with {listed(searched)}, so they search each other."
        return [], queries, [note]
    notes = [f"The queries are from {listed(asking)}, and the gallery from {listed(searched)}."]
    goes_without_saying = (asking, searched) == (["query"], ["gallery"])
    return queries, pool, ([] if goes_without_saying else notes) + _left_out_notes(album, asking + searched)


def _left_out_notes(album: Album, used: Sequence[str]) -> list[str]:
    others = Counter(entry.split for entry in album.entries if entry.split not in used)
    if not others:
        return []
    if list(others) == [NEITHER_SIDE]:
        return [f"{others.total()} photo(s) are marked as neither query nor gallery, and are left out."]
    return [f"{others.total()} photo(s) of other splits are left out: {listed(map(repr, sorted(others)))}."]
