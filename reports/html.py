"""`index.html`: the report as one page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from latent_probes.reports.section import (
    Block,
    Matrix,
    Output,
    Picture,
    Section,
    Strip,
    cell_lines,
    notes_first,
    visible,
    walk,
)
from latent_probes.reports.sections import all_sections
from latent_probes.reports.sections.matrix import sample_line
from latent_probes.reports.summary import opening
from latent_probes.results.results import Results


def render(results: Results, files: Mapping[str, bytes], sections: Sequence[Section] | None = None) -> str:
    """`files` are the figures and CSV files to embed, by path. `sections` saves building them again."""
    sections = sections or all_sections(results)
    illustration = visible((block for section in sections for block in section.illustration), Output.PAGE)
    on_page = [replace(section, blocks=section.blocks_for(Output.PAGE)) for section in notes_first(sections)]
    keys = _picture_keys([*illustration, *(block for section in on_page for block in section.blocks)])
    stored = [key for key in keys if key in results.pictures]
    summary = opening(results, sections)
    next_step = [summary.next_step.intro, summary.next_step.line] if summary.next_step else []
    return template("index.html").render(
        run=results.run,
        sample=sample_line(results),
        summary=summary,
        screen=summary.first_screen(lambda sentences: [summary.headline, *sentences, *next_step]),
        illustration=illustration,
        sections=[section for section in on_page if section.blocks],
        # Each picture is written once, as a numbered class of the style sheet, however many blocks show it.
        pictures={key: (number, results.pictures[key]) for number, key in enumerate(stored)},
        files={path: base64.b64encode(content).decode() for path, content in files.items()},
    )


def _picture_keys(blocks: Iterable[Block]) -> list[str]:
    pictures: list[Picture] = []
    for block in walk(blocks):
        if isinstance(block, Strip):
            pictures += block.pictures
        elif isinstance(block, Matrix):
            pictures += [picture for thumbnail in block.thumbnails.values() for picture in thumbnail]
    return list(dict.fromkeys(picture.key for picture in pictures if picture.key))


def _is_a(block: Block, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(block).__mro__)


@cache
def template(name: str) -> Template:
    """Cached, because compiling it takes longer than filling it."""
    environment = Environment(
        loader=PackageLoader("latent_probes.reports", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["a"] = _is_a
    environment.filters["cell_lines"] = cell_lines
    return environment.get_template(name)
