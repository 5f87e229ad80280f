"""The probes that a run can select by id: the built-in ones, their twins, and those made from the user's data."""

from __future__ import annotations

from collections.abc import Iterable

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import TWIN_SUFFIX, Probe, built_in_probes, own_data_kinds
from latent_probes.runner.twins import twin_probe


def _skipped_twins(settings: Settings) -> set[str]:
    """Twins are recognised by their suffix, since the user's own probes have not been collected yet."""
    return {name for name in settings.skip if settings.twins and name.endswith(TWIN_SUFFIX)}


def check_skipped(settings: Settings, photos: PhotoLoader) -> None:
    """Refuse an unknown id in `--probe-skip`. The ini key may name probes on data that this run is not given."""
    if "skip" not in settings.flagged:
        return
    known = [probe.id for kind in own_data_kinds().values() for probe in kind.probes(settings, photos)]
    for name in settings.skip:
        if name not in known and name not in _skipped_twins(settings):
            raise ProbeError(
                f"--probe-skip {name} is no probe on your photos or pairs.{did_you_mean(name, known)} "
                "Leave out other probes with -m or -k."
            )


class ProbeRegistry:
    """A user's probe replaces a built-in one of the same id, so that a new release never takes a name from them."""

    def __init__(self, settings: Settings, photos: PhotoLoader, selection: str = "") -> None:
        """`selection` is the text by which the user chose tests, in which a probe may be named."""
        self._photos = photos if settings.twins and settings.photos is not None else None
        self._twins: dict[Probe, Probe] = {}
        self._replaced: list[Probe] = []
        self.notes: list[str] = []
        self.probes: dict[str, Probe] = dict(built_in_probes())
        self.probes |= {twin.id: twin for probe in self.probes.values() if (twin := self.twin_of(probe))}

        kinds = own_data_kinds()
        by_marker = {marker: kind.probes(settings, photos) for marker, kind in kinds.items()}
        on_data = {probe.id: probe for probes in by_marker.values() for probe in probes}
        baseline = settings.baseline.results if settings.baseline else []
        self.replace_built_ins([*on_data, *(result.probe for result in baseline if not result.built_in)])
        self.probes |= on_data

        #: The ids that are not run, but are known, so that a baseline that has them does not miss them.
        self.disabled = {name for kind in kinds.values() for name in kind.disabled(settings)}
        self.disabled |= on_data.keys() & set(settings.skip) | _skipped_twins(settings)
        requested = {*settings.policy.probes, *(result.probe for result in baseline)}
        for name in (name for kind in kinds.values() for name in kind.on_request):
            if name not in requested and name.partition(".")[2] not in selection:
                self.disabled.add(name)
        #: The probes to run on the user's data, by the marker of their family.
        self.own_data = {
            marker: [probe for probe in probes if probe.id not in self.disabled] for marker, probes in by_marker.items()
        }

    def twin_of(self, probe: Probe) -> Probe | None:
        """None unless the probe has a twin and the run asks for twins."""
        if self._photos and probe.twin and probe not in self._twins:
            self._twins[probe] = twin_probe(probe, self._photos)
        return self._twins.get(probe)

    def replace_built_ins(self, user_ids: Iterable[str]) -> None:
        """Drop the built-in probes, with their twins, whose ids the user's probes have."""
        for name in sorted(set(user_ids) & self.probes.keys()):
            if (probe := self.probes.pop(name, None)) is None:  # a twin that went with its probe
                continue
            self._replaced.append(probe)
            if (twin := self.twin_of(probe)) and self.probes.get(twin.id) is twin:
                self._replaced.append(self.probes.pop(twin.id))
            self.notes.append(f"{name} is your own probe, so the built-in one of that name is not run.")

    def is_replaced(self, probe: Probe) -> bool:
        return probe in self._replaced
