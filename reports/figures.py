"""The PNG file of each figure. They are cached, and matplotlib is imported only for one that must be drawn."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from latent_probes.encoders.cache import Cache, code_digest, digest, library_version
from latent_probes.numerics.distances import Array
from latent_probes.reports.section import DotPlot, Figure, LinePlots, Section, StudyFigure

#: Users' names may hold dollar signs, which must not be read as mathematics.
_STYLE: Any = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "text.parse_math": False}


def draw_all(sections: Iterable[Section], store: Cache) -> dict[str, bytes]:
    """Each figure's PNG, by its path in the report folder."""
    code = code_digest(Path(__file__).parent.rglob("*.py"))
    files = {}
    for section in sections:
        for path, block in section.files.items():
            if isinstance(block, Figure):
                key = digest("figure", code, library_version("matplotlib"), repr(block))
                files[path] = store.array(key, partial(_png, block)).tobytes()
    return files


def _png(block: Figure) -> Array:
    """The file's bytes as an array, which is what the cache stores."""
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    from latent_probes.reports import plots, study_figures

    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if isinstance(block, LinePlots):
            figure = plots.line_plots(block)
        elif isinstance(block, DotPlot):
            figure = plots.dot_plot(block)
        else:
            assert isinstance(block, StudyFigure)
            figure = study_figures.draw(block)
        FigureCanvasAgg(figure)
        figure.savefig(file, format="png", dpi=110)
    return np.frombuffer(file.getvalue(), "u1")
