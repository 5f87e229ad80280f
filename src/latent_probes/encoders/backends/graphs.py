"""An exported graph, whatever its format, and how a batch of pixels is fed to it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.errors import ProbeError, listed, one_line

#: A joint graph wants a text too. Any will do, since the image's vector does not depend on it.
_TEXTS = ("input_ids", "text", "input_text")
_TEXT_INPUTS = (*_TEXTS, "attention_mask", "position_ids", "token_type_ids")
_TEXT_LENGTH = 2
#: What stands before the cause in an error: TorchScript's traceback, and ONNX Runtime's codes and C++ source.
_PREAMBLE = re.compile(
    r"(?s:^.*TorchScript.*\n[\w.]*(Error|Exception): )|\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code "
    r"returned |\S+\.(h|cc):\d+ .* was false\."
)


def cause_of(error: Exception) -> str:
    """The library's own words, in one line."""
    words = one_line(Exception(_PREAMBLE.sub("", str(error)))).removeprefix("Exception")
    return f"{type(error).__name__}{words}"


@dataclass(frozen=True)
class Port:
    """One of a graph's inputs."""

    name: str
    dtype: torch.dtype
    #: None for an axis of any length, and empty where the format does not say.
    shape: tuple[int | None, ...] = ()


class Graph(ABC):
    def __init__(self, spec: str, ports: list[Port], device: str) -> None:
        self.spec, self.ports, self.device = spec, ports, device
        self.notes: list[str] = []
        self.image = self._image_port()
        #: The one size of batch that it takes, if it is fixed, and the largest.
        self.fixed_batch = self.image.shape[0] if self.image.shape else None
        self.largest_batch = self.fixed_batch

    @abstractmethod
    def call(self, inputs: Tensors) -> Tensors:
        """Its outputs by name, in their order."""

    @property
    def is_joint(self) -> bool:
        return any(port.name in _TEXTS for port in self.ports)

    def _image_port(self) -> Port:
        named = [port for port in self.ports if port.name == "pixel_values"]
        shaped = [port for port in self.ports if len(port.shape) in (0, 4) and port.name not in _TEXT_INPUTS]
        if not (found := named or shaped):
            raise ProbeError(
                f"{self.spec} takes {listed(port.name for port in self.ports)}, and none is a batch of images. Give "
                "the export of the image encoder."
            )
        if not found[0].dtype.is_floating_point:
            raise ProbeError(
                f"{self.spec} takes its images as {found[0].dtype}, so it does some of its own preprocessing and "
                "cannot inherit any. Wrap it in a py: factory."
            )
        return found[0]

    def run(self, inputs: Tensors) -> Tensors:
        """A batch that is too small for a fixed size is filled with copies of its last image."""
        count = len(inputs["pixel_values"])
        rows = [min(row, count - 1) for row in range(self.fixed_batch or count)]
        batch = {name: tensor[rows] for name, tensor in inputs.items()}
        outputs = self.call({port.name: self._value(port, batch).to(port.dtype) for port in self.ports})
        if len(rows) == 1:  # a model that ends in squeeze() drops the axis of a batch of one
            outputs = {name: out[None] if out.ndim == 1 and len(out) > 1 else out for name, out in outputs.items()}
        outputs = {name: out for name, out in outputs.items() if out.ndim > 1}
        if (lengths := {len(out) for out in outputs.values()}) and len(rows) not in lengths:
            raise ValueError(f"it gives {min(lengths)} rows for a batch of {len(rows)}")
        return {name: out[:count] for name, out in outputs.items() if len(out) == len(rows)}

    def _value(self, port: Port, batch: Tensors) -> torch.Tensor:
        if port is self.image:
            return self._fitted(batch["pixel_values"])
        if port.name in batch:
            return batch[port.name]
        if port.name not in _TEXT_INPUTS:
            raise ProbeError(
                f"{self.spec} also takes {port.name}, which its preprocessing does not give. Export it with the "
                "pixels as its only input, or wrap it in a py: factory."
            )
        rows, length = port.shape if len(port.shape) == 2 else (None, None)
        shape = rows or len(batch["pixel_values"]), length or _TEXT_LENGTH
        return torch.ones(shape) if port.name == "attention_mask" else torch.zeros(shape)

    def _fitted(self, pixels: torch.Tensor) -> torch.Tensor:
        wanted = self.image.shape
        if len(wanted) == 4 and wanted[3] == 3 and wanted[1] != 3:
            pixels = pixels.permute(0, 2, 3, 1).contiguous()
        if any(length not in (None, given) for length, given in zip(wanted[1:], pixels.shape[1:], strict=False)):
            raise ProbeError(
                f"{self.spec} takes images of shape {wanted[1:]}, and its preprocessing gives "
                f"{tuple(pixels.shape[1:])}. Give the size that it was exported at, as in BASE(image_size=384)+FILE."
            )
        return pixels
