"""The backend of an export: its base's preprocessing, the exported graph, and the choice among its outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from PIL import Image

from latent_probes.encoders.backends.graphs import Graph, load_program, short_error
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend, patch_mean, patch_output
from latent_probes.encoders.base import CUSTOM, Description
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.errors import ProbeError, listed
from latent_probes.stimuli.study import ANCHORS

#: The relative distance between two vectors that rounding alone can explain.
_FLOAT32_TOLERANCE, _FLOAT16_TOLERANCE = 2e-5, 3e-3
_BATCH_NOTE = (
    "An image's vector depends on the others in its batch, as under dynamic int8 quantisation, so each image was run "
    "alone. If you run it in batches, it gives other vectors than these."
)
_DEVICE_ERROR = re.compile(r"cuda|nvidia|\bmps\b|\bdevices?\b", re.IGNORECASE)
_SHAPE_ERROR = re.compile(r"shape|size|dimension|rows|broadcast", re.IGNORECASE)
_MAX_TRACED_BATCH = 64
_HIDDEN, _POOLER, _PROJECTED = "last_hidden_state", "pooler_output", "image_embeds"
_NAMED_AS_A_VECTOR = re.compile(r"embed|feature|vector", re.IGNORECASE)
_NO_IMAGE_VECTOR = re.compile(r"text|logit|prob|score|attention|hidden_states", re.IGNORECASE)


@dataclass(frozen=True)
class GraphOutputs:
    """A graph's usable outputs: those with one vector per image, by name, and the last hidden state if any."""

    vectors: Tensors
    hidden: torch.Tensor | None

    @classmethod
    def of(cls, graph: Graph, outputs: Tensors, chosen: str, base_widths: Callable[[], set[int]]) -> GraphOutputs:
        """Classify a graph's outputs. `chosen` is the OUTPUT of BASE+FILE#OUTPUT, or empty.

        An output whose name does not say what it is could be class scores. It counts only if it has one of the
        `base_widths`, as a vector or in its channels.
        """

        def is_known(name: str) -> bool:
            if _NO_IMAGE_VECTOR.search(name) or (graph.takes_text and not re.search("im(a?g)|vis", name)):
                return False
            if name in (_HIDDEN, _POOLER) or _NAMED_AS_A_VECTOR.search(name):
                return True
            shape = outputs[name].shape
            return not base_widths().isdisjoint([shape[1], shape[-1]])

        if chosen and chosen not in outputs:
            raise ProbeError(f"{graph.spec} has no output {chosen!r}. It has: {listed(outputs, 12)}.")
        names = [chosen] if chosen else list(filter(is_known, outputs))
        if not names:
            shapes = [f"{name!r} of {'×'.join(map(str, out.shape[1:]))} numbers" for name, out in outputs.items()]
            raise ProbeError(
                f"{graph.spec} gives {listed(shapes)}, and neither a name nor a width shows the image's vector. Export "
                f"the encoder without its head, or name the output that you search by: {graph.spec}#OUTPUT."
            )
        usable = {name: outputs[name].float() for name in names}
        vectors = {name: out.flatten(1) for name, out in usable.items() if out[0].numel() == max(out.shape[1:])}
        states = [name for name in usable if name not in vectors and usable[name].ndim in (3, 4)]
        return cls(vectors, usable[_HIDDEN if _HIDDEN in states else states[0]] if states else None)

    def readouts(self, grid: torch.Tensor | None, base_readout: str | None, pooled_as: str | None) -> Tensors:
        """The readouts that these outputs provide. `pooled_as` is the one that equals the base's pooled output."""
        readouts: Tensors = {}
        hidden = self.hidden
        if hidden is not None:
            tokens = hidden if hidden.ndim == 3 else hidden.flatten(2).mT
            readouts["mean"] = patch_mean(tokens, grid)
            if hidden.ndim == 3:
                readouts["cls"] = hidden[:, 0]
        if _PROJECTED in self.vectors:
            # SigLIP has no projection, and exports its pooled output under this name.
            is_pooled = base_readout == "pooled" and _POOLER not in self.vectors
            readouts["pooled" if is_pooled else "projected"] = self.vectors[_PROJECTED]
        if _POOLER in self.vectors:
            readouts["pooled"] = self.vectors[_POOLER]
        if pooled_as:
            pooled = readouts.get("pooled", readouts.get(pooled_as))
            if pooled is not None:
                readouts = {"pooled": pooled, pooled_as: pooled} | readouts
        return readouts

    @property
    def unnamed(self) -> Tensors:
        """The vectors whose names do not say which readout they are."""
        return {name: vector for name, vector in self.vectors.items() if name not in (_POOLER, _PROJECTED)}


def _relative_distance(vectors: torch.Tensor, reference: torch.Tensor) -> float:
    """The largest distance of a vector from its reference, as a fraction of the reference's length."""
    return float(((vectors - reference).norm(dim=1) / reference.norm(dim=1)).max())


class _ProcessorOnly(TorchBackend):
    """Takes the place of the base, for an export whose folder has an image processor but no model config."""

    def __init__(self, files: ModelFiles, options: Options) -> None:
        from latent_probes.encoders.backends.pretrained import image_processor, preprocessing_of

        self.processor = image_processor(files.folder, options.trust_remote_code)
        readout = options.readout_or(CUSTOM)
        super().__init__(torch.nn.Identity(), Description(readout, preprocessing_of(self.processor)), options)

    def preprocess(self, image: Image.Image) -> Tensors:
        return dict(self.processor(images=[image], return_tensors="pt"))

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        raise NotImplementedError


class ExportBackend(TorchBackend):
    """Runs a graph. Each image gets the vector that it has alone, even if the graph mixes a batch's images."""

    def __init__(self, graph: Graph, base: TorchBackend, output: str, options: Options) -> None:
        description = Description(base.description.readout, base.description.preprocessing, notes=graph.notes)
        description.is_export, description.device = True, graph.device.partition(":")[0]
        description.dtype = str(graph.image.dtype).removeprefix("torch.")
        super().__init__(torch.nn.Identity(), description, options)
        self.graph, self.base, self._output_name, self._requested_readout = graph, base, output, options.readout
        self.truncate_dim, self._base_readout = base.truncate_dim, base.description.readout
        takes_batches = self._can_batch()  # it may also discover the graph's fixed batch size
        self.batch_size = (
            options.batch_size or graph.fixed_batch_size or (32 if graph.device != "cpu" else self.batch_size)
        )
        self._images_per_call = (graph.max_batch_size or self.batch_size) if takes_batches else 1

    def preprocess(self, image: Image.Image) -> Tensors:
        return self.base.preprocess(image)

    @cached_property
    def _base_widths(self) -> set[int]:
        """The widths of the base's readouts, from a pass on the meta device. Empty if it cannot run there."""
        try:
            inputs = self.base.batch([self.preprocess(ANCHORS[0].draw())])
            vectors = [self.base.run(inputs, False, ())["vector"], *self.base.every_readout(inputs).values()]
        except Exception:
            return set()
        return {width for vector in vectors for width in (vector.shape[1], self.truncate_dim) if width}

    def _embed_alone(self, inputs: Tensors) -> torch.Tensor:
        """The vector of one image, run as a batch of its own."""
        try:
            return self._read(self.batch([inputs]), False)["vector"]
        except ProbeError:
            raise
        except Exception as error:
            cause = short_error(error)
            if not self._find_traced_batch(inputs, cause):
                raise ProbeError(
                    f"{self.graph.spec} loads, but fails on pixels of shape {tuple(inputs['pixel_values'].shape)} "
                    f"({cause}). {self._remedy(cause)}"
                ) from error
        return self._embed_alone(inputs)

    def _find_traced_batch(self, inputs: Tensors, cause: str) -> bool:
        """Try to get past a shape error by padding the batch, and return whether a size worked.

        A trace can hard-code its example's batch size without declaring it. That number is usually in the error.
        """
        if self.graph.fixed_batch_size or not _SHAPE_ERROR.search(cause):
            return False
        numbers = sorted(int(number) for number in re.findall(r"(?<![\w.])\d+|(?<=\dx)\d+", cause))
        for size in dict.fromkeys(size for size in (*numbers, 2, 4, 8) if 1 < size <= _MAX_TRACED_BATCH):
            self.graph.fixed_batch_size = size
            with suppress(Exception):
                self.graph.run(self.batch([inputs]))
                self.graph.max_batch_size = size
                return True
        self.graph.fixed_batch_size = None
        return False

    def _remedy(self, cause: str) -> str:
        if _DEVICE_ERROR.search(cause):
            return (
                f"It holds the device that it was exported on, and runs here on {self.graph.device}. Give that "
                "--probe-device, or export it again on this one."
            )
        if not _SHAPE_ERROR.search(cause):
            return "Check that its own library can run it on this machine."
        if self.graph.image.shape and all(self.graph.image.shape[1:]):  # a fixed image size, which already fits
            return "Export it with one image as its example."
        return (
            "Export it with one image of that size as its example, or give the size that it was exported at, as in "
            "BASE(image_size=384)+FILE."
        )

    def _can_batch(self) -> bool:
        """Whether batching leaves the vectors unchanged. A graph with random output is refused.

        The test pairs a high-contrast image with a faint one, which exposes scaling by the whole batch.
        """
        faint = ANCHORS[3].draw().point(lambda value: 112 + value // 8)
        pair = [self.preprocess(image) for image in (ANCHORS[0].draw(), faint)]
        apart = torch.cat([self._embed_alone(inputs) for inputs in pair])
        if _relative_distance(self._embed_alone(pair[0]), apart[:1]) > _FLOAT16_TOLERANCE:
            raise ProbeError(
                f"{self.graph.spec} gives two different vectors for one image. Export it after model.eval(), and "
                "with any random masking turned off."
            )
        if self.graph.max_batch_size == 1:
            return False
        try:
            together = self._read(self.batch(pair), False)["vector"]
        except Exception:  # a trace can hard-code a batch size of one
            return False
        if together.shape != apart.shape:
            return False
        distance = _relative_distance(together, apart)
        if distance > _FLOAT16_TOLERANCE and self.graph.image.dtype != torch.bfloat16:
            self.note(_BATCH_NOTE)
        return distance <= _FLOAT32_TOLERANCE

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        parts = []
        for start in range(0, len(inputs["pixel_values"]), self._images_per_call):
            batch = {name: tensor[start : start + self._images_per_call] for name, tensor in inputs.items()}
            parts.append(self._read(batch, patches))
        return {kind: torch.cat([part[kind] for part in parts]) for kind in parts[0]}

    def _run_graph(self, inputs: Tensors) -> tuple[GraphOutputs, torch.Tensor | None]:
        """The graph's outputs, and its grid of patches if the base knows their layout."""
        outputs = GraphOutputs.of(self.graph, self.graph.run(inputs), self._output_name, lambda: self._base_widths)
        size = tuple(inputs["pixel_values"].shape[-2:])
        return outputs, None if outputs.hidden is None else self.base.grid_of(outputs.hidden, size)

    def _read(self, inputs: Tensors, patches: bool) -> Tensors:
        outputs, grid = self._run_graph(inputs)
        return {"vector": self._vector(outputs, grid)} | patch_output(grid, patches)

    def every_readout(self, inputs: Tensors) -> Tensors:
        outputs, grid = self._run_graph(inputs)
        return outputs.readouts(grid, self._base_readout, self.base.pooled_as)

    def _unnamed_vector(self, name: str, vectors: Tensors) -> torch.Tensor:
        """Use an output whose name is not that of a readout, and tell the user which."""
        self.note(f"Its vector is its output {name!r}, of {vectors[name].shape[1]} numbers.")
        return vectors[name]

    def _vector(self, outputs: GraphOutputs, grid: torch.Tensor | None) -> torch.Tensor:
        """Choose the image's vector among the graph's outputs, or raise and say how to choose."""
        readout = self._base_readout
        available, unnamed = outputs.readouts(grid, readout, self.base.pooled_as), outputs.unnamed
        likely = [name for name in unnamed if _NAMED_AS_A_VECTOR.search(name)]
        if len(likely) == 1 and not (self._requested_readout and readout in available):
            return self._unnamed_vector(likely[0], unnamed)
        if readout in available:
            return available[readout]
        if len(unnamed) == 1:
            return self._unnamed_vector(next(iter(unnamed)), unnamed)
        if (
            not unnamed
            and outputs.vectors
            and not self._requested_readout
            and (outputs.hidden is None or readout == CUSTOM)
        ):
            self.description.readout = CUSTOM
            return available["projected" if "projected" in available else "pooled"]
        lacks = "does not say which vector is meant" if readout == CUSTOM else f"gives no {readout} vector"
        remedy = "Export it with the vector that you search by as its one output"
        if available:
            remedy += f", or give --probe-readout with {listed(available)}"
        if unnamed:
            remedy += f", or add #OUTPUT with {listed(unnamed)}"
        raise ProbeError(f"{self.graph.spec} {lacks}. {remedy}.")


def build(files: ModelFiles, options: Options, base: Any) -> ExportBackend:
    """`base` is the backend whose preprocessing and readout the export inherits, or None."""
    spec, file = files.spec, files.weights[0]
    graph: Graph
    if files.family == "onnx":
        from latent_probes.encoders.backends.onnx_graphs import OnnxGraph

        graph = OnnxGraph(spec.text, file, options)
    else:
        graph = load_program(spec.text, file, options)
    return ExportBackend(graph, base or _ProcessorOnly(files, options), spec.part, options)
