"""What a source has at hand while it opens a SPEC."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.engine import Options
from latent_probes.encoders.hub import Hub, Repository
from latent_probes.encoders.locations import Location
from latent_probes.encoders.spec import TRAINED, Spec


@dataclass(frozen=True)
class Opening:
    #: Where relative paths start.
    root: Path
    options: Options
    store: Cache
    hub: Hub
    #: Called before any weights are loaded.
    make_room: Callable[[], None]
    #: Another SPEC's encoder, which every column that rests on it shares.
    base: Callable[[Spec], Encoder]

    def encoder(self, spec: Spec, make: Callable[[], Any]) -> Encoder:
        """`make` returns what a `py:` factory does. It is called again if the model had to make room for another."""

        def made() -> Any:
            self.make_room()
            return make()

        return from_factory(spec.text, made, self.store, self.options)

    def repository(self, name: str, revision: str | None = None, *, frozen: bool = False) -> Location:
        return Location(name, Repository(self.hub, name, revision, frozen=frozen))

    def location(self, spec: Spec, repository: str = "") -> Location:
        if spec.path:
            return Location(spec.target, spec.path)
        name = repository or spec.target
        in_line_up = name in (model for model, _ in TRAINED.values()) and not spec.revision
        return self.repository(name, spec.revision, frozen=in_line_up)
