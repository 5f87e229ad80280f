"""Reading an option's value from flags, the ini file, the environment or `evaluate()`'s keywords, and checking it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from latent_probes.data.in_memory import InMemoryPhotos
from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.declarations import OPTIONS, flag


def _text(source: str, value: Any) -> str:
    """One value as text. `source` names the flag, key or keyword in errors."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(getattr(value, "id", None), str):  # a Probe stands for its id
        return value.id
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise ProbeError(f"{source} takes text, a number or a path, not {type(value).__name__}.")
    return str(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _keyed_text(name: str, source: str, value: Any) -> str:
    """One value of a mapping as text. That of a curve may be a list of levels."""
    items = value if name == "curves" and _is_list(value) else [value]
    return ",".join(_text(source, item) for item in items)


def _as_texts(name: str, value: Any, source: str) -> list[str]:
    """A value from Python or TOML, as the texts that its flags would have."""
    option = OPTIONS[name]
    if option.is_switch and isinstance(value, int | np.bool_):
        return [str(bool(value))]
    if option.many and isinstance(value, Mapping):
        return [f"{_text(source, key)}={_keyed_text(name, source, item)}" for key, item in value.items()]
    is_list = option.many and _is_list(value)
    return [_text(source, item) for item in (value if is_list else [value])]


def _parsed(name: str, given: Any, source: str, root: Path) -> list[Any]:
    """The option's checked values, with relative paths resolved from `root`."""
    option, texts = OPTIONS[name], _as_texts(name, given, source)
    if not all(text.strip() for text in texts):  # an unset shell variable must not turn the gate off
        raise ProbeError(f"{source} was given an empty value. Give it one, or leave the option out.")
    if option.many == "commas":
        texts = [part.strip() for text in texts for part in text.split(",")]
    try:
        values = [option.check(text) for text in texts]
    except (ValueError, RuntimeError) as error:  # expanduser raises RuntimeError for an unknown ~user
        raise ProbeError(f"{source} {error}") from None
    return [root / value if isinstance(value, Path) else value for value in values]


class RawOptions:
    """Options as the user gave them. Each is checked when it is read.

    A relative path in a flag starts at `cwd`, and one in the ini file at `ini_folder`.
    """

    def __init__(
        self,
        flags: Mapping[str, Any],
        cwd: Path,
        ini: Callable[[str], Any] = lambda key: None,
        ini_folder: Path | None = None,
    ) -> None:
        self.flags = {name: value for name, value in flags.items() if value is not None}
        self.cwd, self._ini, self.ini_folder = cwd, ini, ini_folder or cwd

    def with_ini_only(self, *names: str) -> RawOptions:
        """The same flags, with the ini file consulted for these options alone."""
        keys = [f"probe_{name}" for name in names]
        return RawOptions(self.flags, self.cwd, lambda key: self._ini(key) if key in keys else None, self.ini_folder)

    def root(self, name: str) -> Path:
        """The folder at which the option's relative paths start."""
        return self.cwd if name in self.flags else self.ini_folder

    def from_flags(self, name: str) -> list[Any]:
        if isinstance(given := self.flags.get(name), InMemoryPhotos):
            return [given]
        return [] if given is None else _parsed(name, given, flag(name), self.cwd)

    def _from_ini(self, name: str) -> list[Any]:
        given = self._ini(key := f"probe_{name}")
        return [] if given in (None, "") else _parsed(name, given, f"{key} in the settings", self.ini_folder)

    def value(self, name: str, inherited: Any = None) -> Any:
        """The first value found in: the flags, the ini file, the environment, `inherited`, the declared default."""
        option, values = OPTIONS[name], self.from_flags(name)
        if name not in self.flags or option.many == "adding":
            values = self._from_ini(name) + values
        if not values and (text := os.environ.get(option.environment)):
            values = _parsed(name, text, option.environment, self.cwd)
        if option.many:
            return option.gather(values)
        if values:
            return values[0]
        if inherited is not None:
            return inherited
        return self.cwd / option.default if isinstance(option.default, Path) else option.default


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
        return InMemoryPhotos.of(value)
    texts = _as_texts(name, value, f"evaluate()'s {name}=")
    return texts if OPTIONS[name].many else texts[0]


def flags_from(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the names and types of `evaluate()`'s keywords, and return them as the equivalent flags' values."""
    keywords = [name for name, option in OPTIONS.items() if option.keyword]
    for name in options:
        if name not in keywords:
            raise ProbeError(f"evaluate() has no option {name!r}.{did_you_mean(name, keywords)}")
    return {name: _flag_value(name, value) for name, value in options.items() if value is not None}
