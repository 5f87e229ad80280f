"""The parts of a report. Each module here has `section(results) -> Section | None`, and is found without a list."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from types import ModuleType

from latent_probes.reports.section import Section
from latent_probes.results.results import Results


def all_sections(results: Results) -> list[Section]:
    """The sections that these results have, in order."""
    sections = [module.section(results) for module in _modules()]
    return sorted((section for section in sections if section), key=lambda section: section.order)


@cache
def _modules() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
