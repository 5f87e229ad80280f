"""`evaluate`'s keyword arguments, checked for their types and turned into what flags would have given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.declarations import OPTIONS
from latent_probes.stimuli.photo_rows import Records

_PASSED_ON = OPTIONS.keys() - {"model", "claims_as", "report", "cifar", "baseline"}


@runtime_checkable
class _Named(Protocol):
    """A `Probe`, which stands for its id."""

    id: str


def wrong_type(name: str, wanted: str, value: object) -> ProbeError:
    return ProbeError(f"evaluate()'s {name}= takes {wanted}, not {type(value).__name__}.")


def _text(name: str, value: object) -> str:
    if isinstance(value, _Named):
        return value.id
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise wrong_type(name, "text, a number or a path", value)
    return str(value)


def _lines(name: str, value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{_text(name, key)}={_text(name, entry)}" for key, entry in value.items()]
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [_text(name, entry) for entry in (value if many else [value])]  # type: ignore[attr-defined]


def _flag_value(name: str, value: object) -> Any:
    kind = OPTIONS[name][0]
    if value is None:
        return None
    if name == "cache" and isinstance(value, bool):
        return None if value else "off"
    if kind == "bool":
        if not isinstance(value, int | np.bool_):
            raise wrong_type(name, "True or False", value)
        return bool(value)
    if name == "layers":
        return ",".join(_lines(name, value))
    if name == "photos" and not isinstance(value, str | os.PathLike):
        return Records.of(value)
    if name == "cache" and not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a path", value)
    return _lines(name, value) if kind == "linelist" else _text(name, value)


def flags_from(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() - _PASSED_ON:
        raise ProbeError(f"evaluate() has no option {name!r}.{did_you_mean(name, _PASSED_ON)}")
    return {name: _flag_value(name, value) for name, value in options.items()}
