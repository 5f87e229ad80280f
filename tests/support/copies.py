"""Making near copies of an image, and the identities that `CopyFinder` gives to images."""

import io

from PIL import Image

from latent_probes.data.copies import CopyFinder
from latent_probes.data.digests import Digests
from latent_probes.stimuli.images import Picture


def halved(image):
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.LANCZOS)


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file).convert("RGB")


def identities(images):
    return list(CopyFinder(Digests()).identities(map(Picture, images)).values())
