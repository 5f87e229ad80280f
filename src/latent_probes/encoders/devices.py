"""Choosing a device, without importing torch where the answer is plain or already known."""

from __future__ import annotations

import os
import platform
import re
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from latent_probes.common.progress import say
from latent_probes.encoders.cache import Cache, digest
from latent_probes.errors import ProbeError, one_line

DTYPES = ("float32", "float16", "bfloat16")
_MPS_FAULT = re.compile(r"\bmps\b|invalid buffer size", re.IGNORECASE)


@cache
def library_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _drivers() -> list[str]:
    """Signs that this machine may have an accelerator."""
    if sys.platform != "linux":
        return [sys.platform]
    return sorted(node.name for pattern in ("nvidia*", "kfd", "dxg", "nvgpu*") for node in Path("/dev").glob(pattern))


def _mps_allocates() -> bool:
    """A virtual Mac, such as a hosted runner, claims to have MPS and then has no memory for it."""
    import torch

    try:
        (torch.ones(256, device="mps") + 1).cpu()
    except RuntimeError as error:
        say([f"MPS is reported but cannot be used ({one_line(error)}), which leaves the CPU."], past_capture=True)
        return False
    return True


def _ask_torch() -> tuple[list[str], bool]:
    """The accelerators, and whether that answer will hold. One that torch was built for may work later."""
    import torch

    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    claims_mps = torch.backends.mps.is_available()
    found = cards + (["mps"] if claims_mps and _mps_allocates() else [])
    return found, bool(found) or not (claims_mps or torch.backends.cuda.is_built())


def mps_fault(error: BaseException | None) -> str | None:
    """torch's own words, if the error or one that caused it is about MPS: a missing operator, type or memory."""
    while error is not None:
        if not isinstance(error, ProbeError) and _MPS_FAULT.search(str(error)):
            return one_line(error)
        error = error.__cause__
    return None


def accelerators(store: Cache) -> list[str]:
    if not (drivers := _drivers()):
        return []
    visible = [os.environ.get(f"{maker}_VISIBLE_DEVICES") for maker in ("CUDA", "HIP")]
    key = digest("working accelerators", platform.node(), drivers, visible, library_version("torch"))
    if store.has(key):
        return store.fact(key, lambda: _ask_torch()[0])
    found, lasting = _ask_torch()
    return store.fact(key, lambda: found) if lasting else found


def choose_device(asked: str, store: Cache, worker: int = 0) -> str:
    """`auto` and `cuda` deal the cards out among the workers."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", asked):
        raise ProbeError(f"Unknown device {asked!r}. Use auto, cpu, cuda, cuda:N or mps.")
    present = [] if asked == "cpu" else accelerators(store)
    fitting = [device for device in present if asked in ("auto", device, device.partition(":")[0])]
    if fitting:
        return fitting[worker % len(fitting)]
    if asked in ("auto", "cpu"):
        return "cpu"
    raise ProbeError(f"The device {asked!r} is not available here. Use one of: {', '.join([*present, 'cpu'])}.")
