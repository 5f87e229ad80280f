"""The trained image tokenizers: `var-vae[:FILE]`, and diffusers' VQModel as `vq:ID[/SUBFOLDER]` or `vq:FOLDER`."""

from __future__ import annotations

from pathlib import Path

from latent_probes.encoders.base import Backend, Encoder
from latent_probes.encoders.checkpoint import needs_base_weights, open_checkpoint
from latent_probes.encoders.devices import Options
from latent_probes.encoders.hub import FileNames, MissingFileError
from latent_probes.encoders.model_files import DIFFUSERS, ModelFiles, read_json, require_library
from latent_probes.encoders.registry import Opening, Source
from latent_probes.encoders.spec import HUB_ID, Spec, existing_path
from latent_probes.errors import ProbeError

_VAR_REPOSITORY, _VAR_FILE = "FoundationVision/var", "vae_ch160v4096z32.pth"
#: Where diffusers pipelines keep their VQModel.
_VQ_SUBFOLDERS = ("vqvae/", "movq/", "vqgan/", "vq_model/", "")


def _build_var(files: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.tokenizers import build_var

    return build_var(files, options)


def _open_var(spec: Spec, opening: Opening) -> Encoder:
    if spec.path:
        weights = [spec.path]
    elif spec.random:
        weights = []
    else:
        weights = opening.repository(_VAR_REPOSITORY, frozen=True).files([_VAR_FILE], "Give var-vae:FILE.")
    files = ModelFiles(spec, "var_tokenizer", [], _build_var, weights=weights, is_tokenizer=True)
    return open_checkpoint(files, opening)


def _locate_var(target: str, root: Path) -> Path:
    file = existing_path(target, root)
    if not file or not file.is_file():
        raise ProbeError(f"The checkpoint {target!r} of 'var-vae:{target}' is not a file. Check the path.")
    return file


def _build_vq(files: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.tokenizers import build_vq

    return build_vq(files, options)


def _open_vq(spec: Spec, opening: Opening) -> Encoder:
    libraries = [require_library("diffusers", spec)]
    parts = spec.target.split("/")
    subfolders = [f"{parts[2]}/"] if len(parts) > 2 and not spec.path else _VQ_SUBFOLDERS

    def choose(names: FileNames) -> list[str]:
        for subfolder in subfolders:
            if f"{subfolder}config.json" in names:
                return [f"{subfolder}config.json"]
        raise MissingFileError(f"{spec.target} holds no VQModel's config.json. Name its subfolder: vq:ID/SUBFOLDER.")

    location = opening.location(spec, "/".join(parts[:2]))
    [config_file] = location.fetch(choose)
    config = read_json(config_file)
    class_name = config.get("_class_name") or config.get("model_type")
    if class_name != "VQModel":
        raise ProbeError(
            f"{spec.text} holds a {class_name}, not a diffusers VQModel. Name the subfolder that holds one."
        )
    model = location.within("/".join(config_file.parent.relative_to(location.folder).parts))
    weights = model.weights(DIFFUSERS) if needs_base_weights(spec) else []
    # aMUSEd, and the pipelines modelled on it, give their VQModel pixels from 0 to 1. The others use -1 to 1.
    settings = {"lowest": 0 if config.get("lookup_from_codebook") else -1}
    files = ModelFiles(
        spec,
        "vq_tokenizer",
        libraries,
        _build_vq,
        folder=model.folder,
        configs=[config_file],
        weights=weights,
        settings=settings,
        notes=location.notes,
        is_tokenizer=True,
    )
    return open_checkpoint(files, opening)


def _locate_vq(target: str, root: Path) -> Path | None:
    folder = existing_path(target, root)
    if not folder and not HUB_ID.match(target):
        raise ProbeError(f"{target!r} of 'vq:{target}' is neither a folder nor a Hugging Face id. Check it.")
    return folder


VAR_VAE = Source("var-vae", _open_var, "var-vae[:FILE]", alone=True, takes=["random"], locate=_locate_var)
VQ = Source("vq", _open_vq, "vq:ID", takes=["random", "revision"], locate=_locate_vq)
