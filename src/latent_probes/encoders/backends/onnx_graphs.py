"""ONNX files, run by ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError

from latent_probes.encoders.backends.graphs import Graph, GraphInput, short_error
from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.devices import Options
from latent_probes.encoders.formats import first_bytes, looks_like_onnx
from latent_probes.errors import ProbeError, one_line

_CUDA = "CUDAExecutionProvider"
#: In float16, this optimiser makes a cubic resize, such as DINOv2's, channels-last, which then cannot run.
_FAULTY_OPTIMISERS = ["TransposeOptimizer_CPUExecutionProvider"]
_TORCH_DTYPES = {"float": "float32", "double": "float64"}


def _tensors(graph: Any) -> Iterator[Any]:
    """Every tensor of an ONNX graph and its subgraphs."""
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            yield attribute.t
            yield from attribute.tensors
            if attribute.HasField("g"):
                yield from _tensors(attribute.g)
            for subgraph in attribute.graphs:
                yield from _tensors(subgraph)


def external_data(file: Path) -> dict[str, int]:
    """The external data files of an ONNX model, each with the size in bytes that it must at least have."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError as error:
        if looks_like_onnx(first_bytes(file)):
            raise ProbeError(f"{file} is truncated or damaged ({one_line(error)}). Copy or export it again.") from error
        raise ProbeError(f"{file} is no ONNX file. If it is a checkpoint, give it its own ending.") from error
    if not model.graph.output:
        raise ProbeError(f"{file} holds no ONNX graph. Copy or export it again.")
    sizes: dict[str, int] = {}
    for tensor in _tensors(model.graph):
        if data := {entry.key: entry.value for entry in tensor.external_data}:
            end = int(data.get("offset", 0)) + int(data.get("length", 0))
            sizes[data["location"]] = max(end, sizes.get(data["location"], 0))
    return sizes


def _session(file: Path, options: Options) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads or 0, 4
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # preprocessing needs the cores too
    kind, _, gpu_index = options.device.partition(":")
    providers: list[Any] = ["CPUExecutionProvider"]
    if kind == "cuda" and _CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (_CUDA, {"device_id": int(gpu_index or 0), "use_tf32": 0}))
    try:
        return onnxruntime.InferenceSession(file, settings, providers, disabled_optimizers=_FAULTY_OPTIMISERS)
    except Exception as error:
        raise ProbeError(
            f"ONNX Runtime {onnxruntime.__version__} cannot run {file} ({short_error(error)}). Upgrade it, or export "
            "the model with an older opset and only the operators that it has."
        ) from error


def _graph_input(node_arg: Any) -> GraphInput:
    kind = node_arg.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(length if isinstance(length, int) and length > 0 else None for length in node_arg.shape)
    return GraphInput(node_arg.name, getattr(torch, _TORCH_DTYPES.get(kind, kind), torch.uint8), shape)


class OnnxGraph(Graph):
    def __init__(self, spec: str, file: Path, options: Options) -> None:
        self._session = _session(file, options)
        self._names = [output.name for output in self._session.get_outputs() if output.type.startswith("tensor")]
        device = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        super().__init__(spec, [_graph_input(node_arg) for node_arg in self._session.get_inputs()], device)
        if options.device.startswith("cuda") and device == "cpu":
            self.notes.append("It ran on the CPU. For CUDA, install onnxruntime-gpu in place of onnxruntime.")

    def call(self, inputs: Tensors) -> Tensors:
        arrays = self._session.run(self._names, {name: tensor.numpy() for name, tensor in inputs.items()})
        return {name: torch.as_tensor(array) for name, array in zip(self._names, arrays, strict=True)}
