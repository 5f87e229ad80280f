"""What every torch backend shares: seeded loading, batching and the model's real crop."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image

from latent_probes.common.parallel import parallel_map
from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.base import Description, Images
from latent_probes.encoders.engine import BLOCK, Options, Outputs
from latent_probes.encoders.texts import EmbedTexts
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.heat import WHOLE, Window
from latent_probes.stimuli.scenes import SIDE

Tensors = dict[str, torch.Tensor]


@contextmanager
def loading(options: Options) -> Iterator[None]:
    """Random weights come from one fixed seed, and the caller's random state is left as it was."""
    if options.threads:
        torch.set_num_threads(options.threads)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        yield


def place(model: torch.nn.Module, options: Options) -> Any:
    return model.eval().to(options.device, getattr(torch, options.dtype))


def choose_readout(spec: str, asked: str | None, available: Sequence[str]) -> str:
    """`available` starts with the model's usual vector."""
    if asked is not None and asked not in available:
        raise ProbeError(f"{spec} has no {asked!r} readout. It has: {', '.join(available)}.")
    return asked or available[0]


def _batch_size(device: torch.device, model: torch.nn.Module) -> int:
    """On a card, what fits if an image needs half of what the weights do. It is halved if that is wrong."""
    if device.type != "cuda":  # on a CPU, small batches keep their activations in memory that is already mapped
        return int(np.clip(2 * (os.cpu_count() or 1), 4, 16)) if device.type == "cpu" else 32
    torch.cuda.empty_cache()  # or what the last model left there would count as used
    weights = sum(p.numel() * p.element_size() for p in model.parameters())
    return int(np.clip(torch.cuda.mem_get_info(device)[0] // max(weights // 2, 1), 1, 128))


def patch_mean(state: torch.Tensor, grid: torch.Tensor | None) -> torch.Tensor:
    """The mean of all tokens, where it is not known which are patches."""
    return (state if grid is None else grid).flatten(1, -2).mean(dim=1)


def block_outputs(
    number: int, state: torch.Tensor, grid: torch.Tensor | None, class_token: bool, patches: bool
) -> Tensors:
    name = f"{BLOCK}{number}"
    outputs = {f"{name} cls": state[:, 0]} if class_token else {f"{name} mean": patch_mean(state, grid)}
    return outputs | ({f"{name} patches": grid} if patches and grid is not None else {})


def _shapes(inputs: Tensors) -> list[Any]:
    """An integer input, such as the rows and columns of flattened patches, is part of the shape."""
    return [tensor.shape if tensor.is_floating_point() else tensor.tolist() for tensor in inputs.values()]


def first_weight(model: torch.nn.Module) -> torch.Tensor:
    return next((p for p in model.parameters() if p.is_floating_point()), torch.zeros(()))


def _no_text_tower() -> EmbedTexts:
    raise NotApplicableError("it has no text tower")


class TorchTextTower(ABC):
    def __init__(self, model: torch.nn.Module) -> None:
        self.model: Any = model
        self.device = first_weight(model).device

    @abstractmethod
    def run(self, texts: list[str]) -> torch.Tensor: ...

    def __call__(self, texts: list[str]) -> Array:
        with torch.autocast(self.device.type, enabled=False):
            return infer(self.model, partial(self.run, texts)).float().cpu().numpy()


class TorchBackend(ABC):
    #: The readout, cls or mean, that its pooled output equals. None where that takes weights of its own.
    pooled_as: str | None = None
    #: Its vector is cut to this many numbers.
    truncate_dim: int | None = None

    def __init__(self, model: torch.nn.Module, description: Description, options: Options) -> None:
        first = first_weight(model)
        self.model: Any = model
        self.description, self.device, self.dtype = description, first.device, first.dtype
        self.batch_size = options.batch_size or _batch_size(self.device, model)
        #: A model in memory brings its own.
        self.find_text_tower: Callable[[], EmbedTexts] = _no_text_tower

    @abstractmethod
    def preprocess(self, image: Image.Image) -> Tensors:
        """The model's inputs for one image, as a batch of one. The picture is under `pixel_values`."""

    @abstractmethod
    def run(self, inputs: Tensors, patches: bool, blocks: Collection[int]) -> Tensors: ...

    def describe(self) -> Description:
        self.description.window = self._window()
        inputs = self.preprocess(Image.new("RGB", (SIDE, SIDE)))
        self.description.takes_pixels = [tensor.shape[:-2] for tensor in inputs.values()] == [(1, 3)]
        return self.description

    def grid_of(self, hidden: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor | None:
        """The patches in its last hidden state, (n, rows, columns, d), or None where the layout cannot be known."""
        return None

    def every_readout(self, inputs: Tensors) -> Tensors:
        """The vectors that someone might read from it, its own or not."""
        grid = self.run(inputs, True, ()).get("patches")
        return {} if grid is None else {"mean": grid.mean(dim=(1, 2)), "max": grid.amax(dim=(1, 2))}

    def pixels_of(self, image: Image.Image) -> Array:
        """Its own input for the image, (3, height, width). This and the next two are for one that `takes_pixels`."""
        return self.preprocess(image)["pixel_values"][0].float().numpy()

    def vector_of(self, pixels: Array) -> Array:
        return self.forward([{"pixel_values": torch.tensor(pixels.copy())[None]}], False, ())["vector"][0]

    def readouts_of(self, image: Image.Image) -> dict[str, Array]:
        with torch.autocast(self.device.type, enabled=False):
            found = infer(self.model, partial(self.every_readout, self.batch([self.preprocess(image)])))
        return {name: vectors[0].float().cpu().numpy() for name, vectors in found.items()}

    def text_tower(self) -> EmbedTexts:
        return self.find_text_tower()

    def prepare(self, images: Images) -> Sequence[Tensors]:
        if self.device.type == "cpu":  # its cores are busy with the model
            return [self.preprocess(image) for image in images]
        return parallel_map(self.preprocess, images)

    def forward(self, prepared: Sequence[Tensors], patches: bool, blocks: Collection[int]) -> Outputs:
        """Only images of one shape share a batch: padding would make a vector depend on its neighbours."""
        outputs: dict[str, list[Array]] = {}
        with torch.autocast(self.device.type, enabled=False):
            for _, alike in groupby(prepared, _shapes):
                run = partial(self.run, self.batch(list(alike)), patches, blocks)
                for kind, tensor in infer(self.model, run).items():
                    tensor = tensor[:, : self.truncate_dim] if kind == "vector" else tensor
                    wide = tensor.float() if tensor.is_floating_point() else tensor
                    outputs.setdefault(kind, []).extend(wide.cpu().numpy())
        return {kind: arrays for kind, arrays in outputs.items() if len(arrays) == len(prepared)}

    def batch(self, prepared: Sequence[Tensors]) -> Tensors:
        return {name: self._moved(torch.cat([one[name] for one in prepared])) for name in prepared[0]}

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def _window(self) -> Window:
        """Find the crop by sending grey ramps through the model's own preprocessing."""

        def seen(values: Array) -> Array:
            pixels = self.preprocess(Image.fromarray(values.astype(np.uint8)).convert("RGB"))["pixel_values"]
            return pixels[0].float().mean(dim=0).numpy()

        ramp = np.tile(np.arange(SIDE), (SIDE, 1))
        black, white = seen(0 * ramp), seen(0 * ramp + 255)
        if black.ndim != 2 or np.allclose(black, white):
            return WHOLE
        inside = np.nonzero(np.abs(white - black) > 0.99 * np.abs(white - black).max())  # padding is not
        ends = []
        for axis, values in [(1, ramp), (0, ramp.T)]:
            source = 255 * (seen(values) - black)[inside] / (white - black)[inside] + 0.5
            slope, start = np.polyfit((inside[axis] + 0.5) / black.shape[axis], source, 1)
            ends.append([round(end * 4) / 4 / SIDE for end in (start, start + slope)])
        (left, right), (top, bottom) = ends
        return left, top, right, bottom
