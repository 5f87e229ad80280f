"""Progress bars and notes on standard error."""

from __future__ import annotations

import sys
from typing import Any, TextIO

#: Where bars are drawn, if not on standard error. The plugin sets a stream that pytest does not capture.
stream: TextIO | None = None


def print_to_stderr(lines: list[str], *, past_capture: bool = False) -> None:
    """Print the lines, if any. With `past_capture`, they show even while pytest captures output."""
    if lines:
        print("\n".join(lines), file=stream if past_capture and stream else sys.stderr, flush=True)


def progress_bar(label: str, total: int | None, unit: str = "image") -> Any:
    """A tqdm bar that appears only once the work proves slow. Outside a terminal it prints twice a minute."""
    from tqdm import tqdm

    file = stream or sys.stderr
    live = file.isatty()
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        file=file,
        leave=False,
        ncols=79,
        delay=1 if live else 10,
        mininterval=0.2 if live else 30,
        maxinterval=60,
        smoothing=0,
    )
