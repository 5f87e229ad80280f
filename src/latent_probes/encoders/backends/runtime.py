"""The base classes of the torch backends: batching, devices and dtypes, and measuring the model's crop."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image

from latent_probes.common.parallel import parallel_map
from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.base import BLOCK, NORMS, Description, EmbedTexts, Images, Outputs
from latent_probes.encoders.devices import Options
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.patch_grid import WHOLE, Window
from latent_probes.stimuli.scenes import SIDE

Tensors = dict[str, torch.Tensor]


@contextmanager
def seeded_loading(options: Options) -> Iterator[None]:
    """Build a model with a fixed seed, so that random weights repeat. The caller's random state is restored."""
    if options.threads:
        torch.set_num_threads(options.threads)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        yield


def to_device(model: torch.nn.Module, options: Options) -> Any:
    return model.eval().to(options.device, getattr(torch, options.dtype))


def choose_readout(spec: str, requested: str | None, available: Sequence[str]) -> str:
    """The requested readout if the model has it. Without a request, the first that is `available`."""
    if requested is not None and requested not in available:
        raise ProbeError(f"{spec} has no {requested!r} readout. It has: {', '.join(available)}.")
    return requested or available[0]


def _batch_size(device: torch.device, model: torch.nn.Module) -> int:
    """The default batch size.

    On CUDA, an image is assumed to need half as much memory as the weights. The engine halves the batch if not.
    """
    if device.type == "cpu":  # small batches keep their activations in memory that is already mapped
        return int(np.clip(2 * (os.cpu_count() or 1), 4, 16))
    if device.type != "cuda":
        return 32
    torch.cuda.empty_cache()  # otherwise the previous model's memory would count as used
    weight_bytes = sum(p.numel() * p.element_size() for p in model.parameters())
    free_bytes = torch.cuda.mem_get_info(device)[0]
    return int(np.clip(free_bytes // max(weight_bytes // 2, 1), 1, 128))


def patch_mean(state: torch.Tensor, grid: torch.Tensor | None) -> torch.Tensor:
    """The mean of the patches in `grid`, or of all tokens in `state` if the grid is not known."""
    return (state if grid is None else grid).flatten(1, -2).mean(dim=1)


def patch_output(grid: torch.Tensor | None, wanted: bool) -> Tensors:
    """The "patches" entry of a backend's outputs. Empty if they are not wanted or not known."""
    return {"patches": grid} if wanted and grid is not None else {}


@contextmanager
def recorded_tokens(block: torch.nn.Module | None) -> Iterator[list[torch.Tensor]]:
    """A list that receives the (n, tokens, d) output of a transformer's block, if there is one, when it runs."""
    states: list[torch.Tensor] = []

    def record(_: object, __: object, output: Any) -> None:
        state = output[0] if isinstance(output, tuple) else output
        if isinstance(state, torch.Tensor) and state.ndim == 3:
            states.append(state)

    with block.register_forward_hook(record) if block is not None else nullcontext():
        yield states


def norm_output(tokens: torch.Tensor | None) -> Tensors:
    """The `NORMS` entry of a backend's outputs, from the grid of its last block's tokens. Empty without one."""
    return {} if tokens is None else {NORMS: tokens.float().norm(dim=-1)}


def block_outputs(
    number: int, state: torch.Tensor, grid: torch.Tensor | None, class_token: bool, patches: bool
) -> Tensors:
    """One block's vector, which is its class token or its mean, and its patches if wanted."""
    name = f"{BLOCK}{number}"
    outputs = {f"{name} cls": state[:, 0]} if class_token else {f"{name} mean": patch_mean(state, grid)}
    if patches and grid is not None:
        outputs[f"{name} patches"] = grid
    return outputs


def _shapes(inputs: Tensors) -> list[Any]:
    """What inputs must share to be batched: their shapes, and the values of integer inputs such as a grid size."""
    return [tensor.shape if tensor.is_floating_point() else tensor.tolist() for tensor in inputs.values()]


def first_weight(model: torch.nn.Module) -> torch.Tensor:
    """A weight that shows the model's device and dtype."""
    return next((p for p in model.parameters() if p.is_floating_point()), torch.zeros(()))


def _no_text_tower() -> EmbedTexts:
    raise NotApplicableError("it has no text tower")


class TorchTextTower(ABC):
    """A text tower as a callable from texts to an (n, d) array."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model: Any = model
        self.device = first_weight(model).device

    @abstractmethod
    def run(self, texts: list[str]) -> torch.Tensor: ...

    def __call__(self, texts: list[str]) -> Array:
        with torch.autocast(self.device.type, enabled=False):
            return infer(self.model, partial(self.run, texts)).float().cpu().numpy()


class TorchBackend(ABC):
    """A `Backend` for a torch model. A subclass preprocesses one image, and runs one batch."""

    #: The readout, "cls" or "mean", that equals the pooled output. None if pooling has weights of its own.
    pooled_as: str | None = None
    #: If set, vectors are cut to this many dimensions.
    truncate_dim: int | None = None

    def __init__(self, model: torch.nn.Module, description: Description, options: Options) -> None:
        first = first_weight(model)
        self.model: Any = model
        self.description, self.device, self.dtype = description, first.device, first.dtype
        self.batch_size = options.batch_size or _batch_size(self.device, model)
        #: Set for a model in memory. The text tower of a checkpoint is loaded separately.
        self.text_tower: Callable[[], EmbedTexts] = _no_text_tower

    @abstractmethod
    def preprocess(self, image: Image.Image) -> Tensors:
        """The model's inputs for one image, as a batch of one. The picture is under `pixel_values`."""

    @abstractmethod
    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors:
        """The outputs for one batch, by kind: "vector", and if possible the `patches` and the `blocks`."""

    def note(self, text: str) -> None:
        """Add a note for the user, once."""
        if text not in self.description.notes:
            self.description.notes.append(text)

    def describe(self) -> Description:
        self.description.window = self._measure_crop()
        inputs = self.preprocess(Image.new("RGB", (SIDE, SIDE)))
        self.description.takes_pixels = [tensor.shape[:-2] for tensor in inputs.values()] == [(1, 3)]
        return self.description

    def grid_of(self, hidden: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor | None:
        """The patches in its last hidden state, (n, rows, columns, d), or None where the layout cannot be known."""
        return None

    def every_readout(self, inputs: Tensors) -> Tensors:
        """Every vector that a deployment might plausibly read from this model, by name."""
        grid = self.run(inputs, True, ()).get("patches")
        return {} if grid is None else {"mean": grid.mean(dim=(1, 2)), "max": grid.amax(dim=(1, 2))}

    def pixels_of(self, image: Image.Image) -> Array:
        """The preprocessed image, (3, height, width). Only for a model that `takes_pixels`."""
        return self.preprocess(image)["pixel_values"][0].float().numpy()

    def vector_of(self, pixels: Array) -> Array:
        """The raw vector for pixels like those of `pixels_of`."""
        return self.forward([{"pixel_values": torch.tensor(pixels.copy())[None]}], False, ())["vector"][0]

    def readouts_of(self, image: Image.Image) -> dict[str, Array]:
        """`every_readout` for one image."""
        with torch.autocast(self.device.type, enabled=False):
            readouts = infer(self.model, partial(self.every_readout, self.batch([self.preprocess(image)])))
        return {name: vectors[0].float().cpu().numpy() for name, vectors in readouts.items()}

    def prepare(self, images: Images) -> Sequence[Tensors]:
        if self.device.type == "cpu":  # the cores are busy with the model
            return [self.preprocess(image) for image in images]
        return parallel_map(self.preprocess, images)

    def forward(self, prepared: Sequence[Tensors], patches: bool, blocks: Collection[int]) -> Outputs:
        """Only images of one shape share a batch, since padding would make a vector depend on the other images."""
        outputs: dict[str, list[Array]] = {}
        with torch.autocast(self.device.type, enabled=False):
            for _, same_shape in groupby(prepared, _shapes):
                run = partial(self.run, self.batch(list(same_shape)), patches, blocks)
                for kind, tensor in infer(self.model, run).items():
                    tensor = tensor[:, : self.truncate_dim] if kind == "vector" else tensor
                    converted = tensor.float() if tensor.is_floating_point() else tensor
                    outputs.setdefault(kind, []).extend(converted.cpu().numpy())
        return {kind: arrays for kind, arrays in outputs.items() if len(arrays) == len(prepared)}

    def batch(self, prepared: Sequence[Tensors]) -> Tensors:
        return {name: self._to_device(torch.cat([one[name] for one in prepared])) for name in prepared[0]}

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def _measure_crop(self) -> Window:
        """Find the part of an image that survives preprocessing, by sending grey ramps through it.

        A ramp's value tells which source pixel an output pixel came from, and a line through those gives the edges.
        """

        def preprocessed(values: Array) -> Array:
            pixels = self.preprocess(Image.fromarray(values.astype(np.uint8)).convert("RGB"))["pixel_values"]
            return pixels[0].float().mean(dim=0).numpy()

        ramp = np.tile(np.arange(SIDE), (SIDE, 1))
        black, white = preprocessed(0 * ramp), preprocessed(0 * ramp + 255)
        if black.ndim != 2 or np.allclose(black, white):
            return WHOLE
        inside = np.nonzero(np.abs(white - black) > 0.99 * np.abs(white - black).max())  # leaves out padding
        ends = []
        for axis, values in [(1, ramp), (0, ramp.T)]:
            source = 255 * (preprocessed(values) - black)[inside] / (white - black)[inside] + 0.5
            slope, start = np.polyfit((inside[axis] + 0.5) / black.shape[axis], source, 1)
            ends.append([round(end * 4) / 4 / SIDE for end in (start, start + slope)])
        (left, right), (top, bottom) = ends
        return left, top, right, bottom
