"""`vq:ID[/SUBFOLDER]` and `vq:FOLDER`."""

from __future__ import annotations

from pathlib import Path

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.checkpoint import open_checkpoint, wants_weights
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.hub import FileNames, MissingFileError
from latent_probes.encoders.locations import DIFFUSERS
from latent_probes.encoders.model_files import ModelFiles, need, read_json
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import HUB_ID, Spec, local
from latent_probes.errors import ProbeError

_SUBFOLDERS = ("vqvae/", "movq/", "vqgan/", "vq_model/", "")


def _build(source: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.vq_tokenizer import build

    return build(source, options)


def open_vq(spec: Spec, opening: Opening) -> Encoder:
    libraries = [need("diffusers", spec)]
    parts = spec.target.split("/")
    given = [] if spec.path else [f"{part}/" for part in parts[2:3]]

    def choose(names: FileNames) -> list[str]:
        for subfolder in given or _SUBFOLDERS:
            if f"{subfolder}config.json" in names:
                return [f"{subfolder}config.json"]
        raise MissingFileError(f"{spec.target} holds no VQModel's config.json. Name its subfolder: vq:ID/SUBFOLDER.")

    location = opening.location(spec, "/".join(parts[:2]))
    [config] = location.fetch(choose)
    settings = read_json(config)
    if (found := settings.get("_class_name") or settings.get("model_type")) != "VQModel":
        raise ProbeError(f"{spec.text} holds a {found}, not a diffusers VQModel. Name the subfolder that holds one.")
    model = location.within("/".join(config.parent.relative_to(location.folder).parts))
    weights = model.weights(DIFFUSERS) if wants_weights(spec) else []
    # aMUSEd, and the pipelines modelled on it, feed their VQModel 0 to 1. The others feed it -1 to 1.
    facts = {"lowest": 0 if settings.get("lookup_from_codebook") else -1}
    source = ModelFiles(spec, "vq_tokenizer", libraries, _build, model.folder, [config], weights, is_tokenizer=True)
    source.facts, source.notes = facts, location.notes
    return open_checkpoint(source, opening)


def _locate(target: str, root: Path) -> Path | None:
    if not (folder := local(target, root)) and not HUB_ID.match(target):
        raise ProbeError(f"{target!r} of 'vq:{target}' is neither a folder nor a Hugging Face id. Check it.")
    return folder


VQ = Source("vq", open_vq, "vq:ID", takes=["random", "revision"], locate=_locate)
