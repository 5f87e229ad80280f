"""TorchScript files and torch.export's `.pt2`. Loading either can run code."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from latent_probes.encoders.backends.graphs import Graph, Port, cause_of
from latent_probes.encoders.backends.runtime import Tensors, first_weight
from latent_probes.encoders.engine import Options
from latent_probes.encoders.formats import TORCHSCRIPT, program_kind, zipped_names
from latent_probes.errors import ProbeError


def _named(output: Any) -> Tensors:
    """Outputs without names are known by their place."""
    if hasattr(output, "_fields"):
        output = dict(zip(output._fields, output, strict=True))
    if not isinstance(output, Mapping):
        output = dict(enumerate(output if isinstance(output, tuple | list) else [output]))
    return {str(name): value.cpu() for name, value in output.items() if isinstance(value, torch.Tensor)}


class ScriptedGraph(Graph):
    def __init__(self, spec: str, file: Path, options: Options) -> None:
        module = torch.jit.load(file, map_location=options.device).eval()
        self._method = getattr(module, "encode_image", None) or module.forward  # as OpenAI's CLIP files have
        names = [given.name for given in self._method.schema.arguments[1:] if not given.has_default_value()]
        names = names or [self._method.schema.arguments[1].name]
        dtype = first_weight(module).dtype
        ports = [Port(name, torch.int64 if name.endswith(("_ids", "mask", "text")) else dtype) for name in names]
        super().__init__(spec, ports, options.device)

    def call(self, inputs: Tensors) -> Tensors:
        return _named(self._method(*(tensor.to(self.device) for tensor in inputs.values())))


class ExportedGraph(Graph):
    def __init__(self, spec: str, file: Path, options: Options) -> None:
        with file.open("rb") as stream:
            program = move_to_device_pass(torch.export.load(stream), options.device)
        self._module, self._call_spec = program.module(), program.call_spec.in_spec
        #: The names of its tensors, and the values of the arguments that were fixed when it was exported.
        self._arguments = program.graph_signature.user_inputs
        examples = {node.name: node.meta["val"] for node in program.graph.nodes if node.op == "placeholder"}
        ports = [
            Port(name, example.dtype, tuple(length if isinstance(length, int) else None for length in example.shape))
            for name, example in examples.items()
            if name in self._arguments and isinstance(example, torch.Tensor)
        ]
        super().__init__(spec, ports, options.device)
        allowed = {str(symbol): bounds.upper for symbol, bounds in program.range_constraints.items()}
        if (most := allowed.get(str(examples[self.image.name].shape[0]))) and most < 2**31:
            self.largest_batch = int(most)

    def call(self, inputs: Tensors) -> Tensors:
        flat = [inputs[given].to(self.device) if given in inputs else given for given in self._arguments]
        positional, named = self._call_spec.unflatten(flat)
        return _named(self._module(*positional, **named))


def load_program(spec: str, file: Path, options: Options) -> Graph:
    kind = program_kind(file)
    if any("/aotinductor/" in name for name in zipped_names(file)):
        raise ProbeError(f"{file} was compiled by AOTInductor. Give what torch.export.save writes, or a py: factory.")
    try:
        with warnings.catch_warnings(action="ignore"):  # that torch.jit is deprecated, and the like
            return (ScriptedGraph if kind == TORCHSCRIPT else ExportedGraph)(spec, file, options)
    except ProbeError:
        raise
    except Exception as error:
        raise ProbeError(
            f"torch {torch.__version__} cannot load the {kind} file {file} ({cause_of(error)}). Install the torch "
            "that saved it and any operators of its own, or export the model to ONNX."
        ) from error
