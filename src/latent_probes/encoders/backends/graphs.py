"""`Graph`, the interface of an exported model, and its implementations for TorchScript and `torch.export`.

Loading either of those formats can run code. ONNX is in `onnx_graphs`, since its libraries are optional.
"""

from __future__ import annotations

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from latent_probes.encoders.backends.runtime import Tensors, first_weight
from latent_probes.encoders.devices import Options
from latent_probes.encoders.formats import TORCHSCRIPT, program_kind, zipped_names
from latent_probes.errors import ProbeError, listed, one_line

#: A graph with both towers also needs a text. A dummy will do, since the image's vector does not depend on it.
_TOKEN_INPUTS = ("input_ids", "text", "input_text")
_TEXT_INPUTS = (*_TOKEN_INPUTS, "attention_mask", "position_ids", "token_type_ids")
_TEXT_LENGTH = 2
#: The noise before the cause in an error: TorchScript's traceback, and ONNX Runtime's codes and C++ source.
_PREAMBLE = re.compile(
    r"(?s:^.*TorchScript.*\n[\w.]*(Error|Exception): )|\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code "
    r"returned |\S+\.(h|cc):\d+ .* was false\."
)


def short_error(error: Exception) -> str:
    """A runtime's error in one line, without its preamble."""
    words = one_line(Exception(_PREAMBLE.sub("", str(error)))).removeprefix("Exception")
    return f"{type(error).__name__}{words}"


@dataclass(frozen=True)
class GraphInput:
    """One of a graph's inputs."""

    name: str
    dtype: torch.dtype
    #: None for an axis of any length, and empty where the format does not say.
    shape: tuple[int | None, ...] = ()


class Graph(ABC):
    """An exported model. `run` adapts a batch to the inputs that it declares."""

    def __init__(self, spec: str, signature: list[GraphInput], device: str) -> None:
        self.spec, self.signature, self.device = spec, signature, device
        self.notes: list[str] = []
        self.image = self._image_input()
        #: Both are None if the graph takes batches of any size.
        self.fixed_batch_size = self.image.shape[0] if self.image.shape else None
        self.max_batch_size = self.fixed_batch_size

    @abstractmethod
    def call(self, inputs: Tensors) -> Tensors:
        """Run the graph on exactly its declared inputs. Returns its outputs by name, in order."""

    @property
    def takes_text(self) -> bool:
        return any(slot.name in _TOKEN_INPUTS for slot in self.signature)

    def _image_input(self) -> GraphInput:
        named = [slot for slot in self.signature if slot.name == "pixel_values"]
        shaped = [slot for slot in self.signature if len(slot.shape) in (0, 4) and slot.name not in _TEXT_INPUTS]
        candidates = named or shaped
        if not candidates:
            raise ProbeError(
                f"{self.spec} takes {listed(slot.name for slot in self.signature)}, and none is a batch of images. "
                "Give the export of the image encoder."
            )
        if not candidates[0].dtype.is_floating_point:
            raise ProbeError(
                f"{self.spec} takes its images as {candidates[0].dtype}, so it does some of its own preprocessing and "
                "cannot inherit any. Wrap it in a py: factory."
            )
        return candidates[0]

    def run(self, inputs: Tensors) -> Tensors:
        """The outputs that have one row per image. A fixed batch size is filled with copies of the last image."""
        count = len(inputs["pixel_values"])
        rows = [min(row, count - 1) for row in range(self.fixed_batch_size or count)]
        batch = {name: tensor[rows] for name, tensor in inputs.items()}
        outputs = self.call({slot.name: self._input_value(slot, batch).to(slot.dtype) for slot in self.signature})
        if len(rows) == 1:  # a model that ends in squeeze() drops the axis of a batch of one
            outputs = {name: out[None] if out.ndim == 1 and len(out) > 1 else out for name, out in outputs.items()}
        outputs = {name: out for name, out in outputs.items() if out.ndim > 1}
        lengths = {len(out) for out in outputs.values()}
        if lengths and len(rows) not in lengths:
            raise ValueError(f"it gives {min(lengths)} rows for a batch of {len(rows)}")
        return {name: out[:count] for name, out in outputs.items() if len(out) == len(rows)}

    def _input_value(self, slot: GraphInput, batch: Tensors) -> torch.Tensor:
        if slot is self.image:
            return self._image_tensor(batch["pixel_values"])
        if slot.name in batch:
            return batch[slot.name]
        if slot.name not in _TEXT_INPUTS:
            raise ProbeError(
                f"{self.spec} also takes {slot.name}, which its preprocessing does not give. Export it with the "
                "pixels as its only input, or wrap it in a py: factory."
            )
        rows, length = slot.shape if len(slot.shape) == 2 else (None, None)
        shape = rows or len(batch["pixel_values"]), length or _TEXT_LENGTH
        return torch.ones(shape) if slot.name == "attention_mask" else torch.zeros(shape)

    def _image_tensor(self, pixels: torch.Tensor) -> torch.Tensor:
        """The pixels in the graph's layout, which may be channels-last. Another size is refused."""
        wanted = self.image.shape
        if len(wanted) == 4 and wanted[3] == 3 and wanted[1] != 3:
            pixels = pixels.permute(0, 2, 3, 1).contiguous()
        if any(length not in (None, actual) for length, actual in zip(wanted[1:], pixels.shape[1:], strict=False)):
            raise ProbeError(
                f"{self.spec} takes images of shape {wanted[1:]}, and its preprocessing gives "
                f"{tuple(pixels.shape[1:])}. Give the size that it was exported at, as in BASE(image_size=384)+FILE."
            )
        return pixels


def _named_outputs(output: Any) -> Tensors:
    """A module's output as a dict of tensors. Unnamed outputs are named by their position."""
    if hasattr(output, "_fields"):
        output = dict(zip(output._fields, output, strict=True))
    if not isinstance(output, Mapping):
        output = dict(enumerate(output if isinstance(output, tuple | list) else [output]))
    return {str(name): value.cpu() for name, value in output.items() if isinstance(value, torch.Tensor)}


class ScriptedGraph(Graph):
    def __init__(self, spec: str, file: Path, options: Options) -> None:
        module = torch.jit.load(file, map_location=options.device).eval()
        self._method = getattr(module, "encode_image", None) or module.forward  # as OpenAI's CLIP files have
        names = [argument.name for argument in self._method.schema.arguments[1:] if not argument.has_default_value()]
        names = names or [self._method.schema.arguments[1].name]
        dtype = first_weight(module).dtype
        signature = [
            GraphInput(name, torch.int64 if name.endswith(("_ids", "mask", "text")) else dtype) for name in names
        ]
        super().__init__(spec, signature, options.device)

    def call(self, inputs: Tensors) -> Tensors:
        return _named_outputs(self._method(*(tensor.to(self.device) for tensor in inputs.values())))


class ExportedGraph(Graph):
    def __init__(self, spec: str, file: Path, options: Options) -> None:
        with file.open("rb") as stream:
            program = move_to_device_pass(torch.export.load(stream), options.device)
        self._module, self._call_spec = program.module(), program.call_spec.in_spec
        #: The names of its tensors, and the values of the arguments that were fixed when it was exported.
        self._arguments = program.graph_signature.user_inputs
        examples = {node.name: node.meta["val"] for node in program.graph.nodes if node.op == "placeholder"}
        signature = [
            GraphInput(
                name, example.dtype, tuple(length if isinstance(length, int) else None for length in example.shape)
            )
            for name, example in examples.items()
            if name in self._arguments and isinstance(example, torch.Tensor)
        ]
        super().__init__(spec, signature, options.device)
        upper_bounds = {str(symbol): bounds.upper for symbol, bounds in program.range_constraints.items()}
        batch_bound = upper_bounds.get(str(examples[self.image.name].shape[0]))
        if batch_bound and batch_bound < 2**31:
            self.max_batch_size = int(batch_bound)

    def call(self, inputs: Tensors) -> Tensors:
        flat = [inputs[argument].to(self.device) if argument in inputs else argument for argument in self._arguments]
        positional, named = self._call_spec.unflatten(flat)
        return _named_outputs(self._module(*positional, **named))


def load_program(spec: str, file: Path, options: Options) -> Graph:
    kind = program_kind(file)
    if any("/aotinductor/" in name for name in zipped_names(file)):
        raise ProbeError(f"{file} was compiled by AOTInductor. Give what torch.export.save writes, or a py: factory.")
    try:
        with warnings.catch_warnings(action="ignore"):  # that torch.jit is deprecated, and the like
            graph_class = ScriptedGraph if kind == TORCHSCRIPT else ExportedGraph
            return graph_class(spec, file, options)
    except ProbeError:
        raise
    except Exception as error:
        raise ProbeError(
            f"torch {torch.__version__} cannot load the {kind} file {file} ({short_error(error)}). Install the torch "
            "that saved it and any operators of its own, or export the model to ONNX."
        ) from error
