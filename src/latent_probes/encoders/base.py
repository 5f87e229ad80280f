"""The interfaces: `Encoder` and `Tokenizer`, which probes call, and `Backend`, which a loaded model implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
from PIL import Image

from latent_probes.errors import NoSuchOutputError, NotApplicableError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.patch_grid import WHOLE, Window
from latent_probes.numerics.patch_matches import PatchMatches, nearest_patches
from latent_probes.numerics.tokens import TokenSet

Images: TypeAlias = Sequence[Image.Image]
#: The result of a forward pass: for each kind of output ("vector", "patches", ...), one array per image.
Outputs: TypeAlias = dict[str, Sequence[Array]]
#: A loaded text tower, from texts to an (n, d) array.
EmbedTexts: TypeAlias = Callable[[list[str]], Array]

#: From this batch size on, a model is taken to run on a GPU.
_LARGE_BATCH = 64
#: The prefix of the kinds of output that come from a block, as in "block 3 cls" and "block 3 patches".
BLOCK = "block "
#: The kind of output that holds the norms of a transformer's patch tokens, before its last normalisation.
NORMS = "norms"
NO_PATCHES = "its output has no known grid of patches"
NO_BLOCKS = "its blocks cannot be read"
#: The readout of a model that returns a vector without saying how it was pooled.
CUSTOM = "custom"


@dataclass
class Description:
    """What is known of a model only after loading it. It is cached, so that a warm run loads no weights."""

    readout: str
    preprocessing: str = ""
    #: The part of the image that is left after the model's crop.
    window: Window = WHOLE
    #: The kinds of output of one forward pass: "vector", and perhaps "patches", "tokens" or "readout:NAME".
    outputs: list[str] = field(default_factory=list)
    #: For a tokenizer, the side of each token map, coarse to fine.
    scales: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Whether the only input is one normalised image, so that other preprocessing can be tried on the model.
    takes_pixels: bool = False
    is_export: bool = False
    #: A digest of the checkpoint's head, if it has one that may give vectors. The head is not run.
    head_digest: str | None = None
    #: The device and dtype that it really runs with, if they may differ from the run's options.
    device: str = ""
    dtype: str = ""


class Encoder(ABC):
    """Turns Pillow images into vectors."""

    spec: str = ""
    #: A digest of the weights and their configuration, where there is one.
    fingerprint: str | None = None
    #: The number of images that went through the model, and of distinct images that were found in the cache.
    forward_passes: int = 0
    cache_hits: int = 0
    #: The ids of the photos that a fix on top of this encoder was fitted on.
    fitted_on: frozenset[str] = frozenset()

    @abstractmethod
    def embed(self, images: Images) -> Array:
        """Unit float32 vectors, (n, d)."""

    def patches(self, images: Images) -> Array:
        """Patch vectors in image order, (n, rows, columns, d)."""
        raise NoSuchOutputError(NO_PATCHES)

    def match_patches(self, image: Image.Image, other: Image.Image, later: Images = ()) -> PatchMatches:
        """For the patches of `image`, the nearest in `other`, which has the same size.

        `later` are images that `image` will be matched with next. Naming them now spares it another forward pass.
        """
        first, second = self.patches([image, other])
        return nearest_patches(first, second)

    def embed_text(self, texts: Sequence[str]) -> Array:
        """Unit float32 vectors in the space of `embed`, (n, d)."""
        raise NoSuchOutputError("it has no text tower")

    def depth(self) -> int:
        """The number of blocks, or of stages in a convolutional model."""
        raise NotApplicableError(NO_BLOCKS)

    def layers(self, blocks: Sequence[int]) -> dict[int, Encoder]:
        """An encoder for each of these blocks, counted from 1.

        From then on, a single forward pass of an image serves all of them and this encoder.
        """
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
    def has_large_batches(self) -> bool:
        """Whether batches are of GPU size, so that filling one with images that may not be needed costs little."""
        return self.batch_size >= _LARGE_BATCH

    @property
    def worth_overlapping(self) -> bool:
        """Whether a batch takes long enough that the next images should be drawn in a thread meanwhile."""
        return True

    def uncached(self, images: Images) -> Images:
        """The images whose pixels `embed` would need, so that the others are not decoded. Called from a thread."""
        return images

    def preprocess_ahead(self, images: Images) -> None:  # noqa: B027
        """Preprocess images that will soon be embedded. Called from a thread."""

    def prefetch(self, images: Images, *, patches: bool = False) -> None:  # noqa: B027
        """Embed and cache these images in full batches, so that later calls with a few of them cost nothing."""

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        """The cached result of `compute`, a JSON value that depends only on this encoder's outputs and `parts`."""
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
        """Reconstruct images from tokens."""
        raise NotApplicableError("it has no decoder")

    def embed(self, images: Images) -> Array:
        return self.tokenize(images).histograms().astype(np.float32)

    def patches(self, images: Images) -> Array:
        tokens = self.tokenize(images)
        return tokens.codebook[tokens.maps[-1]].astype(np.float32)


class Backend(Protocol):
    """A loaded model, as the `Engine` drives it."""

    batch_size: int

    def describe(self) -> Description: ...

    def prepare(self, images: Images) -> Sequence[Any]:
        """Preprocess each image. This may run in a thread, while the previous batch is on the device."""

    def forward(self, prepared: Sequence[Any], patches: bool, blocks: Collection[int]) -> Outputs:
        """Run one batch. If the model can, it also returns the `patches` and the outputs of these `blocks`."""

    def text_tower(self) -> EmbedTexts:
        """The text tower of a model that has it in memory. Others raise `NotApplicableError`."""
