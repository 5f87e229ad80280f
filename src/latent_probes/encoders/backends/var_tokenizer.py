"""`var-vae`: VAR's tokenizer, at the width that its weights have."""

from __future__ import annotations

import torch

from latent_probes.encoders.backends import weights
from latent_probes.encoders.backends.quantizers import QuantizerBackend
from latent_probes.encoders.backends.runtime import place
from latent_probes.encoders.backends.state_files import read_state
from latent_probes.encoders.backends.var_network import VarVae
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.errors import ProbeError, listed

_FIRST, _COUNTER = "encoder.conv_in.weight", "quantize.ema_vocab_hit_SV"


class VarBackend(QuantizerBackend):
    def quantize(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
        latent = self.model.encode(pixels)
        maps = self.model.quantize(latent)
        return latent, maps, self.model.quantize.latent(maps)

    def reconstruct(self, maps: list[torch.Tensor]) -> torch.Tensor:
        return self.model.decode(maps)


def _from_file(source: ModelFiles) -> VarVae:
    spec = source.spec.text
    with torch.device("meta"):
        own = VarVae(32).state_dict()
    state = weights.unwrap(read_state(source.weights), own, spec).inside
    if _FIRST not in state or len(state[_FIRST]) % 32:
        raise ProbeError(
            f"{spec} is not VAR's VQ-VAE: it has no {_FIRST} with a multiple of 32 channels, and its keys start "
            f"{listed(state, 3)}. For a diffusers VQModel, use vq:FOLDER."
        )
    model = VarVae(len(state[_FIRST]))
    if not source.spec.random:
        state[_COUNTER] = model.state_dict()[_COUNTER]  # a usage counter, whose shape varies
        if extra := [key for key in state if key not in own]:
            raise ProbeError(f"{spec} has weights that VAR's VQ-VAE lacks: {listed(extra, 3)}. Check the file.")
        weights.load_exactly(model, state, spec)
    return model


def build(source: ModelFiles, options: Options) -> VarBackend:
    model = place(_from_file(source) if source.weights else VarVae(), options)
    return VarBackend(model, model.quantize.embedding.weight, -1, options)
