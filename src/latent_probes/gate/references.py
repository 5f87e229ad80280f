"""Which of a run's own columns each of its encoders is compared with, where there is no baseline."""

from __future__ import annotations

from collections.abc import Mapping

from latent_probes.results.baseline import block_name
from latent_probes.results.records import EncoderInfo


def steps_of(encoders: Mapping[str, EncoderInfo], sweep: str) -> list[str]:
    from natsort import natsorted

    return natsorted(step for step, info in encoders.items() if info.sweep == sweep)


def own_references(encoders: Mapping[str, EncoderInfo], against: str | None) -> dict[str, str]:
    """The column that `--probe-against` names, or else a sweep's first step."""
    if against is None:
        firsts = {name: steps_of(encoders, info.sweep)[0] for name, info in encoders.items() if info.sweep}
        return {name: first for name, first in firsts.items() if name != first}
    others = [name for name, info in encoders.items() if name != against and not info.rests_on]
    gated = [name for name in others if not encoders[name].control] or others  # a control is there for scale
    references = dict.fromkeys(gated, against)
    for name, info in encoders.items():
        if info.block and info.block.of in gated and (twin := block_name(against, info.block.number)) in encoders:
            references[name] = twin
    return references
