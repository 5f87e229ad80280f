"""Errors that are shown as one message, without a traceback, and helpers for wording them."""

from __future__ import annotations

from collections.abc import Iterable


class ProbeError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class UnavailableError(ProbeError):
    """A model or data set could not be downloaded."""


class EncoderError(ProbeError):
    """An encoder raised an exception, or gave output that cannot be scored."""


class NotApplicableError(ProbeError):
    """The probe does not apply to this encoder or data, such as a text probe to a model with no text tower."""


class NoSuchOutputError(NotApplicableError):
    """The encoder gives no patches, tokens or text vectors at all."""


class DataError(ProbeError):
    """The user's images cannot be used. The message may name files, so it stays out of reports."""


class IncomparableError(ProbeError):
    """Two sets of results cannot be compared, since their trials, photos or settings differ."""


class VerdictError(AssertionError):
    """`probe.assert_passes` found a verdict other than pass. It ends the test, but fails the run only in a gate."""


def listed(names: Iterable[object], most: int = 5) -> str:
    """Join names for a message, counting those beyond `most`."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, with a leading space. Empty if no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def one_line(error: BaseException) -> str:
    """An exception's type and message on one short line, to quote inside another message."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:240]}{'...' if len(text) > 240 else ''}".removesuffix(": ")
