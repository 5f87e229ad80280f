"""Work on images, spread over the cores.

Threads serve, since Pillow and hashlib release the interpreter lock while they decode, resize and hash.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def cores() -> int:
    """Those that this process may use. The workers of xdist each take a share."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, allowed // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


def parallel_map(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    if (workers := min(cores(), len(items))) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, items))
