"""The columns that share a model's forward passes: its blocks, and its vectors compressed."""

from __future__ import annotations

from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.options.columns import Column
from latent_probes.results.baseline import block_name
from latent_probes.results.records import Block, Compressed
from latent_probes.runner.lineup import LineUp


def _numbers(lineup: LineUp, name: str, asked: list[int]) -> list[int]:
    depth = lineup.depth(name)
    if depth is not None and asked and asked[-1] > depth:
        raise ProbeError(f"{name} has {depth} blocks, so it has no block {asked[-1]}. Change --probe-layers.")
    return [] if depth is None else asked or list(range(1, depth + 1))


def _add_blocks(lineup: LineUp) -> list[str]:
    """Put each model's blocks after it in the settings, and return a note for each model that has none."""
    settings = lineup.settings
    if settings.layers is None or settings.blocks:
        return []
    columns: list[Column] = []
    notes = []
    for model in settings.columns:
        columns.append(model)
        try:
            numbers = _numbers(lineup, model.name, settings.layers)
        except NotApplicableError as error:
            notes.append(f"--probe-layers does not apply to {model.name}: {error}.")
            continue
        for number in numbers:
            name = block_name(model.name, number)
            if name in lineup.columns:
                raise ProbeError(f"{name} would name both a model and a block. Give the model another name.")
            columns.append(model.model_copy(update={"name": name, "sweep": None}))
            settings.blocks[name] = Block(of=model.name, number=number)
    if len(notes) == len(settings.columns):
        raise ProbeError(f"{notes[0]} Give a transformers or timm model.")
    settings.columns = columns
    lineup.release()
    return notes


def _add_compressed(lineup: LineUp) -> list[str]:
    settings = lineup.settings
    if not settings.compress or settings.compressed:
        return []
    columns: list[Column] = []
    notes = []
    for model in settings.columns:
        columns.append(model)
        if model.spec == "var":
            notes.append(f"--probe-compress does not apply to {model.name}: its codes change with each set of images.")
        elif model.name not in settings.blocks:
            for method in dict.fromkeys(settings.compress):
                if (name := f"{model.name}:{method}") in lineup.columns:
                    raise ProbeError(
                        f"{name} would name both a model and a compressed form. Give the model another name."
                    )
                columns.append(model.model_copy(update={"name": name, "sweep": None}))
                settings.compressed[name] = Compressed(of=model.name, method=method)
    settings.columns = columns
    return notes


def add_columns(lineup: LineUp) -> list[str]:
    """Put them in the settings, and return the notes."""
    return _add_blocks(lineup) + _add_compressed(lineup)
