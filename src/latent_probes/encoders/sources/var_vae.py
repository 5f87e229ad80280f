"""`var-vae[:FILE]`."""

from __future__ import annotations

from pathlib import Path

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.checkpoint import open_checkpoint
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec, local
from latent_probes.errors import ProbeError

REPOSITORY, FILE = "FoundationVision/var", "vae_ch160v4096z32.pth"


def _build(source: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.var_tokenizer import build

    return build(source, options)


def open_var_vae(spec: Spec, opening: Opening) -> Encoder:
    if spec.path:
        weights = [spec.path]
    elif spec.random:
        weights = []
    else:
        weights = opening.repository(REPOSITORY, frozen=True).files([FILE], "Give var-vae:FILE.")
    return open_checkpoint(ModelFiles(spec, "var_tokenizer", [], _build, weights=weights, is_tokenizer=True), opening)


def _locate(target: str, root: Path) -> Path:
    if not (file := local(target, root)) or not file.is_file():
        raise ProbeError(f"The checkpoint {target!r} of 'var-vae:{target}' is not a file. Check the path.")
    return file


VAR_VAE = Source("var-vae", open_var_vae, "var-vae[:FILE]", alone=True, takes=["random"], locate=_locate)
