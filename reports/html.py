"""`index.html`: one file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from latent_probes.reports import (
    abilities,
    answer,
    compression,
    depth,
    fix_advice,
    gate_advice,
    head_to_head,
    parity,
    photos,
    pictures,
    recorded,
    reindex_advice,
    twins,
    wording,
)
from latent_probes.reports.figure_set import CAPTIONS, MOST_ENCODERS, PLOTS
from latent_probes.results import phrases
from latent_probes.results.matrix import sections, topics
from latent_probes.results.model import Results

#: A sign beside each word, so that no verdict rests on colour.
_SIGNS = {"good": "✓", "steady": "=", "bad": "✗", "open": "?", "broken": "!"}


@cache
def _page() -> Template:
    """Compiling it takes longer than filling it."""
    environment = Environment(
        loader=PackageLoader("latent_probes.reports", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("index.html")


def render(results: Results, figures: dict[str, bytes]) -> str:
    parts = sections(results)
    examples = [r.example for r in results.results] + [s.counterexample for s in results.searches]
    examples += photos.examples(results)
    keys = [panel.picture for example in examples if example for panel in example.panels]
    shown = dict.fromkeys(keys + pictures.keys(results))
    return _page().render(
        results=results,
        sections=topics(results),
        puzzle=pictures.puzzle(results),
        thumbnail=pictures.thumbnail,
        recorded=recorded,
        fixes=fix_advice,
        offers=[lines for advice in (fix_advice, reindex_advice) if (lines := advice.command_lines(results))],
        probe_rows=parts[0].rows if parts and parts[0].title == "Probes" else {},
        claim_sections=[part for part in parts if part.title != "Probes"],
        # Each picture is written once, as a class of the style sheet, however many cells show it.
        pictures={key: index for index, key in enumerate(shown) if key in results.pictures},
        figures={name: base64.b64encode(png).decode() for name, png in figures.items()},
        captions=CAPTIONS,
        most_encoders=MOST_ENCODERS,
        signs=_SIGNS,
        opening=answer.opening(results),
        study_figures=[name for name in figures if name not in PLOTS],
        standings=head_to_head.standings(results) if len(abilities.standalone(results)) > 1 else [],
        changed=[
            c for part in parts for c in part.cells if c.comparison and (c.flag != "unchanged" or c.comparison.creep)
        ],
        courses=depth.courses(results),
        changes=gate_advice,
        encoders=abilities,
        head_to_head=head_to_head,
        parity=parity,
        compression=compression,
        photos=photos,
        twins=twins,
        cautions=twins.cautions(results),
        words=wording,
        phrases=phrases,
    )
