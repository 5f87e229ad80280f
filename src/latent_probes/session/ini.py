"""The `probe_*` keys of pytest's configuration file. Every pytest run imports this."""

from __future__ import annotations

from typing import Any

import pytest

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.declarations import OPTIONS

KEYS = [f"probe_{name}" for name in OPTIONS]


def ini_value(config: pytest.Config, key: str) -> Any:
    try:
        return config.getini(key)
    except (TypeError, pytest.UsageError):
        if key not in ("probe_trials", "probe_layers"):
            raise
        value = config._inicfg[key].value  # in TOML these take a word or numbers, and a key has but one type
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def any_is_set(config: pytest.Config, keys: list[str]) -> bool:
    try:
        return any(ini_value(config, key) for key in keys)
    except (ValueError, TypeError, pytest.UsageError):
        return True


def require_known_keys(config: pytest.Config) -> None:
    """pytest only warns of a key that nobody knows, and a misspelt probe_baseline would turn the gate off."""
    from difflib import get_close_matches

    overridden = {text.partition("=")[0] for text in config.getoption("override_ini") or []}
    for key in sorted({*config._get_unknown_ini_keys(), *overridden}.difference(config._parser._inidict)):
        plain = key.lower().replace("-", "_").lstrip("_")
        if plain.startswith("probe_") or get_close_matches(plain, KEYS, cutoff=0.85):
            raise ProbeError(
                f"The settings have the unknown key {key!r}.{did_you_mean(plain, KEYS)} See pytest --help."
            )
