"""Merging a PEFT adapter into its base."""

from __future__ import annotations

import warnings
from typing import Any

import peft
import torch
import transformers

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.engine import Options
from latent_probes.encoders.sources import Source, read_json
from latent_probes.errors import ProbeError, listed, one_line


def _hosts(source: Source, config: Any) -> list[Any]:
    """The classes that the adapter may have been trained in. Its keys start with that class's own names."""
    recorded = (config.auto_mapping or {}).get("base_model_class")
    saved_as = read_json(source.folder / "config.json").get("architectures") or []
    names = [recorded, *saved_as, "AutoModel", "AutoModelForImageClassification"]
    return [getattr(transformers, name) for name in dict.fromkeys(names) if name and hasattr(transformers, name)]


def _merge(host: Any, source: Source, options: Options) -> Tensors:
    folder = str(source.adapter[0].parent)
    config = peft.PeftConfig.from_pretrained(folder)
    head = [t for key, t in weights.read_state(source.adapter).items() if key.endswith("classifier.weight")]
    base, info = host.from_pretrained(
        source.folder,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=options.trust_remote_code,
        **({"num_labels": len(head[0]), "ignore_mismatched_sizes": True} if head else {}),
    )
    config.task_type = None
    model = peft.PeftModel(base, config)
    loaded = model.load_adapter(folder, "default", torch_device="cpu")
    if loaded.unexpected_keys:
        raise ValueError(f"its weights match nothing in the base: {listed(loaded.unexpected_keys, 2)}")
    if loaded.missing_keys:
        raise ValueError(f"it is missing weights: {listed(loaded.missing_keys, 2)}")
    # What the base lacked was filled at random. It is left out, so that it is missed again later.
    return {k: v for k, v in model.merge_and_unload().state_dict().items() if k not in info["missing_keys"]}


def merged_state(source: Source, options: Options) -> Tensors:
    failures = []
    for host in _hosts(source, peft.PeftConfig.from_pretrained(str(source.adapter[0].parent))):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _merge(host, source, options)
        except (ValueError, RuntimeError) as error:
            failures.append(error)
    raise ProbeError(
        f"The adapter of {source.spec.text} does not fit its base ({one_line(failures[0])}). Give the base that it "
        "was trained on."
    ) from failures[0]
