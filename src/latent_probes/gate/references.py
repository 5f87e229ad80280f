"""What each column of the matrix is gated against."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from natsort import natsorted

from latent_probes.errors import IncomparableError, listed
from latent_probes.results.baseline import block_name, model_names
from latent_probes.results.results import Results
from latent_probes.results.schema import EncoderInfo


@dataclass(frozen=True)
class Reference:
    """A column of the baseline, or another column of the same run."""

    name: str
    in_baseline: bool


def steps_of(encoders: Mapping[str, EncoderInfo], sweep: str) -> list[str]:
    """The columns of a sweep in natural order, so that step-9 comes before step-10."""
    return natsorted(step for step, info in encoders.items() if info.sweep == sweep)


def reference_of(
    column: str, encoders: Mapping[str, EncoderInfo], baseline: Results | None, against: str | None
) -> Reference | None:
    """What `column` is gated against, or None if it is not gated.

    That is its match in the baseline, or else the column that `--probe-against` names, or else its sweep's first step.
    A block is gated against the same block of its model's reference. Compressed columns are never gated.
    """
    info = encoders[column]
    if info.compressed:
        return None
    model = info.block.of if info.block else column
    if baseline:
        name = _model_in_baseline(model, baseline)
    elif against:
        name = against if _is_gated_against(model, encoders, against) else model
    else:
        name = steps_of(encoders, info.sweep)[0] if info.sweep else model
    if info.block:
        name = block_name(name, info.block.number)
    if baseline:
        return Reference(name, in_baseline=True) if name in baseline.encoders else None
    return Reference(name, in_baseline=False) if name != column and name in encoders else None


def _model_in_baseline(model: str, baseline: Results) -> str:
    """The baseline's model of the same name. A baseline with only one model applies to a model of any name."""
    models = model_names(baseline)
    if model not in models and len(models) > 1:
        raise IncomparableError(
            f"The encoder {model!r} has no match in the baseline, which has {listed(models)}. Name it as one of "
            "them with --probe-model NAME=SPEC, or add it to the baseline with accept --add."
        )
    return model if model in models else models[0]


def _is_gated_against(model: str, encoders: Mapping[str, EncoderInfo], against: str) -> bool:
    """Every other model is, but a control, such as raw pixels, only if there is no real model to gate."""
    others = {name: info for name, info in encoders.items() if name != against and not info.parent}
    return model in others and (not others[model].control or all(info.control for info in others.values()))
