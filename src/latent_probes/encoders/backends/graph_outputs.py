"""Which of an export's outputs gives a readout."""

from __future__ import annotations

import re
from dataclasses import dataclass

import torch

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.errors import ProbeError, listed

_HIDDEN, _POOLER, _PROJECTED = "last_hidden_state", "pooler_output", "image_embeds"
_NO_IMAGE_VECTOR = re.compile(r"text|logit|prob|score|attention|hidden_states")


@dataclass(frozen=True)
class SortedOutputs:
    """By name, the outputs that are one vector for each image, and the last hidden state if there is one."""

    vectors: Tensors
    hidden: torch.Tensor | None

    @classmethod
    def of(cls, spec: str, outputs: Tensors, chosen: str, is_joint: bool) -> SortedOutputs:
        """`chosen` is the OUTPUT of BASE+FILE#OUTPUT."""
        if chosen and chosen not in outputs:
            raise ProbeError(f"{spec} has no output {chosen!r}. It has: {listed(outputs, 12)}.")
        names = [chosen] if chosen else [name for name in outputs if not _NO_IMAGE_VECTOR.search(name)]
        if is_joint and not chosen:  # an output of any other name may be the text's
            names = [name for name in names if re.search("im(a?g)|vis", name)]
        if not names:
            raise ProbeError(
                f"{spec} gives {listed(outputs)}, and none is known to be the image's vector. Export the encoder "
                "without its head, or name the output to read: BASE+FILE#OUTPUT."
            )
        usable = {name: outputs[name].float() for name in names}
        vectors = {name: out.flatten(1) for name, out in usable.items() if out[0].numel() == max(out.shape[1:])}
        states = [name for name in usable if name not in vectors and usable[name].ndim in (3, 4)]
        return cls(vectors, usable[_HIDDEN if _HIDDEN in states else states[0]] if states else None)

    def readouts(self, grid: torch.Tensor | None, usual: str | None, pooled_as: str | None) -> Tensors:
        """`usual` is the base's own readout, and `pooled_as` the one that its pooled output equals, if any does."""
        found: Tensors = {}
        if (hidden := self.hidden) is not None:
            tokens = hidden if hidden.ndim == 3 else hidden.flatten(2).mT
            found["mean"] = (tokens if grid is None else grid).flatten(1, -2).mean(dim=1)
            found |= {"cls": hidden[:, 0]} if hidden.ndim == 3 else {}
        if _PROJECTED in self.vectors:  # SigLIP has no projection, and gives its pooled output this name
            found["pooled" if usual == "pooled" and _POOLER not in self.vectors else "projected"] = self.vectors[
                _PROJECTED
            ]
        if _POOLER in self.vectors:
            found["pooled"] = self.vectors[_POOLER]
        if pooled_as and (same := found.get("pooled", found.get(pooled_as))) is not None:
            found = {"pooled": same, pooled_as: same} | found
        return found

    @property
    def unnamed(self) -> Tensors:
        """The vectors whose names do not say which readout they are."""
        return {name: vector for name, vector in self.vectors.items() if name not in (_POOLER, _PROJECTED)}
