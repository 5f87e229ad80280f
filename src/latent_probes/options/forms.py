"""What an option is, and the checks of one value. Every pytest run imports this."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from latent_probes.errors import did_you_mean

#: From one value's text to the value. A ValueError's message is the end of a sentence that starts with the flag.
Check: TypeAlias = Callable[[str], Any]


@dataclass(frozen=True)
class Option:
    metavar: str
    #: In Markdown, for the reference page and for --help.
    meaning: str
    check: Check = str
    default: Any = None
    #: The default in words, where its value does not say it.
    otherwise: str = ""
    #: Several values are given with commas, or by repeating the flag, which replaces or adds to the ini file's.
    many: Literal["commas", "replacing", "adding"] | None = None
    #: What makes one value of those.
    gather: Callable[[list[Any]], Any] = list
    #: The environment variable that is read when nothing else gives it.
    variable: str = ""
    #: Whether it is among `evaluate()`'s **options.
    keyword: bool = True

    @property
    def is_switch(self) -> bool:
        return self.check is switch

    @property
    def is_repeatable(self) -> bool:
        return self.many in ("replacing", "adding")

    @property
    def description(self) -> str:
        return "Repeatable. " * self.is_repeatable + self.meaning + f". Also `{self.variable}`" * bool(self.variable)

    @property
    def default_text(self) -> str:
        return self.otherwise or ("Off" if self.is_switch else "" if self.default is None else f"`{self.default}`")

    @property
    def help(self) -> str:
        text = self.description + f". Default: {self.default_text}" * bool(self.default_text)
        return re.sub(r"[`\[]|\]\(.*?\)", "", text).replace("%", "%%")


def switch(text: str) -> bool:
    on, off = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")
    if text.lower() not in on + off:
        raise ValueError(f"takes true or false, not {text!r}.")
    return text.lower() in on


def path(text: str) -> Path:
    return Path(text).expanduser()


def fraction(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise ValueError(f"takes a number from 0 to 1, such as 0.5, not {text!r}.")
    return number


def size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    try:
        count = int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        count = 0
    if count < 10**6:
        raise ValueError(f"takes a size of 1MB or more, such as 2GB, not {text!r}.")
    return count


def whole(lowest: int, highest: float = math.inf) -> Check:
    def check(text: str) -> int:
        if not re.fullmatch(r"\d{1,100}", text.strip()) or int(text) < lowest:
            raise ValueError(f"takes a whole number of at least {lowest}, not {text!r}.")
        if int(text) > highest:
            raise ValueError(f"is limited to {highest:,}, and was given {int(text):,}. Ask for fewer.")
        return int(text)

    return check


def one_of(*choices: str) -> Check:
    def check(text: str) -> str:
        if text not in choices:
            raise ValueError(f"takes {', '.join(choices)}, not {text!r}.{did_you_mean(text, choices)}")
        return text

    return check


def keyed(value: Check, key: Check = str) -> Check:
    """`[KEY=]VALUE` as a pair, for `gather=dict`. A key that is left out is ""."""

    def check(text: str) -> tuple[Any, Any]:
        left, _, right = text.rpartition("=")
        return key(left.strip()), value(right.strip())

    return check
