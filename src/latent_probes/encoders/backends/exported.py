"""An exported graph, behind the preprocessing and readout that it inherits."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch
from PIL import Image

from latent_probes.encoders.backends.graph_outputs import SortedOutputs
from latent_probes.encoders.backends.graphs import Graph, cause_of
from latent_probes.encoders.backends.runtime import Tensors, TorchBackend
from latent_probes.encoders.base import CUSTOM, Description
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.encoders.spec import READOUTS
from latent_probes.errors import ProbeError, listed
from latent_probes.stimuli.study import ANCHORS

#: How far a vector may move with its batch, as a share of its length: by float32's rounding, and by float16's.
_ROUNDING, _HALF_ROUNDING = 2e-5, 3e-3
_BATCH_NOTE = (
    "An image's vector depends on the others in its batch, as under dynamic int8 quantisation, so each image was run "
    "alone. If you run it in batches, it gives other vectors than these."
)
_DEVICE = re.compile(r"cuda|nvidia|\bmps\b|\bdevices?\b", re.IGNORECASE)
_SHAPE = re.compile(r"shape|size|dimension|rows|broadcast", re.IGNORECASE)
_LARGEST_HIDDEN_BATCH = 64


def _moved(vectors: torch.Tensor, before: torch.Tensor) -> float:
    return float(((vectors - before).norm(dim=1) / before.norm(dim=1)).max())


class _ProcessorAlone(TorchBackend):
    """Stands for the base of a folder that has no configuration of the model."""

    def __init__(self, source: ModelFiles, options: Options) -> None:
        from latent_probes.encoders.backends.processors import image_processor, preprocessing_of

        self.processor = image_processor(source.folder, options.trust_remote_code)
        recorded = options.recorded_readout if options.recorded_readout in READOUTS else None
        readout = options.readout or recorded or CUSTOM
        super().__init__(torch.nn.Identity(), Description(readout, preprocessing_of(self.processor)), options)

    def preprocess(self, image: Image.Image) -> Tensors:
        return dict(self.processor(images=[image], return_tensors="pt"))

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        raise NotImplementedError


class ExportBackend(TorchBackend):
    def __init__(self, graph: Graph, base: TorchBackend, output: str, options: Options) -> None:
        description = Description(base.description.readout, base.description.preprocessing, notes=graph.notes)
        description.is_export, description.device = True, graph.device.partition(":")[0]
        description.dtype = str(graph.image.dtype).removeprefix("torch.")
        super().__init__(torch.nn.Identity(), description, options)
        self.graph, self.base, self._output, self._asked = graph, base, output, options.readout
        self.truncate_dim, takes_batches = base.truncate_dim, self._takes_batches()
        self.batch_size = options.batch_size or graph.fixed_batch or (32 if graph.device != "cpu" else self.batch_size)
        self._together = (graph.largest_batch or self.batch_size) if takes_batches else 1

    def preprocess(self, image: Image.Image) -> Tensors:
        return self.base.preprocess(image)

    def _note(self, note: str) -> None:
        if note not in self.description.notes:
            self.description.notes.append(note)

    def _alone(self, inputs: Tensors) -> torch.Tensor:
        try:
            return self._read(self.batch([inputs]), False)["vector"]
        except ProbeError:
            raise
        except Exception as error:
            cause = cause_of(error)
            if not self._finds_its_batch(inputs, cause):
                raise ProbeError(
                    f"{self.graph.spec} loads, but fails on pixels of shape {tuple(inputs['pixel_values'].shape)} "
                    f"({cause}). {self._remedy(cause)}"
                ) from error
        return self._alone(inputs)

    def _finds_its_batch(self, inputs: Tensors, cause: str) -> bool:
        """A trace may hold the size of its example's batch without saying so. The error mostly has that number."""
        if self.graph.fixed_batch or not _SHAPE.search(cause):
            return False
        named = sorted(int(number) for number in re.findall(r"(?<![\w.])\d+|(?<=\dx)\d+", cause))
        for size in dict.fromkeys(size for size in (*named, 2, 4, 8) if 1 < size <= _LARGEST_HIDDEN_BATCH):
            self.graph.fixed_batch = size
            with suppress(Exception):
                self.graph.run(self.batch([inputs]))
                self.graph.largest_batch = size
                return True
        self.graph.fixed_batch = None
        return False

    def _remedy(self, cause: str) -> str:
        if _DEVICE.search(cause):
            return (
                f"It holds the device that it was exported on, and runs here on {self.graph.device}. Give that "
                "--probe-device, or export it again on this one."
            )
        if not _SHAPE.search(cause):
            return "Check that its own library can run it on this machine."
        if self.graph.image.shape and all(self.graph.image.shape[1:]):  # it states its size, which the pixels have
            return "Export it with one image as its example."
        return (
            "Export it with one image of that size as its example, or give the size that it was exported at, as in "
            "BASE(image_size=384)+FILE."
        )

    def _takes_batches(self) -> bool:
        """Whether a bold image and a faint one have the same vectors together as apart."""
        faint = ANCHORS[3].draw().point(lambda value: 112 + value // 8)
        pair = [self.preprocess(image) for image in (ANCHORS[0].draw(), faint)]
        apart = torch.cat([self._alone(one) for one in pair])
        if _moved(self._alone(pair[0]), apart[:1]) > _HALF_ROUNDING:
            raise ProbeError(
                f"{self.graph.spec} gives two different vectors for one image. Export it after model.eval(), and "
                "with any random masking turned off."
            )
        if self.graph.largest_batch == 1:
            return False
        try:
            together = self._read(self.batch(pair), False)["vector"]
        except Exception:  # a trace may hold the size of its example's batch without saying so
            return False
        if together.shape != apart.shape:
            return False
        moved = _moved(together, apart)
        if moved > _HALF_ROUNDING and self.graph.image.dtype != torch.bfloat16:
            self._note(_BATCH_NOTE)
        return moved <= _ROUNDING

    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        starts = range(0, len(inputs["pixel_values"]), self._together)
        parts = [self._read({k: t[at : at + self._together] for k, t in inputs.items()}, patches) for at in starts]
        return {kind: torch.cat([part[kind] for part in parts]) for kind in parts[0]}

    def _sorted(self, inputs: Tensors) -> tuple[SortedOutputs, torch.Tensor | None]:
        outputs = SortedOutputs.of(self.graph.spec, self.graph.run(inputs), self._output, self.graph.is_joint)
        size = tuple(inputs["pixel_values"].shape[-2:])
        return outputs, None if outputs.hidden is None else self.base.grid_of(outputs.hidden, size)

    def _read(self, inputs: Tensors, patches: bool) -> Tensors:
        outputs, grid = self._sorted(inputs)
        return {"vector": self._vector(outputs, grid)} | ({"patches": grid} if patches and grid is not None else {})

    def every_readout(self, inputs: Tensors) -> Tensors:
        outputs, grid = self._sorted(inputs)
        return outputs.readouts(grid, self.base.description.readout, self.base.pooled_as)

    def _as_it_is(self, name: str, vectors: Tensors) -> torch.Tensor:
        """Its name does not say which readout it is. It could even be a classifier's scores."""
        self._note(f"Its vector is its output {name!r}, of {vectors[name].shape[1]} numbers, taken as it is.")
        return vectors[name]

    def _vector(self, outputs: SortedOutputs, grid: torch.Tensor | None) -> torch.Tensor:
        readout = self.base.description.readout
        present, unnamed = outputs.readouts(grid, readout, self.base.pooled_as), outputs.unnamed
        meant = [name for name in unnamed if re.search("embed|feature|vector", name)]
        if len(meant) == 1 and not (self._asked and readout in present):
            return self._as_it_is(meant[0], unnamed)
        if readout in present:
            return present[readout]
        if len(unnamed) == 1:
            return self._as_it_is(next(iter(unnamed)), unnamed)
        if not unnamed and outputs.vectors and not self._asked and (outputs.hidden is None or readout == CUSTOM):
            self.description.readout = CUSTOM
            return present["projected" if "projected" in present else "pooled"]
        lacks = "does not say which vector is meant" if readout == CUSTOM else f"gives no {readout} vector"
        ways = [f"--probe-readout with {listed(present)}"] * bool(present)
        ways += [f"BASE+FILE#OUTPUT with {listed(unnamed)}"] * bool(unnamed)
        raise ProbeError(
            f"{self.graph.spec} {lacks}. Export it with the vector that you search by as its one output"
            f"{''.join(f', or give {way}' for way in ways)}."
        )


def build(source: ModelFiles, options: Options, base: Any) -> ExportBackend:
    spec, file = source.spec, source.weights[0]
    graph: Graph
    if source.family == "onnx":
        from latent_probes.encoders.backends.onnx_graphs import OnnxGraph

        graph = OnnxGraph(spec.text, file, options)
    else:
        from latent_probes.encoders.backends.torch_programs import load_program

        graph = load_program(spec.text, file, options)
    return ExportBackend(graph, base or _ProcessorAlone(source, options), spec.part, options)
