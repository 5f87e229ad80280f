"""Which of a table's columns is the path, the label, the group and the split."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latent_probes.errors import DataError, did_you_mean, listed
from latent_probes.stimuli.entries import Layout
from latent_probes.stimuli.images import has_image_suffix
from latent_probes.stimuli.table_files import read_table
from latent_probes.stimuli.tables import Table, as_text, find_heading, heading_key

PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image")
#: These are taken for the path only where none of those is there.
_NAME_HEADINGS = ("img", "imgpath", "imagefile", "imagefilename", "imagename", "photo")
ID_HEADINGS = ("imageid", "id")
_IMAGE_HEADINGS = ("image", "img", "photo")
LABEL_HEADINGS = ("label", "class", "category")
GROUP_HEADINGS = ("group", "groupid", "patient", "patientid", "subject", "subjectid")


def photo_table(path: Path, layout: Layout) -> Table:
    named = {role: (heading_key(heading),) for role, heading in layout.column.items() if not heading.isdigit()}
    label = named.get("label", LABEL_HEADINGS)
    paths = [named["path"]] if "path" in named else [PATH_HEADINGS, _NAME_HEADINGS + ID_HEADINGS]
    headers = [columns for accepted in paths for columns in ([accepted, label], [accepted])]
    return read_table(path, headers, numbered=bool(layout.column) and not named)


def named_heading(table: Table, name: str, option: str, among: Sequence[str]) -> str:
    """The column that the user means by a heading, or by its place from 1."""
    if heading := find_heading(among, [heading_key(name)]):
        return heading
    if name.isdecimal() and 1 <= int(name) <= len(table.header):
        return table.header[int(name) - 1]
    raise DataError(
        f"{table.name} has no column {name!r}.{did_you_mean(name, among)} "
        f"For {option}, choose from: {listed(among, 20)}."
    )


@dataclass(frozen=True)
class Roles:
    """Each is a heading as the table spells it."""

    path: str
    label: str | None
    group: str | None
    split: str | None
    is_query: str | None
    is_gallery: str | None

    @classmethod
    def of(cls, table: Table, layout: Layout) -> Roles:
        if not table.headed and "path" not in layout.column:
            first = ", ".join(f"{heading}: {table.read(heading)[0][:60]!r}" for heading in table.header[:8])
            raise DataError(
                f"{table.name} has no header row with the columns path and label; its first cells are {first}. "
                "Add a header, or give the columns by number, as in --probe-column path=1 --probe-column label=2."
            )
        named = {
            role: named_heading(table, name, f"--probe-column {role}=HEADING", table.header)
            for role, name in layout.column.items()
        }
        free = [heading for heading in table.header if heading not in named.values()]
        if not (path := named.get("path") or _photo_heading(table, free)):
            raise DataError(
                f"{table.name} has no column of images or paths. Its headings are {listed(table.header, 20)}. "
                "Name the column with --probe-column path=HEADING, or by its number if there is no header row."
            )
        return cls(
            path,
            None if layout.classes else named.get("label") or _label_heading(table, free),
            named.get("group") or find_heading(free, GROUP_HEADINGS),
            named.get("split") or find_heading(free, ["split"]),
            *(None if "split" in named else find_heading(free, [flag]) for flag in ("isquery", "isgallery")),
        )


def _photo_heading(table: Table, free: Sequence[str]) -> str | None:
    images = [heading for heading in free if heading in table.image_columns]
    if images:
        return find_heading(images, _IMAGE_HEADINGS) or (images[0] if len(images) == 1 else None)
    usual = find_heading(free, (*(() if table.path else _IMAGE_HEADINGS), *PATH_HEADINGS, *_NAME_HEADINGS))
    return usual or _file_names_heading(table, free) or find_heading(free, ID_HEADINGS)


def _file_names_heading(table: Table, free: Sequence[str]) -> str | None:
    """Beside a label or an id, which may only count the rows, the one column that starts with an image's name."""
    if not (table.path and (_label_heading(table, table.header) or table.find(ID_HEADINGS))):
        return None
    files = [heading for heading in free if has_image_suffix(as_text(table.read(heading)[0]))]
    return files[0] if len(files) == 1 else None


def _label_heading(table: Table, free: Sequence[str]) -> str | None:
    """Under no usual heading, it is the one column that the data set has class names for."""
    classes = [heading for heading in free if heading in table.class_names and heading_key(heading) != "split"]
    return find_heading(free, (*LABEL_HEADINGS, "labels")) or (classes[0] if len(classes) == 1 else None)
