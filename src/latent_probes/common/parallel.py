"""Batching and threading for work on images.

Threads are enough, since Pillow and hashlib release the interpreter lock while they decode, resize and hash.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def allowed_cores() -> int:
    """The number of cores that the system lets this process run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """This process's share of the cores. Under xdist they are divided among the workers."""
    return max(1, allowed_cores() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


def parallel_map(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Like `map`, with a thread for each core."""
    if (workers := min(cores(), len(items))) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, items))


def map_ahead(work: Callable[[T], U], items: Iterable[T], overlap: bool = True) -> Iterator[U]:
    """Like `map`. With `overlap`, another thread computes the next result while the caller uses this one."""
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
