"""`timm:NAME`, `timm:ID` and `timm:FOLDER`."""

from __future__ import annotations

from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.encoders.checkpoint import open_checkpoint, wants_weights, with_overlay
from latent_probes.encoders.devices import library_version
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.locations import TIMM, Location, model_folder
from latent_probes.encoders.model_files import ModelFiles, need
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import PARTS, Source
from latent_probes.encoders.spec import Spec
from latent_probes.errors import ProbeError, did_you_mean


def _build(source: ModelFiles, options: Options) -> Backend:
    from latent_probes.encoders.backends.timm_models import build

    return build(source, options)


def _entry(name: str) -> dict[str, Any]:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        hint = did_you_mean(name, [*timm.list_models(), *timm.list_pretrained()])
        raise ProbeError(f"timm has no model {name!r}.{hint} See timm.list_pretrained().")
    return {"repository": config.hf_hub_id}


def timm_source(spec: Spec, location: Location) -> ModelFiles:
    libraries = [need("timm", spec), "torchvision"]
    configs = location.files(["config.json"], "It is no timm model. Check the name.")
    weights = location.weights(TIMM) if wants_weights(spec) else []
    source = ModelFiles(spec, "timm_models", libraries, _build, location.folder, configs, weights, notes=location.notes)
    return with_overlay(source, TIMM)


def open_timm(spec: Spec, opening: Opening) -> Encoder:
    libraries = [need("timm", spec), "torchvision"]
    repository = spec.target.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if not spec.path and "/" not in repository:
        key = digest("catalogue", "timm", library_version("timm"), spec.target)
        repository = opening.store.fact(key, lambda: _entry(spec.target))["repository"]  # asking imports torch
        if not wants_weights(spec):
            source = ModelFiles(spec, "timm_models", libraries, _build, facts={"name": spec.target})
            return open_checkpoint(with_overlay(source, TIMM), opening)
        if not repository:
            raise ProbeError(f"timm has no trained weights for {spec.target}. Give {spec.text}+FILE.")
    return open_checkpoint(timm_source(spec, opening.location(spec, repository)), opening)


TIMM_MODELS = Source("timm", open_timm, "timm:NAME", takes=PARTS, locate=model_folder)
