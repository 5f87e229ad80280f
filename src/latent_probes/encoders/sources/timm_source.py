"""`timm:NAME`, `timm:ID` and `timm:FOLDER`."""

from __future__ import annotations

from typing import Any

from latent_probes.encoders.base import Backend, Encoder
from latent_probes.encoders.cache import digest, library_version
from latent_probes.encoders.checkpoint import needs_base_weights, open_checkpoint, with_overlay
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import TIMM, Location, ModelFiles, model_folder, require_library
from latent_probes.encoders.registry import PARTS, Opening, Source
from latent_probes.encoders.spec import Spec
from latent_probes.errors import ProbeError, did_you_mean


def _build(files: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.timm_models import build

    return build(files, options)


def _catalogue_entry(name: str) -> dict[str, Any]:
    """What timm's built-in list says of a model: the hub repository of its weights."""
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        hint = did_you_mean(name, [*timm.list_models(), *timm.list_pretrained()])
        raise ProbeError(f"timm has no model {name!r}.{hint} See timm.list_pretrained().")
    return {"repository": config.hf_hub_id}


def timm_files(spec: Spec, location: Location) -> ModelFiles:
    """The files of a timm folder or repository."""
    libraries = [require_library("timm", spec), "torchvision"]
    configs = location.files(["config.json"], "It is no timm model. Check the name.")
    weights = location.weights(TIMM) if needs_base_weights(spec) else []
    files = ModelFiles(spec, "timm_models", libraries, _build, location.folder, configs, weights, notes=location.notes)
    return with_overlay(files, TIMM)


def _open(spec: Spec, opening: Opening) -> Encoder:
    libraries = [require_library("timm", spec), "torchvision"]
    repository = spec.target.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if not spec.path and "/" not in repository:
        key = digest("catalogue", "timm", library_version("timm"), spec.target)
        entry = opening.store.json_value(key, lambda: _catalogue_entry(spec.target))  # importing timm is slow
        repository = entry["repository"]
        if not needs_base_weights(spec):
            files = ModelFiles(spec, "timm_models", libraries, _build, settings={"name": spec.target})
            return open_checkpoint(with_overlay(files, TIMM), opening)
        if not repository:
            raise ProbeError(f"timm has no trained weights for {spec.target}. Give {spec.text}+FILE.")
    return open_checkpoint(timm_files(spec, opening.location(spec, repository)), opening)


TIMM_MODELS = Source("timm", _open, "timm:NAME", takes=PARTS, locate=model_folder)
