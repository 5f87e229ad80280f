"""Option values, from wherever they were given to their checked form."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from latent_probes.errors import ProbeError
from latent_probes.options.declarations import OPTIONS, flag
from latent_probes.stimuli.photo_rows import Records


def _text(where: str, value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(getattr(value, "id", None), str):  # a Probe stands for its id
        return value.id
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise ProbeError(f"{where} takes text, a number or a path, not {type(value).__name__}.")
    return str(value)


def as_texts(name: str, value: Any, where: str) -> list[str]:
    """What the flags would have said, for a value from Python or TOML."""
    option = OPTIONS[name]
    if option.is_switch and isinstance(value, int | np.bool_):
        return [str(bool(value))]
    if option.many and isinstance(value, Mapping):
        return [f"{_text(where, key)}={_text(where, entry)}" for key, entry in value.items()]
    several = option.many and isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [_text(where, entry) for entry in (value if several else [value])]


def _checked(name: str, given: Any, where: str, root: Path) -> list[Any]:
    option, texts = OPTIONS[name], as_texts(name, given, where)
    if not all(text.strip() for text in texts):  # an unset shell variable must not turn the gate off
        raise ProbeError(f"{where} was given an empty value. Give it one, or leave the option out.")
    if option.many == "commas":
        texts = [part.strip() for text in texts for part in text.split(",")]
    try:
        values = [option.check(text) for text in texts]
    except (ValueError, RuntimeError) as error:  # the second is a path that starts at an unknown user's home
        raise ProbeError(f"{where} {error}") from None
    return [root / value if isinstance(value, Path) else value for value in values]


class RawOptions:
    """A path from a flag starts at `cwd`, and one from the ini file at `ini_folder`."""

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
        return self.cwd if name in self.flags else self.ini_folder

    def from_flags(self, name: str) -> list[Any]:
        if isinstance(given := self.flags.get(name), Records):
            return [given]
        return [] if given is None else _checked(name, given, flag(name), self.cwd)

    def _from_ini(self, name: str) -> list[Any]:
        given = self._ini(key := f"probe_{name}")
        return [] if given in (None, "") else _checked(name, given, f"{key} in the settings", self.ini_folder)

    def value(self, name: str, earlier: Any = None) -> Any:
        """From the flags, the ini file, the environment, `earlier` or the declared default, in that order."""
        option, values = OPTIONS[name], self.from_flags(name)
        if name not in self.flags or option.many == "adding":
            values = self._from_ini(name) + values
        if not values and (text := os.environ.get(option.variable)):
            values = _checked(name, text, option.variable, self.cwd)
        if option.many:
            return option.gather(values)
        default = self.cwd / option.default if isinstance(option.default, Path) else option.default
        return values[0] if values else default if earlier is None else earlier
