"""Making results safe to commit or publish, by masking the secrets in SPECs and the user's home folder."""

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
from latent_probes.results.results import Results

_MODEL_FLAG = "--probe-model="
#: These keys hold only numbers, digests, pixels and the labels of classes, and are most of a file.
_SKIPPED_KEYS = {"trials", "slice_trials", "rankings", "rescored_baseline", "anchors", "photo_sets", "pictures", "data"}
#: These may quote an error of another library or a server, which may repeat part of a secret.
_ERROR_KEYS = {"reason", "reasons"}
_PATH_KEYS = _ERROR_KEYS | {"notes", "data_notes", "preprocessing", "test", "paths", "ignored", "checkpoints"}


def with_model(command: str, change: Callable[[str], str]) -> str:
    """The command with `change` applied to the value of its --probe-model. Empty if it cannot be parsed."""
    with suppress(ValueError):  # a file that was edited by hand may hold any text
        words = shlex.split(command)
        return shlex.join(
            _MODEL_FLAG + change(word.removeprefix(_MODEL_FLAG)) if word.startswith(_MODEL_FLAG) else word
            for word in words
        )
    return ""


def _public_names(results: Results) -> dict[str, str]:
    """Masked names for the encoders and sweeps that are named after a private SPEC, as earlier releases named them."""
    private = {name: info for name, info in results.encoders.items() if public_spec(info.spec) != info.spec}
    models = {name: info.spec for name, info in private.items() if not info.parent and public_spec(name) != name}
    by_spec = numbered({spec: public_spec(name) for name, spec in models.items()})
    names = {name: by_spec[spec] for name, spec in models.items()}
    for name, info in private.items():
        if info.parent in models:
            names[name] = name.replace(info.parent, names[info.parent], 1)
        if info.sweep:
            names[info.sweep] = public_spec(info.sweep)
    return names


def _map_strings(value: Any, key: str, change: Callable[[str, str], str]) -> Any:
    """Replace each string, at any depth, by `change(its key, string)`. Records that change are copied."""
    if isinstance(value, str):
        return change(key, value)
    if isinstance(value, list):
        return [_map_strings(item, key, change) for item in value]
    if isinstance(value, dict):
        return {change("", name): _map_strings(item, key, change) for name, item in value.items()}
    if isinstance(value, BaseModel):
        changed = {}
        for name, old in value:
            new = old if name in _SKIPPED_KEYS else _map_strings(old, name, change)
            if new is not old and new != old:
                changed[name] = new
        return value.model_copy(update=changed) if changed else value
    return value


def _without_digests_of_secrets(results: Results) -> Results:
    """A copy without the fingerprints that are digests of a SPEC with a secret, since a short one could be guessed."""
    encoders = dict(results.encoders)
    for name, info in encoders.items():
        if hidden_values(info.spec) and info.readout in (CUSTOM, "tokens"):
            encoders[name] = info.model_copy(update={"fingerprint": None})
    baseline = results.baseline and _without_digests_of_secrets(results.baseline)
    return results.model_copy(update={"encoders": encoders, "baseline": baseline})


def published(results: Results, specs: Iterable[str] = ()) -> Results:
    """A copy of the results with secrets and the home folder masked.

    `specs` are the run's SPECs as the user gave them. Stored SPECs are searched too: earlier releases kept them whole.
    """
    parts = [results.baseline, results] if results.baseline else [results]
    stored = [info.spec for part in parts for info in part.encoders.values()]
    secret_specs = {spec for spec in [*specs, *stored] if without_secrets(spec) != spec}
    names = {old: new for part in parts for old, new in _public_names(part).items()}
    masked = {spec: without_secrets(spec) for spec in secret_specs} | names
    replacements = sorted(masked.items(), key=lambda pair: -len(pair[0]))  # one may contain another

    def change(key: str, text: str) -> str:
        if key == "spec":
            return public_spec(text)
        if key in ("fix", "replay", "command"):
            return without_home(with_model(text, public_spec))
        for old, new in replacements:
            text = text.replace(old, new)
        text = redacted(text, secret_specs) if key in _ERROR_KEYS else text
        return without_home(text) if key in _PATH_KEYS else text

    public: Results = _map_strings(_without_digests_of_secrets(results), "", change)
    return public
