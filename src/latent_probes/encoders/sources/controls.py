"""`pixels` and `var`, which need no weights."""

from __future__ import annotations

from latent_probes.encoders.pixels import Pixels
from latent_probes.encoders.registry import Source
from latent_probes.encoders.stand_in import StandIn

PIXELS = Source("pixels", lambda spec, opening: Pixels(), "pixels", scheme=False, alone=True)
STAND_IN = Source("var", lambda _, run: StandIn(run.store, run.options.seed), "var", scheme=False, alone=True)
