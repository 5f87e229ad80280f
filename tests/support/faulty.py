"""Encoders that break, for `py:support.faulty:NAME`."""

import os
import signal

import numpy as np

from support import toys


class Watched:
    """A toy with a fingerprint, which logs each image and can send itself a signal at the n-th."""

    fingerprint = "watched-1"

    def __init__(self, after=None, trouble=None):
        self.inner, self.seen, self.after, self.trouble = toys.colour_and_shape(), 0, after, trouble

    def __call__(self, images):
        self.seen += len(images)
        if log := os.environ.get("TOY_LOG"):
            with open(log, "a") as file:  # noqa: PTH123
                file.write("." * len(images))
        if self.after is not None and self.seen > self.after:
            return self.trouble(images)
        # The toy reads at most 256 colours, and some anchors have more.
        return self.inner([image if image.getcolors(256) else image.quantize().convert("RGB") for image in images])


def watched():
    if stop := os.environ.get("TOY_INTERRUPT_AFTER"):
        return Watched(int(stop), lambda images: signal.raise_signal(signal.SIGINT))
    return Watched()


def raises_later():
    return Watched(10, lambda images: 1 / 0)


def crashes_later():
    return Watched(10, lambda images: os._exit(3))


def nan_later():
    return Watched(10, lambda images: np.full((len(images), 147), np.nan))


def nearly_collapsed():
    inner = toys.colour_and_shape()
    return lambda images: 1 + 1e-3 * inner(images)


def says_where():
    """Writes its process and thread limit to a file."""
    with open(os.environ["TOY_LOG"], "a") as file:  # noqa: PTH123
        print(os.getpid(), os.environ.get("OMP_NUM_THREADS"), file=file)
    return toys.colour_and_shape()
