"""Progress bars, and the read-ahead that keeps a device busy."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
U = TypeVar("U")

#: Where bars are drawn, if not on standard error. The plugin points it past pytest's capture.
stream: TextIO | None = None


def say(lines: list[str], *, past_capture: bool = False) -> None:
    """Tell the user something on standard error."""
    if lines:
        print("\n".join(lines), file=stream if past_capture and stream else sys.stderr, flush=True)


def progress_bar(label: str, total: int | None, unit: str = "image") -> Any:
    """A bar with the time left. Quick work never shows it, and a log gets it twice a minute."""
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


def ahead(work: Callable[[T], U], items: Iterable[T], overlap: bool = True) -> Iterator[U]:
    """`map`. With `overlap`, the next item is worked on in another thread while this one is being used."""
    queue = list(items)
    if len(queue) < 2 or not overlap:
        yield from map(work, queue)
        return
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(work, queue[0])
        for item in queue[1:]:
            ready, pending = pending.result(), pool.submit(work, item)
            yield ready
        yield pending.result()


def chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
