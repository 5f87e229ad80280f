"""The files that a run reads, which none of its outputs may replace."""

from __future__ import annotations

from pathlib import Path

from latent_probes.options.settings import Settings
from latent_probes.results.outputs import InputFiles


def input_files(settings: Settings) -> InputFiles:
    data = [settings.photos, settings.cifar]
    data += [Path(piece) for path in settings.pairs.values() for piece in [str(path), *str(path).split(",")]]
    files = {path: "the run's data" for path in data if isinstance(path, Path)}
    files |= {file: f"part of the model {column.name}" for column in settings.columns for file in column.files()}
    return files | ({settings.baseline_file: "the baseline"} if settings.baseline_file else {})
