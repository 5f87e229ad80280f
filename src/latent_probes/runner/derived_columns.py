"""The columns that share a model's forward passes: its blocks, and its vectors compressed."""

from __future__ import annotations

from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.options.columns import Column
from latent_probes.results.baseline import block_name
from latent_probes.results.schema import Block, Compressed
from latent_probes.runner.encoder_pool import EncoderPool


def add_derived_columns(pool: EncoderPool) -> list[str]:
    """Add them to the settings, each after its model. Returns a note for each model that can have none."""
    return _add_blocks(pool) + _add_compressed(pool)


def _derived(model: Column, name: str, kind: str, pool: EncoderPool) -> Column:
    if name in pool.columns:
        raise ProbeError(f"{name} would name both a model and a {kind}. Give the model another name.")
    return model.model_copy(update={"name": name, "sweep": None})


def _block_numbers(pool: EncoderPool, model: str, wanted: list[int]) -> list[int]:
    """An empty `wanted` means all of them."""
    depth = pool.depth(model)
    if depth is None:
        return []
    if wanted and wanted[-1] > depth:
        raise ProbeError(f"{model} has {depth} blocks, so it has no block {wanted[-1]}. Change --probe-layers.")
    return wanted or list(range(1, depth + 1))


def _add_blocks(pool: EncoderPool) -> list[str]:
    settings = pool.settings
    if settings.layers is None or settings.blocks:  # a worker gets settings that have them already
        return []
    columns, notes = [], []
    for model in settings.columns:
        columns.append(model)
        try:
            numbers = _block_numbers(pool, model.name, settings.layers)
        except NotApplicableError as error:
            notes.append(f"--probe-layers does not apply to {model.name}: {error}.")
            continue
        for number in numbers:
            columns.append(_derived(model, block_name(model.name, number), "block", pool))
            settings.blocks[columns[-1].name] = Block(of=model.name, number=number)
    if len(notes) == len(settings.columns):
        raise ProbeError(f"{notes[0]} Give a transformers or timm model.")
    settings.columns = columns
    pool.release()
    return notes


def _add_compressed(pool: EncoderPool) -> list[str]:
    settings = pool.settings
    if not settings.compress or settings.compressed:
        return []
    columns, notes = [], []
    for model in settings.columns:
        columns.append(model)
        if model.spec == "var":
            notes.append(f"--probe-compress does not apply to {model.name}: its codes change with each set of images.")
        elif model.name not in settings.blocks:
            for method in dict.fromkeys(settings.compress):
                columns.append(_derived(model, f"{model.name}:{method}", "compressed form", pool))
                settings.compressed[columns[-1].name] = Compressed(of=model.name, method=method)
    settings.columns = columns
    return notes
