"""What every encoder and tokenizer offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from latent_probes.errors import EncoderError, NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array, euclidean, unit
from latent_probes.numerics.heat import WHOLE, Window
from latent_probes.numerics.tokens import TokenSet
from latent_probes.stimuli.images import as_viewed

Images: TypeAlias = Sequence[Image.Image]

#: Unit vectors of unrelated images that all lie this close (a cosine of 0.99995) have collapsed.
COLLAPSED = 0.01
#: Photos can be far more alike than that. Under this distance, a cosine in float32 can no longer rank them.
_ONE_VECTOR = 1e-3
CARD_BATCH = 64
NO_BLOCKS = "its blocks cannot be read"
#: The readout of a model that gives a vector without saying how.
CUSTOM = "custom"


@dataclass
class Description:
    """What is only known once a model is loaded. It is cached, so that a warm run loads nothing."""

    readout: str
    preprocessing: str = ""
    window: Window = WHOLE
    #: What one forward pass yields: "vector", and perhaps "patches", "tokens" or "readout:NAME".
    outputs: list[str] = field(default_factory=list)
    scales: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Whether its input is one picture of normalised pixels, which can also be made in other ways than its own.
    takes_pixels: bool = False
    is_export: bool = False
    #: Whether its vectors are whole numbers of the kind that packed bits are.
    may_be_packed: bool = False
    #: Where it runs and in what, if the run's options do not decide that.
    device: str = ""
    dtype: str = ""


class Encoder(ABC):
    """Turns Pillow images into vectors."""

    spec: str = ""
    #: A digest of the weights and their configuration, where there is one.
    fingerprint: str | None = None
    #: Images that went through the model, and distinct images that the cache answered instead.
    forward_passes: int = 0
    cache_hits: int = 0
    #: The marks of the photos that a map on its vectors was fitted on.
    fitted_on: frozenset[str] = frozenset()

    @abstractmethod
    def embed(self, images: Images) -> Array:
        """Unit float32 vectors, (n, d)."""

    def patches(self, images: Images) -> Array:
        """Patch vectors in image order, (n, rows, columns, d)."""
        raise NotApplicableError("its output has no known grid of patches")

    def embed_text(self, texts: Sequence[str]) -> Array:
        """Unit float32 vectors in the space of `embed`, (n, d)."""
        raise NotApplicableError("it has no text tower")

    def text_key(self) -> str:
        """What `remember` needs among its parts for a value that depends on text vectors."""
        return ""

    def depth(self) -> int:
        """The number of blocks, or of stages in a convolutional model."""
        raise NotApplicableError(NO_BLOCKS)

    def layers(self, blocks: Sequence[int]) -> dict[int, Encoder]:
        """An encoder for each block, counted from 1. From now on one forward pass serves them all, and this one."""
        raise NotApplicableError(NO_BLOCKS)

    def readouts(self, images: Images) -> dict[str, Array]:
        """Unit vectors under each readout that the same forward pass yields."""
        return {self.describe().readout: self.embed(images)}

    def describe(self) -> Description:
        return Description(CUSTOM)

    @property
    def batch_size(self) -> int:
        return 8

    @property
    def fills_batches(self) -> bool:
        """Whether its batches are as large as a card's, where images that may not be needed cost next to nothing."""
        return self.batch_size >= CARD_BATCH

    @property
    def keeps_waiting(self) -> bool:
        """Whether there is time, while it embeds some images, to draw the next."""
        return True

    def uncached(self, images: Images) -> Images:
        """Those whose pixels `embed` would read. It is called from another thread."""
        return images

    def prepare_early(self, images: Images) -> None:  # noqa: B027
        """Preprocess images that are about to be asked for. It is called from another thread."""

    def prefetch(self, images: Images, *, patches: bool = False) -> None:  # noqa: B027
        """Run these images in full batches now, so that asking for a few at a time costs nothing more."""

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        """A JSON value that depends only on this encoder's outputs and on `parts`, cached beside them."""
        return compute()

    def release(self) -> None:  # noqa: B027
        """Free the weights. They are loaded again if they are needed."""

    def __repr__(self) -> str:
        return f"<encoder {self.spec}>"


class Tokenizer(Encoder):
    """Turns images into maps of codebook indices. Its vector is the histogram of an image's tokens."""

    @abstractmethod
    def tokenize(self, images: Images) -> TokenSet:
        """The tokens with their codebook. Only tokens from one call are sure to share a codebook."""

    def tokens(self, images: Images) -> list[Array]:
        """One integer array (n, s, s) for each scale, coarse to fine."""
        return self.tokenize(images).maps

    def decode(self, tokens: TokenSet) -> list[Image.Image]:
        raise NotApplicableError("it has no decoder")

    def embed(self, images: Images) -> Array:
        return self.tokenize(images).histograms().astype(np.float32)

    def patches(self, images: Images) -> Array:
        tokens = self.tokenize(images)
        return tokens.codebook[tokens.maps[-1]].astype(np.float32)


def checked(images: Images) -> list[Image.Image]:
    """The images as a viewer shows them."""
    given = list(images) if isinstance(images, Iterable) else []
    if not given or not all(isinstance(image, Image.Image) for image in given):
        raise ProbeError("An encoder takes a non-empty list of Pillow images, such as [Image.open(path)].")
    return [as_viewed(image) for image in given]


def spread(vectors: Array) -> float:
    """The widest distance between any two of the vectors, made unit."""
    return float(euclidean(unit(vectors), unit(vectors)).max())


def require_finite(spec: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise EncoderError(
            f"{spec} gives non-finite output (NaN or infinity). Check its weights, "
            "and use --probe-dtype float32 if it ran in half precision."
        )


def require_width(spec: str, known: int, width: int) -> None:
    if width != known:
        raise EncoderError(
            f"{spec} changes the width of its vectors, from {known} numbers to {width}. Return one width for every "
            "image, of whatever size. If the model has a fingerprint, change that whenever the model changes."
        )


def require_distinct(spec: str, photos: Array) -> None:
    """`photos` are the unit vectors of a gallery."""
    if len(photos) > 1 and np.linalg.norm(np.ptp(photos, axis=0)) < _ONE_VECTOR:
        raise EncoderError(
            f"{spec} has collapsed on your photos: it gives one vector for all {len(photos)}. Check how it "
            "preprocesses images of their size, and that it returns no default vector after an error."
        )


def require_spread(spec: str, anchors: Array) -> None:
    require_finite(spec, anchors)
    if (widest := spread(anchors)) < COLLAPSED:
        raise EncoderError(
            f"{spec} has collapsed: unrelated images lie at most {widest:.2g} apart, under the floor of "
            f"{COLLAPSED}. Check the weights and the readout."
        )
