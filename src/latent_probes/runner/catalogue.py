"""The probes that a run can ask for by id. A name that a release adds never takes one from a user."""

from __future__ import annotations

from collections.abc import Iterable

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe, built_in_probes, own_data_kinds

#: The first release's ids, which no user's probe can have had. Later ones give way, so this list never grows.
RESERVED = (
    *("analogy.colour", "hue.transfer", "counting.transfer", "counting.equal_area", "lighting.transfer"),
    *("spatial.invariance", "heatmap.confined", "clusters.by_class", "substitution.local", "photos.by_class"),
)


def check_skipped(settings: Settings) -> None:
    """The ini file may name a probe on data that this run is not given, so only a flag is checked."""
    if "skip" not in settings.flagged:
        return
    known = [probe.id for kind in own_data_kinds().values() for probe in kind.probes(settings)]
    for name in settings.skip:
        if name not in known:
            raise ProbeError(
                f"--probe-skip {name} is no probe on your photos or pairs.{did_you_mean(name, known)} "
                "Leave out other probes with -m or -k."
            )


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        kinds = own_data_kinds()
        #: The probes on the user's data, by the marker of their kind.
        self.own_data = {marker: kind.probes(settings) for marker, kind in kinds.items()}
        self.probes: dict[str, Probe] = dict(built_in_probes())
        self.notes: list[str] = []
        self._displaced: list[Probe] = []
        from_data = [probe for probes in self.own_data.values() for probe in probes]
        old = settings.baseline.results if settings.baseline else []
        self.give_way_to([probe.id for probe in from_data] + [r.probe for r in old if not r.built_in])
        self.probes |= {probe.id: probe for probe in from_data}
        #: Known, so that a baseline that has them does not miss them, but not run.
        self.switched_off = {name for kind in kinds.values() for name in kind.idle(settings)}
        self.switched_off |= {probe.id for probe in from_data if probe.id in settings.skip}
        for probes in self.own_data.values():
            probes[:] = [probe for probe in probes if probe.id not in self.switched_off]

    def give_way_to(self, users: Iterable[str]) -> None:
        for name in sorted(set(users).difference(RESERVED).intersection(self.probes)):
            self._displaced.append(self.probes.pop(name))
            self.notes.append(f"{name} is your own probe, so the built-in one of that name is not run.")

    def has_given_way(self, probe: Probe) -> bool:
        return probe in self._displaced
