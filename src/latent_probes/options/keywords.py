"""`evaluate`'s keyword arguments, checked for their types and turned into what flags would have given."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.declarations import OPTIONS
from latent_probes.options.given import as_texts
from latent_probes.stimuli.photo_rows import Records


def wrong_type(name: str, wanted: str, value: object) -> ProbeError:
    return ProbeError(f"evaluate()'s {name}= takes {wanted}, not {type(value).__name__}.")


def _flag_value(name: str, value: object) -> Any:
    if OPTIONS[name].is_switch and not isinstance(value, int | np.bool_):
        raise wrong_type(name, "True or False", value)
    if name == "cache" and isinstance(value, bool):
        return None if value else "off"
    if name == "cache" and not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a path", value)
    if name == "photos" and not isinstance(value, str | os.PathLike):
        return Records.of(value)
    texts = as_texts(name, value, f"evaluate()'s {name}=")
    return texts if OPTIONS[name].many else texts[0]


def flags_from(options: Mapping[str, Any]) -> dict[str, Any]:
    keywords = [name for name, option in OPTIONS.items() if option.keyword]
    for name in options.keys() - keywords:
        raise ProbeError(f"evaluate() has no option {name!r}.{did_you_mean(name, keywords)}")
    return {name: _flag_value(name, value) for name, value in options.items() if value is not None}
