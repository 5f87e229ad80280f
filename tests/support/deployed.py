"""A model as a service would run it: behind preprocessing written by hand, which may have one fault."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image


@dataclass(frozen=True)
class Service:
    """`run` takes pixels and gives the last hidden state. The short side is resized to `short`, then cropped."""

    run: object
    side: int = 224
    short: int | None = 256
    resample: int = Image.Resampling.BICUBIC
    mean: tuple = (0.485, 0.456, 0.406)
    deviation: tuple = (0.229, 0.224, 0.225)
    bgr: bool = False
    pooling: str = "cls"

    def pixels(self, image):
        size = [int(self.short * length / min(image.size)) for length in image.size] if self.short else [self.side] * 2
        left, top = ((length - self.side) // 2 for length in size)
        values = np.asarray(image.resize(size, self.resample))[top : top + self.side, left : left + self.side] / 255
        return (((values[..., ::-1] if self.bgr else values) - self.mean) / self.deviation).transpose(2, 0, 1)

    def __call__(self, images):
        hidden = np.concatenate([self.run(self.pixels(image)[None].astype(np.float32)) for image in images])
        if hidden.ndim == 4:
            return hidden.max(axis=(2, 3)) if self.pooling == "max" else hidden.mean(axis=(2, 3))
        return hidden[:, 0] if self.pooling == "cls" else hidden[:, 1:].mean(axis=1)

    def broken(self, cause):
        return replace(self, **FAULTS[cause])


FAULTS = {
    "channel-order": {"bgr": True},
    "normalisation": {"mean": (0.5,) * 3, "deviation": (0.5,) * 3},
    "crop": {"short": None},
    "interpolation": {"resample": Image.Resampling.BILINEAR},
    "readout": {"pooling": "mean"},
}


def in_torch(model):
    def run(pixels):
        with torch.no_grad():
            return model.base_model(torch.tensor(pixels).to(model.dtype)).last_hidden_state.float().numpy()

    return run


def in_onnx(file):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, settings)
    return lambda pixels: session.run(None, {"pixel_values": pixels})[0]


def fine_tuned(model, images, labels, steps=12, rate=1e-5):
    """Some steps of training with a new linear head, on a batch of pixels."""
    torch.manual_seed(0)
    head = torch.nn.LazyLinear(int(labels.max()) + 1)
    head(model.base_model(images[:1]).pooler_output.flatten(1))
    optimiser = torch.optim.AdamW([{"params": model.parameters(), "lr": rate}, {"params": head.parameters()}])
    for _ in range(steps):
        batch = torch.randperm(len(images))[:8]
        optimiser.zero_grad()
        logits = head(model.base_model(images[batch]).pooler_output.flatten(1))
        torch.nn.functional.cross_entropy(logits, labels[batch]).backward()
        optimiser.step()
    return model
