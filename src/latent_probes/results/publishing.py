"""Results as they may be committed or published: with no secret of a SPEC, and no home folder."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from latent_probes.encoders.base import CUSTOM
from latent_probes.encoders.redaction import (
    hidden_values,
    numbered,
    public_spec,
    redacted,
    without_home,
    without_secrets,
)
from latent_probes.results.model import Results

_MODEL_FLAG = "--probe-model="
#: These keys hold only numbers, digests, pixels and the labels of classes, and are most of a file.
_NOT_TEXT = {"trials", "slice_trials", "rankings", "rescored_baseline", "anchors", "photo_sets", "pictures", "data"}
#: These may quote another library or a server.
_ERRORS = {"reason", "reasons"}
_WITH_PATHS = _ERRORS | {"notes", "data_notes", "preprocessing", "test", "paths", "ignored", "checkpoints"}


def with_model(command: str, change: Callable[[str], str]) -> str:
    """A command whose --probe-model has been changed."""
    with suppress(ValueError):  # a file that was edited by hand may hold any text
        words = shlex.split(command)
        return shlex.join(
            _MODEL_FLAG + change(word.removeprefix(_MODEL_FLAG)) if word.startswith(_MODEL_FLAG) else word
            for word in words
        )
    return ""


def _public_names(results: Results) -> dict[str, str]:
    """New names for the encoders and sweeps that an earlier release named after a private SPEC."""
    private = {name: info for name, info in results.encoders.items() if public_spec(info.spec) != info.spec}
    models = {name: info.spec for name, info in private.items() if not info.rests_on and public_spec(name) != name}
    by_spec = numbered({spec: public_spec(name) for name, spec in models.items()})
    names = {name: by_spec[spec] for name, spec in models.items()}
    for name, info in private.items():
        if info.rests_on in models:
            names[name] = name.replace(info.rests_on, names[info.rests_on], 1)
        if info.sweep:
            names[info.sweep] = public_spec(info.sweep)
    return names


def _with_texts(value: Any, key: str, change: Callable[[str, str], str]) -> Any:
    """A copy in which each string is `change(key, string)`. A record with nothing to change is not copied."""
    if isinstance(value, str):
        return change(key, value)
    if isinstance(value, list):
        return [_with_texts(item, key, change) for item in value]
    if isinstance(value, dict):
        return {change("", name): _with_texts(item, key, change) for name, item in value.items()}
    if isinstance(value, BaseModel):
        fields = {name: (old, _with_texts(old, name, change)) for name, old in value if name not in _NOT_TEXT}
        changed = {name: new for name, (old, new) in fields.items() if new != old}
        return value.model_copy(update=changed) if changed else value
    return value


def _without_digests_of_secrets(results: Results) -> Results:
    """A copy. The fingerprint of a `py:` model is a digest of its SPEC, from which a short secret could be guessed."""
    encoders = dict(results.encoders)
    for name, info in encoders.items():
        if hidden_values(info.spec) and info.readout in (CUSTOM, "tokens"):
            encoders[name] = info.model_copy(update={"fingerprint": None})
    baseline = results.baseline and _without_digests_of_secrets(results.baseline)
    return results.model_copy(update={"encoders": encoders, "baseline": baseline})


def published(results: Results, specs: Iterable[str] = ()) -> Results:
    """`specs` are the run's SPECs as they were given. Results of an earlier release hold their own."""
    parts = [results.baseline, results] if results.baseline else [results]
    stored = [info.spec for part in parts for info in part.encoders.values()]
    secret = {spec for spec in [*specs, *stored] if without_secrets(spec) != spec}
    names = {old: new for part in parts for old, new in _public_names(part).items()}
    masked = {spec: without_secrets(spec) for spec in secret} | names
    replacements = sorted(masked.items(), key=lambda pair: -len(pair[0]))

    def change(key: str, text: str) -> str:
        if key == "spec":
            return public_spec(text)
        if key in ("fix", "replay"):
            return without_home(with_model(text, public_spec))
        for old, new in replacements:
            text = text.replace(old, new)
        text = redacted(text, secret) if key in _ERRORS else text
        return without_home(text) if key in _WITH_PATHS else text

    public: Results = _with_texts(_without_digests_of_secrets(results), "", change)
    return public
