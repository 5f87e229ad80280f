"""The commands that a report offers for one cell: to fix it, and to replay its counterexample."""

from __future__ import annotations

import shlex
from pathlib import Path

from latent_probes.measures.gallery import GalleryMeasure
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.outputs import free_name
from latent_probes.results.schema import ProbeResult
from latent_probes.runner.encoder_pool import EncoderPool
from latent_probes.stimuli.trials import Grid, grid_to_json


def _data_flags(probe: Probe, settings: Settings) -> list[str]:
    """The flags that read the user's photos as this run did. Paths are given only under `--probe-show-photos`."""

    def shown(path: object) -> str:
        return str(path) if settings.show_photos else "PATH"

    pairs = probe.id.rpartition(".")[0]
    is_on_pairs = "pairs" in probe.markers and pairs in settings.pairs
    if is_on_pairs:
        flags = [f"--probe-pairs={pairs}={shown(settings.pairs[pairs])}"]
    else:
        flags = [f"--probe-photos={shown(settings.photos)}"]
    if settings.keep_label:
        flags.append(f"--probe-keep-label={','.join(settings.keep_label)}")
    if "copies" in settings.flagged:
        flags.append(f"--probe-copies={settings.copies}")
    if is_on_pairs:
        return flags
    flags += [f"--probe-column={role}={heading}" for role, heading in settings.column.items()]
    if settings.image_root:
        flags.append(f"--probe-image-root={shown(settings.image_root)}")
    if settings.classes:
        flags.append(f"--probe-classes={settings.classes}")
    flags += [f"--probe-by={column}" for column in settings.by if probe.id == f"confounder.{column}"]
    if isinstance(probe.measure, GalleryMeasure):
        flags += [f"--probe-changes={change.as_option}" for change in probe.measure.changes]
    if "gallery" in settings.flagged:
        flags.append(f"--probe-gallery={settings.gallery}")
    return flags


def cell_flags(probe: Probe, result: ProbeResult, pool: EncoderPool) -> list[str]:
    """The flags that give the cell's model and photos to another command."""
    settings, words = pool.settings, [f"--probe-model={pool.columns[result.encoder].spec}"]
    if result.on_photos:
        words += _data_flags(probe, settings)
    if settings.readout:
        words.append(f"--probe-readout={settings.readout}")
    if settings.trust_remote_code:
        words.append("--probe-trust-remote-code")
    return words


def fix_command(probe: Probe, result: ProbeResult, pool: EncoderPool) -> str | None:
    """None unless `fix` applies to the cell, and a command line can name its model."""
    info = pool.info(result.encoder)
    if not probe.measure.can_be_fixed or result.encoder in pool.in_memory:
        return None
    if info.parent or info.tokenizer or info.control:
        return None
    output = str(free_name(Path("fix.safetensors")))
    return shlex.join(["latent-probes", "fix", probe.id, *cell_flags(probe, result, pool), "-o", output])


def replay_command(probe: Probe, column: str, grid: Grid, pool: EncoderPool) -> str | None:
    """None unless the measure, the grid and the model can all be written on a command line."""
    settings, method, text = pool.settings, probe.measure.replay_name, grid_to_json(grid)
    if method is None or text is None or column in pool.in_memory:
        return None
    words = ["latent-probes", "replay", method, text, f"--probe-model={pool.columns[column].spec}"]
    if settings.readout:
        words.append(f"--probe-readout={settings.readout}")
    if settings.dtype != "float32":
        words.append(f"--probe-dtype={settings.dtype}")
    if settings.seed:
        words.append(f"--probe-seed={settings.seed}")
    if settings.trust_remote_code:
        words.append("--probe-trust-remote-code")
    return shlex.join(words)
