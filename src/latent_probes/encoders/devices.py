"""Where and how a model runs: its options, the choice of a device, and the fallback from MPS to the CPU.

torch is imported only if the machine may have an accelerator and the cache does not already list them.
"""

from __future__ import annotations

import os
import platform
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from latent_probes.common.progress import print_to_stderr
from latent_probes.encoders.cache import Cache, digest, library_version
from latent_probes.encoders.spec import LLM_INPUT, READOUTS
from latent_probes.errors import ProbeError, one_line

DTYPES = ("float32", "float16", "bfloat16")
_MPS_ERROR = re.compile(r"\bmps\b|invalid buffer size", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
    """How models are run."""

    device: str = "cpu"
    dtype: str = "float32"
    readout: str | None = None
    trust_remote_code: bool = False
    batch_size: int | None = None
    threads: int | None = None
    seed: int = 0
    #: The readout in the baseline. Vision-language models and exports without a config default to it, so that a
    #: baseline made with another readout than today's default still gates them.
    recorded_readout: str | None = None
    #: Whether the user chose the device. If not, a model that fails on MPS is moved to the CPU.
    device_is_named: bool = False

    def readout_or(self, default: str) -> str:
        """The readout that the user chose, or else the baseline's, or else `default`."""
        if self.readout:
            return self.readout
        return self.recorded_readout if self.recorded_readout in READOUTS else default

    def for_language_model(self) -> Options:
        """These options with the readout of a vision-language model filled in."""
        return replace(self, readout=self.readout_or(LLM_INPUT))


def choose_device(requested: str, store: Cache, worker: int = 0) -> str:
    """The torch device for `--probe-device`. With `auto` or `cuda`, xdist workers take the GPUs in turn."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", requested):
        raise ProbeError(f"Unknown device {requested!r}. Use auto, cpu, cuda, cuda:N or mps.")
    available = [] if requested == "cpu" else accelerators(store)
    matching = [device for device in available if requested in ("auto", device, device.partition(":")[0])]
    if matching:
        return matching[worker % len(matching)]
    if requested in ("auto", "cpu"):
        return "cpu"
    raise ProbeError(f"The device {requested!r} is not available here. Use one of: {', '.join([*available, 'cpu'])}.")


def accelerators(store: Cache) -> list[str]:
    """The working accelerators, such as "cuda:0" or "mps". The list is cached, since asking torch is slow."""
    drivers = _drivers()
    if not drivers:
        return []
    visible = [os.environ.get(f"{vendor}_VISIBLE_DEVICES") for vendor in ("CUDA", "HIP")]
    key = digest("working accelerators", platform.node(), drivers, visible, library_version("torch"))
    if store.has(key):
        return store.json_value(key, lambda: _ask_torch()[0])
    devices, is_final = _ask_torch()
    return store.json_value(key, lambda: devices) if is_final else devices


def _drivers() -> list[str]:
    """The GPU device nodes on Linux. Elsewhere the platform's name, since only torch can tell."""
    if sys.platform != "linux":
        return [sys.platform]
    return sorted(node.name for pattern in ("nvidia*", "kfd", "dxg", "nvgpu*") for node in Path("/dev").glob(pattern))


def _ask_torch() -> tuple[list[str], bool]:
    """The working accelerators, and whether the list may be cached.

    An empty list is not cached if torch has CUDA or MPS support, since the failure may be temporary.
    """
    import torch

    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    devices = [f"cuda:{index}" for index in range(gpu_count)]
    reports_mps = torch.backends.mps.is_available()
    if reports_mps and _mps_allocates():
        devices.append("mps")
    return devices, bool(devices) or not (reports_mps or torch.backends.cuda.is_built())


def _mps_allocates() -> bool:
    """Whether MPS really works. A virtual Mac, such as a hosted runner, reports it but has no memory for it."""
    import torch

    try:
        (torch.ones(256, device="mps") + 1).cpu()
    except RuntimeError as error:
        print_to_stderr(
            [f"MPS is reported but cannot be used ({one_line(error)}), which leaves the CPU."], past_capture=True
        )
        return False
    return True


def _mps_error(error: BaseException | None) -> str | None:
    """torch's message, if the error or one of its causes is about MPS: a missing operator or dtype, or no memory."""
    while error is not None:
        if not isinstance(error, ProbeError) and _MPS_ERROR.search(str(error)):
            return one_line(error)
        error = error.__cause__
    return None


class CpuFallback:
    """Holds the options of one tower, and switches them to the CPU if MPS fails and the user did not ask for it."""

    def __init__(self, spec: str, options: Options) -> None:
        self.spec, self.options = spec, options
        #: Why it switched, once it has.
        self.note = ""

    @property
    def is_possible(self) -> bool:
        return self.options.device == "mps" and not self.options.device_is_named

    def switch_after(self, error: Exception) -> bool:
        """Switch to the CPU if this error calls for it, and return whether it did."""
        cause = _mps_error(error)
        if not (self.is_possible and cause):
            return False
        self.options = replace(self.options, device="cpu")
        self.note = f"It runs on the CPU, since MPS failed ({cause})."
        print_to_stderr([f"{self.spec}: {self.note}"], past_capture=True)
        return True
