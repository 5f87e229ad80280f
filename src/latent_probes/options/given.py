"""Option values as flags and the ini file give them, and the checks of their form."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.declarations import flag


class RawOptions:
    """A path from a flag starts at `cwd`, and one from the ini file at `ini_folder`."""

    def __init__(
        self,
        flags: Mapping[str, Any],
        cwd: Path,
        ini: Callable[[str], Any] = lambda name: None,
        ini_folder: Path | None = None,
    ) -> None:
        self.flags, self.cwd, self._ini, self.ini_folder = flags, cwd, ini, ini_folder or cwd
        for name, value in flags.items():  # an unset shell variable must not turn the gate off
            if any(isinstance(one, str) and not one.strip() for one in (value if isinstance(value, list) else [value])):
                raise ProbeError(f"{flag(name)} was given an empty value. Give it one, or leave the option out.")

    def with_ini_only(self, *names: str) -> RawOptions:
        """The same flags, with the ini file consulted for these options alone."""
        keys = [f"probe_{name}" for name in names]
        return RawOptions(self.flags, self.cwd, lambda key: self._ini(key) if key in keys else None, self.ini_folder)

    def ini(self, name: str) -> Any:
        try:
            return self._ini(f"probe_{name}")
        except Exception as error:  # pytest's own conversions raise several kinds
            raise ProbeError(f"probe_{name} in the ini file has a bad value ({error}). See pytest --help.") from error

    def value(self, name: str) -> Any:
        return self.ini(name) if self.flags.get(name) is None else self.flags[name]

    def root(self, name: str) -> Path:
        return self.ini_folder if self.flags.get(name) is None else self.cwd

    def path(self, name: str, variable: str = "") -> Path | None:
        if self.value(name):
            return self.root(name) / Path(self.value(name)).expanduser()
        return self.cwd / Path(text).expanduser() if (text := os.environ.get(variable)) else None

    def whole(self, name: str, lowest: int, default: Any, highest: int | None = None) -> int:
        if (value := self.value(name)) is None:
            return default
        if not re.fullmatch(r"\d{1,100}", str(value).strip()) or int(value) < lowest:
            raise ProbeError(f"{flag(name)} takes a whole number of at least {lowest}, not {value!r}.")
        if highest is not None and int(value) > highest:
            raise ProbeError(f"{flag(name)} is limited to {highest:,}, and was given {int(value):,}. Ask for fewer.")
        return int(value)

    def choice(self, name: str, choices: Sequence[str]) -> str | None:
        return one_of(name, self.value(name), choices) if self.value(name) else None

    def lines(self, name: str) -> list[str]:
        """The ini file's entries and then the flags', so that a flag adds to them or overrides one."""
        return [line.strip() for line in [*(self.ini(name) or []), *(self.flags.get(name) or [])]]


def one_of(name: str, value: str, choices: Sequence[str]) -> Any:
    if value not in choices:
        raise ProbeError(f"{flag(name)} takes {', '.join(choices)}, not {value!r}.{did_you_mean(value, choices)}")
    return value


def fraction(name: str, text: object) -> float:
    try:
        number = float(str(text))
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise ProbeError(f"{flag(name)} takes a number from 0 to 1, such as 0.5, not {text!r}.")
    return number
