"""`var-vae[:FILE]`."""

from __future__ import annotations

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.checkpoint import Opening, open_checkpoint
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.source import Source
from latent_probes.encoders.sources import opens
from latent_probes.encoders.spec import Spec

REPOSITORY, FILE = "FoundationVision/var", "vae_ch160v4096z32.pth"


def _build(source: Source, options: Options) -> Backend:
    from latent_probes.encoders.backends.var_tokenizer import build

    return build(source, options)


@opens("var-vae")
def open_var_vae(spec: Spec, opening: Opening) -> Encoder:
    if spec.path:
        weights = [spec.path]
    elif spec.random:
        weights = []
    else:
        weights = opening.repository(REPOSITORY, frozen=True).files([FILE], "Give var-vae:FILE.")
    return open_checkpoint(Source(spec, "var_tokenizer", [], _build, weights=weights), opening)
