"""The one runner: it measures the cells of a plan, and hands them to the judge."""

from __future__ import annotations

import shlex
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from latent_probes.common.version import __version__
from latent_probes.encoders.devices import choose_device, library_version
from latent_probes.encoders.engine import Options
from latent_probes.errors import EncoderError, IncomparableError, NotApplicableError, UnavailableError, listed
from latent_probes.experiments import show_answer
from latent_probes.gate.compare import compare
from latent_probes.gate.judge import judge, judge_cell
from latent_probes.gate.references import own_references
from latent_probes.measures.whole_gallery import Searcher
from latent_probes.options.settings import Settings
from latent_probes.probe import FromGallery, Probe, built_in_probes, is_built_in_probe
from latent_probes.results.merge import absorb
from latent_probes.results.model import Local, Results, RunInfo
from latent_probes.results.outputs import InputFiles
from latent_probes.results.publishing import published
from latent_probes.results.records import Findings, ProbeResult, SearchResult
from latent_probes.runner.catalogue import check_skipped
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.fix_command import fix_command
from latent_probes.runner.gallery_runs import GalleryRuns
from latent_probes.runner.input_files import input_files
from latent_probes.runner.kept import Kept
from latent_probes.runner.lineup import LineUp
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.runner.parity_runs import ParityRuns
from latent_probes.runner.plan import Plan
from latent_probes.runner.search import search
from latent_probes.runner.sheet import summarise
from latent_probes.runner.supply import Supply
from latent_probes.runner.trial_runs import TrialRuns
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from latent_probes.stimuli.trials import Grid, grid_to_json

_LIBRARIES = ("torch", "transformers", "numpy", "pillow", "scikit-learn", "hypothesis")
_MAY_BE_PACKED = (
    "The vectors of {} are whole numbers, and were scored as such. If they are packed bits, these scores are wrong: "
    "return np.unpackbits(codes.view(np.uint8), axis=1) * 2.0 - 1, whose cosine follows Hamming distance."
)


class Runner:
    def __init__(
        self, settings: Settings, *, worker: int = 0, threads: int | None = None, kept: Kept | None = None
    ) -> None:
        check_skipped(settings)
        self.settings, self.store = settings, settings.cache.open()
        options = Options(
            device=choose_device(settings.device, self.store, worker),
            dtype=settings.dtype,
            readout=settings.readout,
            trust_remote_code=settings.trust_remote_code,
            batch_size=settings.batch_size,
            threads=threads,
            seed=settings.seed,
            device_is_named=settings.device != "auto",
        )
        self.lineup = LineUp(settings, options, self.store)
        self.kept, self._supply = kept, Supply(settings.seed, kept)
        self._galleries = GalleryRuns(settings, self.lineup)
        self._trials = TrialRuns(settings, self.lineup, self._supply)
        self._started = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        self._asked: dict[str, Probe] = {}
        self._of_references: dict[tuple[str, str], Findings] = {}

    @property
    def options(self) -> Options:
        return self.lineup.options

    @cached_property
    def inputs(self) -> InputFiles:
        return input_files(self.settings)

    def _asker(self, probe: Probe) -> GalleryRuns | TrialRuns:
        return self._galleries if isinstance(probe.trial, FromGallery) else self._trials

    def check_data(self, probe: Probe) -> None:
        """Read the user's sample now, so that a bad file stops the run before any model is loaded."""
        self._asked[probe.id] = probe
        if (names := probe.measure.figure_names) is not None:
            self.settings.policy.require_figures(probe.id, names)
        with suppress(NotApplicableError):  # its cells will say so
            self._asker(probe).check(probe, self._in_baseline(probe.id, self.settings.columns[0].name))

    def photos_read(self) -> list[str]:
        """What `check_data` has read of the user's photos."""
        return [] if self.settings.photos is None else OwnPhotos.of(self.settings).what_was_read()

    def searcher(self, probe: Probe, name: str) -> Searcher:
        self._galleries.check(probe, None)
        return self._galleries.searcher(probe, name, None)

    def measure(self, probe: Probe, name: str, found: Findings) -> ProbeResult:
        """Score one cell into `found`. Where it is compared with another column of the run, that one's goes in too."""
        self.lineup.get(name)
        if name in self._references.values() or any(one.of == name for one in self.settings.compressed.values()):
            own = self._of_reference(probe, name)
            absorb(found, own)
            return next(result for result in own.results if result.encoder == name)
        return self._measure(probe, name, found)

    def _measure(self, probe: Probe, name: str, found: Findings) -> ProbeResult:
        old, reference = self._in_baseline(probe.id, name), self._references.get(name)
        with suppress(EncoderError, UnavailableError, NotApplicableError):  # the judge sees that it has no result
            if reference:
                absorb(found, self._of_reference(probe, reference))
                old = found.get(probe.id, reference)
                found.parity.append(self._parity.diagnosed(name, reference))
            elif packed := self.settings.compressed.get(name):
                old = self._of_reference(probe, packed.of).get(probe.id, packed.of)
        baseline, against = self.settings.baseline, self.settings.counterpart(name)
        if baseline and against and not self.kept:  # in training, only the weights change
            found.parity.append(self._parity.diagnosed(name, against, baseline.encoders[against]))
        result = self._score(probe, name, old, found)
        if reference and (agreement := self._parity.agreement(name, reference, probe.id)):
            found.agreements.append(agreement)
        return result

    @cached_property
    def _parity(self) -> ParityRuns:
        return ParityRuns(self.lineup)

    def _score(self, probe: Probe, name: str, old: ProbeResult | None, found: Findings) -> ProbeResult:
        probe.measure.check(self.lineup.get(name))
        evidence = Evidence(found.pictures, self.settings.show_photos)
        sheet = self._asker(probe).ask(probe, name, old, evidence, found)
        result = summarise(probe, name, sheet, found)
        result.fitted_queries = len(sheet.asked_photos & self.lineup.get(name).fitted_on)
        result.fix = fix_command(probe, result, self.lineup)
        result.built_in = is_built_in_probe(probe)
        if name not in self.settings.compressed:
            result.required = self.settings.policy.required_rate(probe.id, result.bar)
        if sheet.images and name == self.settings.policy.against:
            self._parity.keep(name, probe.id, sheet.images)
        if probe.showcase and self._is_shown_off(name):
            show_answer(self.lineup.get(name), name, probe.showcase, found)
        found.results.append(result)
        return result

    def _is_shown_off(self, name: str) -> bool:
        """A gate's page opens on its changes instead. The stand-in's answer comes from its claim."""
        info, settings = self.lineup.info(name), self.settings
        gated = settings.baseline or settings.policy.against or info.sweep or self.kept
        return not (gated or info.rests_on or info.stand_in)

    def _in_baseline(self, probe: str, name: str) -> ProbeResult | None:
        baseline, against = self.settings.baseline, self.settings.counterpart(name)
        return baseline.get(probe, against) if baseline and against else None

    @cached_property
    def _references(self) -> dict[str, str]:
        """Known once the columns of blocks have been added."""
        infos = {name: self.lineup.info(name) for name in self.lineup.columns}
        return {} if self.settings.baseline else own_references(infos, self.settings.policy.against)

    def _of_reference(self, probe: Probe, name: str) -> Findings:
        """In another worker or another order, a column that is compared with it may ask before its own turn."""
        if (probe.id, name) not in self._of_references:
            self.lineup.get(name)
            self._measure(probe, name, found := Findings())
            self._of_references[probe.id, name] = found
        return self._of_references[probe.id, name]

    def search(self, probe: Probe, name: str, found: Findings) -> SearchResult:
        settings = self.settings
        end = search(probe, self.lineup.get(name), budget=settings.search, seed=settings.seed)
        result = SearchResult(probe=probe.id, encoder=name, images=end.images, exhausted=end.exhausted)
        if end.failure:
            grid, scored = end.failure
            result.counterexample = Evidence(found.pictures, settings.show_photos).example(grid, scored)
            result.counterexample.replay = self._replay_command(probe, name, grid)
        found.searches.append(result)
        return result

    def is_searched(self, name: str) -> bool:
        """A search of a block or of compressed vectors would take forward passes of its own, so they have none."""
        return self.settings.search > 0 and not self.settings.rests_on(name)

    def needs_search(self, probe: Probe, name: str, found: Findings) -> bool:
        """Whether to search after measuring into `found`. A gate searches only where the probe got worse."""
        if probe.search is None or not self.is_searched(name):
            return False
        if not self.settings.is_gated:
            return True
        reference = self._references.get(name)
        old = found.get(probe.id, reference) if reference else self._in_baseline(probe.id, name)
        new = found.get(probe.id, name)
        with suppress(IncomparableError):
            return bool(old and new and compare(old, new, self.settings.policy).fails)
        return False

    def is_gated(self, probe: str, name: str) -> bool:
        """Whether the gate decides the outcome of this cell's test, in place of the verdict."""
        in_comparison = name in self._references or name in self._references.values()
        return in_comparison or probe in self.settings.policy.required or bool(self._in_baseline(probe, name))

    def _replay_command(self, probe: Probe, name: str, grid: Grid) -> str | None:
        settings, method, text = self.settings, probe.measure.replay_name, grid_to_json(grid)
        if method is None or text is None or name in self.lineup.in_memory:
            return None
        words = ["latent-probes", "replay", method, text, f"--probe-model={self.lineup.columns[name].spec}"]
        if settings.readout:
            words.append(f"--probe-readout={settings.readout}")
        if settings.dtype != "float32":
            words.append(f"--probe-dtype={settings.dtype}")
        if settings.seed:
            words.append(f"--probe-seed={settings.seed}")
        if settings.trust_remote_code:
            words.append("--probe-trust-remote-code")
        return shlex.join(words)

    def _results(self, plan: Plan, found: Findings, complete: bool) -> Results:
        settings = self.settings
        planned = [probe for probes in plan.job.cells.values() for probe in probes]
        versions = {name: version for name in _LIBRARIES if (version := library_version(name))}
        placed = list(self.lineup.placed.values()) or [self.options]
        run = RunInfo(
            versions={"latent-probes": __version__} | versions,
            device=", ".join(dict.fromkeys(options.device.partition(":")[0] for options in placed)),
            dtype=settings.dtype,
            seed=settings.seed,
            trials=settings.trials,
            max_trials=settings.max_trials if settings.auto else None,
            photo_trials=settings.photo_trials,
            search=settings.search,
            sampler=SAMPLER_VERSION,
            started=self._started,
            probe_tests=len(planned),
            deselected=sorted(set(plan.job.known).difference(planned)),
            jobs=[plan.job],
            saves_baseline=settings.save_baseline is not None,
            notes=plan.notes,
        )
        for gap in found.gaps:
            probe = self._asked.get(gap.probe) or built_in_probes().get(gap.probe)
            gap.question = probe.question if probe else ""
        shown = {*plan.job.cells, *map(self._references.get, plan.job.cells)}
        encoders = {n: found.encoders.get(n) or self.lineup.info(n) for n in self.lineup.columns if n in shown}
        if packed := [name for name, info in encoders.items() if info.may_be_packed]:
            run.notes = [*run.notes, _MAY_BE_PACKED.format(listed(packed))]
        results = Results.model_validate(dict(found) | {"encoders": encoders, "complete": complete, "run": run})
        results.local = Local(self.inputs)
        return published(results, [column.spec for column in settings.columns])

    def judged_cell(self, plan: Plan, found: Findings, probe: str, name: str) -> Results:
        """What the judge will say of one cell, so that its own test can fail."""
        results = self._results(plan, found.model_copy(update={"encoders": {}}), complete=True)
        results.results = [row for row in results.results if row.encoder in (name, self._references.get(name))]
        return judge_cell(results, self.settings.baseline, self.settings.policy, probe, name)

    def judged(self, plan: Plan, found: Findings, complete: bool = True) -> Results:
        return judge(self._results(plan, found, complete), self.settings.baseline, self.settings.policy)

    def close(self) -> None:
        self._supply.close()
        self.lineup.release()
        self.store.close()
