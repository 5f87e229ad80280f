"""The command that would try to fix a failing cell."""

from __future__ import annotations

import shlex
from pathlib import Path

from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.outputs import free_name
from latent_probes.results.records import ProbeResult
from latent_probes.runner.lineup import LineUp


def _data_flags(probe: Probe, settings: Settings) -> list[str]:
    """A path to the user's files is given only where their names may be shown."""

    def shown(path: object) -> str:
        return str(path) if settings.show_photos else "PATH"

    word, _, rest = probe.id.partition(".")
    rules = [f"--probe-keep-label={','.join(settings.keep_label)}"] if settings.keep_label else []
    rules += [f"--probe-copies={settings.copies}"] * ("copies" in settings.flagged)
    if "pairs" in probe.markers and (name := probe.id.rpartition(".")[0]) in settings.pairs:
        return [f"--probe-pairs={name}={shown(settings.pairs[name])}", *rules]
    flags = [f"--probe-photos={shown(settings.photos)}", *rules]
    flags += [f"--probe-column={role}={heading}" for role, heading in settings.column.items()]
    flags += [f"--probe-image-root={shown(settings.image_root)}"] if settings.image_root else []
    flags += [f"--probe-classes={settings.classes}"] if settings.classes else []
    flags += [f"--probe-by={column}" for column in settings.by if word == "confounder" and column == rest]
    if change := getattr(probe.measure, "change", None):
        flags.append(f"--probe-changes={change.as_option}")
    return flags + [f"--probe-gallery={settings.gallery}"] * ("gallery" in settings.flagged)


def fix_command(probe: Probe, result: ProbeResult, lineup: LineUp) -> str | None:
    """None where `fix` does not apply, or the command line cannot name the model."""
    name, settings, info = result.encoder, lineup.settings, lineup.info(result.encoder)
    unnamed = name in lineup.in_memory or info.rests_on
    if result.verdict != "fail" or not probe.measure.can_be_fixed or unnamed or info.tokenizer or info.control:
        return None
    words = ["latent-probes", "fix", probe.id, f"--probe-model={lineup.columns[name].spec}"]
    words += _data_flags(probe, settings) if result.on_photos else []
    words += [f"--probe-readout={settings.readout}"] if settings.readout else []
    words += ["--probe-trust-remote-code"] if settings.trust_remote_code else []
    return shlex.join([*words, "-o", str(free_name(Path("fix.safetensors")))])
