"""The probes that a run can ask for by id. A name that a release adds never takes one from a user."""

from __future__ import annotations

from collections.abc import Iterable

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.settings import Settings
from latent_probes.probe import TWIN_SUFFIX, Probe, built_in_probes, own_data_kinds
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.runner.twins import twin_probe

#: The first release's ids, which no user's probe can have had. Later ones give way, so this list never grows.
RESERVED = (
    *("analogy.colour", "hue.transfer", "counting.transfer", "counting.equal_area", "lighting.transfer"),
    *("spatial.invariance", "heatmap.confined", "clusters.by_class", "substitution.local", "photos.by_class"),
)


def _skipped_twins(settings: Settings) -> set[str]:
    """Known by their names alone, since the user's own probes are not collected yet."""
    return {name for name in settings.skip if settings.twins and name.endswith(TWIN_SUFFIX)}


def check_skipped(settings: Settings) -> None:
    """The ini file may name a probe on data that this run is not given, so only a flag is checked."""
    if "skip" not in settings.flagged:
        return
    known = [probe.id for kind in own_data_kinds().values() for probe in kind.probes(settings)]
    for name in settings.skip:
        if name not in known and name not in _skipped_twins(settings):
            raise ProbeError(
                f"--probe-skip {name} is no probe on your photos or pairs.{did_you_mean(name, known)} "
                "Leave out other probes with -m or -k."
            )


class Catalogue:
    def __init__(self, settings: Settings, selection: str = "") -> None:
        """`selection` is the text by which the user chose tests, in which a probe may be named."""
        kinds = own_data_kinds()
        #: The probes on the user's data, by the marker of their kind.
        self.own_data = {marker: kind.probes(settings) for marker, kind in kinds.items()}
        self.probes: dict[str, Probe] = dict(built_in_probes())
        self._photos = OwnPhotos.of(settings) if settings.twins and settings.photos is not None else None
        self._twins: dict[Probe, Probe] = {}
        self.probes |= {twin.id: twin for probe in self.probes.values() if (twin := self.twin_of(probe))}
        self.notes: list[str] = []
        self._displaced: list[Probe] = []
        from_data = [probe for probes in self.own_data.values() for probe in probes]
        old = settings.baseline.results if settings.baseline else []
        self.give_way_to([probe.id for probe in from_data] + [r.probe for r in old if not r.built_in])
        self.probes |= {probe.id: probe for probe in from_data}
        #: Known, so that a baseline that has them does not miss them, but not run.
        self.switched_off = {name for kind in kinds.values() for name in kind.idle(settings)}
        self.switched_off |= {probe.id for probe in from_data if probe.id in settings.skip} | _skipped_twins(settings)
        wanted = {*settings.policy.probes, *(result.probe for result in old)}
        on_request = {name for kind in kinds.values() for name in kind.on_request} - wanted
        self.switched_off |= {name for name in on_request if name.partition(".")[2] not in selection}
        for probes in self.own_data.values():
            probes[:] = [probe for probe in probes if probe.id not in self.switched_off]

    def twin_of(self, probe: Probe) -> Probe | None:
        """Its twin, if it has one and the run asks for twins."""
        if self._photos and probe.twin and probe not in self._twins:
            self._twins[probe] = twin_probe(probe, self._photos)
        return self._twins.get(probe)

    def give_way_to(self, users: Iterable[str]) -> None:
        """A twin goes with its probe."""
        for name in sorted(set(users).difference(RESERVED)):
            if (probe := self.probes.pop(name, None)) is None:
                continue
            self._displaced.append(probe)
            if (twin := self.twin_of(probe)) and self.probes.get(twin.id) is twin:
                self._displaced.append(self.probes.pop(twin.id))
            self.notes.append(f"{name} is your own probe, so the built-in one of that name is not run.")

    def has_given_way(self, probe: Probe) -> bool:
        return probe in self._displaced
