"""Deciding which of a table's columns are the path, the label, the group and the split."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latent_probes.data.dataset import DatasetOptions
from latent_probes.data.table_files import read_table
from latent_probes.data.tables import Table, as_text, find_heading, heading_key
from latent_probes.errors import DataError, did_you_mean, listed
from latent_probes.stimuli.images import has_image_suffix

# Headings are listed as their `heading_key`, in order of preference.
PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image")
_RARER_PATH_HEADINGS = ("img", "imgpath", "imagefile", "imagefilename", "imagename", "photo")
ID_HEADINGS = ("imageid", "id")
IMAGE_HEADINGS = ("image", "img", "photo")
LABEL_HEADINGS = ("label", "class", "category")
GROUP_HEADINGS = ("group", "groupid", "patient", "patientid", "subject", "subjectid")


def read_photo_table(path: Path, options: DatasetOptions) -> Table:
    """Read a table whose header is recognised by its path column and, if it has one, its label column."""
    named = {role: (heading_key(heading),) for role, heading in options.column.items() if not heading.isdigit()}
    label = named.get("label", LABEL_HEADINGS)
    paths = [named["path"]] if "path" in named else [PATH_HEADINGS, _RARER_PATH_HEADINGS + ID_HEADINGS]
    patterns = [pattern for accepted in paths for pattern in ([accepted, label], [accepted])]
    return read_table(path, patterns, numbered=bool(options.column) and not named)


def resolve_column(table: Table, name: str, option: str, among: Sequence[str]) -> str:
    """The heading of the column that the user gave to `option`, by name or by its number from 1."""
    if heading := find_heading(among, [heading_key(name)]):
        return heading
    if name.isdecimal() and 1 <= int(name) <= len(table.header):
        return table.header[int(name) - 1]
    raise DataError(
        f"{table.name} has no column {name!r}.{did_you_mean(name, among)} "
        f"For {option}, choose from: {listed(among, 20)}."
    )


@dataclass(frozen=True)
class ColumnRoles:
    """The heading of the column that has each role, as the table spells it."""

    path: str
    label: str | None
    group: str | None
    split: str | None
    is_query: str | None
    is_gallery: str | None

    @classmethod
    def of(cls, table: Table, options: DatasetOptions) -> ColumnRoles:
        """Take the roles that `--probe-column` assigns, and infer the rest from the headings."""
        if not table.has_header and "path" not in options.column:
            first = ", ".join(f"{heading}: {table.cells(heading)[0][:60]!r}" for heading in table.header[:8])
            raise DataError(
                f"{table.name} has no header row with the columns path and label; its first cells are {first}. "
                "Add a header, or give the columns by number, as in --probe-column path=1 --probe-column label=2."
            )
        named = {
            role: resolve_column(table, name, f"--probe-column {role}=HEADING", table.header)
            for role, name in options.column.items()
        }
        unassigned = [heading for heading in table.header if heading not in named.values()]
        path = named.get("path") or _photo_heading(table, unassigned)
        if not path:
            raise DataError(
                f"{table.name} has no column of images or paths. Its headings are {listed(table.header, 20)}. "
                "Name the column with --probe-column path=HEADING, or by its number if there is no header row."
            )
        by_folders = options.classes and not table.verbatim
        return cls(
            path=path,
            label=None if by_folders else named.get("label") or _label_heading(table, unassigned),
            group=named.get("group") or find_heading(unassigned, GROUP_HEADINGS),
            split=named.get("split") or find_heading(unassigned, ["split"]),
            is_query=None if "split" in named else find_heading(unassigned, ["isquery"]),
            is_gallery=None if "split" in named else find_heading(unassigned, ["isgallery"]),
        )

    @property
    def has_splits(self) -> bool:
        return bool(self.split or self.is_query or self.is_gallery)


def _photo_heading(table: Table, among: Sequence[str]) -> str | None:
    """The column of images, or else of paths, or else of ids."""
    images = [heading for heading in among if heading in table.image_columns]
    if len(images) == 1:
        return images[0]
    if images:
        return find_heading(images, IMAGE_HEADINGS)
    accepted = [*PATH_HEADINGS, *_RARER_PATH_HEADINGS]
    if table.path is None:  # in memory, a column called image holds the images themselves
        accepted = [*IMAGE_HEADINGS, *accepted]
    return find_heading(among, accepted) or _file_names_heading(table, among) or find_heading(among, ID_HEADINGS)


def _file_names_heading(table: Table, among: Sequence[str]) -> str | None:
    """In a file with a label or id column, the only column whose first cell is an image's name.

    It is preferred to the id, which may only count the rows.
    """
    if not (table.path and (_label_heading(table, table.header) or table.find(ID_HEADINGS))):
        return None
    scalars = [heading for heading in among if heading in table.scalar_columns]
    headings = [heading for heading in scalars if has_image_suffix(as_text(table.readers[heading]()[0]))]
    return headings[0] if len(headings) == 1 else None


def _label_heading(table: Table, among: Sequence[str]) -> str | None:
    """The column with a label's usual heading, or else the only one for which the data set has class names."""
    if heading := find_heading(among, (*LABEL_HEADINGS, "labels")):
        return heading
    named = [heading for heading in among if heading in table.class_names and heading_key(heading) != "split"]
    return named[0] if len(named) == 1 else None
