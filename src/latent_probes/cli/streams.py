"""Output that survives its reader, as when it is piped to `head`."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any


class _Pipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


@contextmanager
def outliving_the_reader() -> Iterator[None]:
    """What nobody reads is dropped. So the command still writes its files, and its exit status is still its verdict."""
    streams = [(sys.stdout, sys.__stdout__, redirect_stdout), (sys.stderr, sys.__stderr__, redirect_stderr)]
    with ExitStack() as stack:
        for stream, original, redirect in streams:
            if stream is original and isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.flush()
                pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
                text = io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)
                stack.callback(text.flush)
                stack.enter_context(redirect(text))
        yield
