"""Reading pytest's settings, such as the `probe_*` keys of its configuration file. Every pytest run imports this."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.declarations import OPTIONS
from latent_probes.session.pytest_internals import unknown_ini_keys

INI_KEYS = [f"probe_{name}" for name in OPTIONS]


def _toml_table(file: Path) -> dict[str, Any]:
    import tomllib

    tables = tomllib.loads(file.read_text(encoding="utf-8"))
    return tables.get("tool", {}).get("pytest") or tables.get("pytest", {})


def ini_value(config: pytest.Config, key: str) -> Any:
    """A key's value. The keys are declared as text, so pytest rejects a TOML number or boolean; those are read here."""
    try:
        return config.getini(key)
    except (TypeError, pytest.UsageError):
        assert config.inipath is not None
        table = _toml_table(config.inipath)
        value = table.get("ini_options", table)[key]
        return [line.strip() for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


def any_is_set(config: pytest.Config, keys: list[str]) -> bool:
    return any(ini_value(config, key) not in (None, "", []) for key in keys)


def _is_declared(config: pytest.Config, key: str) -> bool:
    try:
        config.getini(key)
    except ValueError:
        return False
    return True


def require_known_keys(config: pytest.Config) -> None:
    """Refuse a misspelt or unread `probe_*` key. pytest only warns, and a lost probe_baseline turns the gate off."""
    from difflib import get_close_matches

    overridden = {text.partition("=")[0] for text in config.getoption("override_ini") or []}
    for key in sorted({*unknown_ini_keys(config), *overridden}.difference(INI_KEYS)):
        normalized = key.lower().replace("-", "_").lstrip("_")
        looks_ours = normalized.startswith("probe_") or get_close_matches(normalized, INI_KEYS, cutoff=0.85)
        if looks_ours and not _is_declared(config, key):
            raise ProbeError(
                f"The settings have the unknown key {key!r}.{did_you_mean(normalized, INI_KEYS)} See pytest --help."
            )
    if pytest.version_tuple >= (9,):
        return
    for name in ("pytest.toml", ".pytest.toml", "pyproject.toml"):
        if (file := config.rootpath / name).is_file() and _toml_table(file).keys() & INI_KEYS:
            raise ProbeError(
                f"pytest {pytest.__version__} does not read the probe_ keys where {name} has them. "
                "Upgrade to pytest 9, or move them under [tool.pytest.ini_options] in pyproject.toml."
            )
