"""The one runner: it measures the cells of a plan, and hands the results to the judge."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from latent_probes.common.version import __version__
from latent_probes.encoders.cache import library_version
from latent_probes.encoders.devices import Options, choose_device
from latent_probes.encoders.engine import InputCache
from latent_probes.errors import IncomparableError, NotApplicableError
from latent_probes.experiments import record_analogy_answer
from latent_probes.gate.compare import compare
from latent_probes.gate.judge import judge, judge_cell
from latent_probes.measures.gallery import Searcher
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import Probe, built_in_probes
from latent_probes.results.merge import absorb
from latent_probes.results.outputs import InputFiles
from latent_probes.results.publishing import published
from latent_probes.results.results import Results, RunInfo, UnsavedState
from latent_probes.results.schema import PartialResults, ProbeResult, SearchResult
from latent_probes.runner.commands import fix_command, replay_command
from latent_probes.runner.counterexamples import find_counterexample
from latent_probes.runner.encoder_pool import EncoderPool
from latent_probes.runner.eval_cache import EvalCache, TrialCache
from latent_probes.runner.examples import ExampleBuilder
from latent_probes.runner.gallery import GalleryRunner
from latent_probes.runner.parity import ParityChecker
from latent_probes.runner.plan import Plan, input_files
from latent_probes.runner.references import ReferenceResults
from latent_probes.runner.registry import ProbeRegistry, check_skipped
from latent_probes.runner.scan import ScanJob, is_scanned
from latent_probes.runner.trials import TrialRunner
from latent_probes.stimuli.sampler import SAMPLER_VERSION

_LIBRARIES = ("torch", "transformers", "numpy", "pillow", "hypothesis")


class Runner:
    """A cell is one probe on one column. Each call adds what it measures to `partial`, the results of one test."""

    def __init__(
        self, settings: Settings, *, worker: int = 0, threads: int | None = None, training: EvalCache | None = None
    ) -> None:
        """`training` holds what the earlier evaluations of a training run have loaded."""
        self.settings, self.training = settings, training
        self._cache = training or EvalCache(InputCache(), TrialCache(remember=False))
        self.photos = self._cache.photos = self._cache.photos or PhotoLoader(settings)
        check_skipped(settings, self.photos)
        self.store = settings.cache.open()
        self.options = Options(
            device=choose_device(settings.device, self.store, worker),
            dtype=settings.dtype,
            readout=settings.readout,
            trust_remote_code=settings.trust_remote_code,
            batch_size=settings.batch_size,
            threads=threads,
            seed=settings.seed,
            device_is_named=settings.device != "auto",
        )
        self.pool = EncoderPool(settings, self.options, self.store)
        self._galleries = GalleryRunner(settings, self.pool, self.photos)
        self._trials = TrialRunner(settings, self.pool, self._cache.trials)
        self._parity = ParityChecker(self.pool, diagnoses=training is None)  # in training only the weights change
        self._references = ReferenceResults(settings, self._measure)
        self._started = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        self._probes: dict[str, Probe] = {}

    @cached_property
    def inputs(self) -> InputFiles:
        return input_files(self.settings)

    def registry(self, selection: str = "") -> ProbeRegistry:
        return ProbeRegistry(self.settings, self.photos, selection)

    def check_all_data(self, probes: Collection[Probe]) -> None:
        """`check_data` for every probe of a plan."""
        self.photos.labels_are_optional = any(not p.searches_gallery and p.source.takes_unlabelled for p in probes)
        for probe in probes:
            self.check_data(probe)

    def check_data(self, probe: Probe) -> None:
        """Read the probe's photos now, so that a bad file stops the run before any model is loaded."""
        self._probes[probe.id] = probe
        if probe.measure.figure_names is not None:
            self.settings.policy.require_figures(probe.id, probe.measure.figure_names)
        with suppress(NotApplicableError):  # its cells will report that
            self._runner_for(probe).check(probe, self._references.in_baseline(probe.id, self.settings.columns[0].name))

    def searcher(self, probe: Probe, column: str) -> Searcher:
        return self._galleries.searcher(probe, column, None)

    def measure(self, probe: Probe, column: str, partial: PartialResults) -> ProbeResult:
        """Measure one cell, unless another column has needed it already."""
        return self._references.measure_once(probe, column, partial)

    def _measure(self, probe: Probe, column: str, partial: PartialResults) -> ProbeResult:
        encoder = self.pool.get(column)
        reference = self._references.of(probe, column, partial)
        self._parity.diagnose(column, partial)
        probe.measure.check(encoder)

        measurement = self._runner_for(probe).measure(probe, column, reference, self._examples(partial))
        result = measurement.add_to(partial, self._cache.manifests)
        result.fitted_queries = len(measurement.query_ids & encoder.fitted_on)
        result.fix = fix_command(probe, result, self.pool) if result.verdict == "fail" else None

        self._scan(probe, result, reference, partial)
        self._parity.compare_vectors(probe.id, column, measurement.images, partial)
        self._answer_showcase(probe, column, partial)
        return result

    def _examples(self, partial: PartialResults) -> ExampleBuilder:
        return ExampleBuilder(partial.pictures, self.settings.show_photos)

    def _scan(self, probe: Probe, result: ProbeResult, reference: ProbeResult | None, partial: PartialResults) -> None:
        """Look for biases in the vectors of the plain search."""
        if not is_scanned(result, self.pool):
            return
        job = ScanJob.of(probe, result, self._galleries.searcher(probe, result.encoder, reference), self.pool)
        if self.training:  # the monitor runs it, for the first and the last step only
            self.training.scan = job
        else:
            absorb(partial, job.run())

    def _answer_showcase(self, probe: Probe, column: str, partial: PartialResults) -> None:
        """Not in a gate, whose page opens on its changes, nor for the stand-in, whose answer comes from its claim."""
        info, settings = self.pool.info(column), self.settings
        is_gate = settings.baseline or settings.policy.against or info.sweep or self.training
        if probe.showcase and not (is_gate or info.parent or info.stand_in):
            record_analogy_answer(self.pool.get(column), column, probe.showcase, partial)

    def _runner_for(self, probe: Probe) -> GalleryRunner | TrialRunner:
        return self._galleries if probe.searches_gallery else self._trials

    def is_gated(self, probe_id: str, column: str) -> bool:
        """Whether the gate, rather than the verdict, decides the outcome of this cell's test."""
        return probe_id in self.settings.policy.required or self._references.is_compared(probe_id, column)

    def search(self, probe: Probe, column: str, partial: PartialResults) -> SearchResult:
        """Look for the simplest trial that the column fails."""
        settings = self.settings
        outcome = find_counterexample(probe, self.pool.get(column), budget=settings.search, seed=settings.seed)
        result = SearchResult(probe=probe.id, encoder=column, images=outcome.images, exhausted=outcome.exhausted)
        if outcome.failure:
            grid, scored = outcome.failure
            result.counterexample = self._examples(partial).from_trial(grid, scored)
            result.counterexample.replay = replay_command(probe, column, grid, self.pool)
        partial.searches.append(result)
        return result

    def is_searched(self, column: str) -> bool:
        """Blocks and compressed columns get no counterexample search, which would cost forward passes of its own."""
        return self.settings.search > 0 and not self.settings.parent(column)

    def needs_search(self, probe: Probe, column: str, partial: PartialResults) -> bool:
        """Whether to look for a counterexample after measuring. A gate looks only where the probe got worse."""
        if probe.search is None or not self.is_searched(column):
            return False
        if not self.settings.is_gated:
            return True
        old, new = self._references.of(probe, column, PartialResults()), partial.get(probe.id, column)
        with suppress(IncomparableError):
            return bool(old and new and compare(old, new, self.settings.policy).fails)
        return False

    def judged(self, plan: Plan, partial: PartialResults, complete: bool = True) -> Results:
        return judge(self._results(plan, partial, complete), self.settings.baseline, self.settings.policy)

    def judged_cell(self, plan: Plan, partial: PartialResults, probe_id: str, column: str) -> Results:
        """The judge's ruling on one cell, so that its test can fail while the run goes on."""
        results = self._results(plan, partial.model_copy(update={"encoders": {}}), complete=True)
        compared = column, self._references.in_run.get(column)
        results.results = [row for row in results.results if row.encoder in compared]
        return judge_cell(results, self.settings.baseline, self.settings.policy, probe_id, column)

    def _results(self, plan: Plan, partial: PartialResults, complete: bool) -> Results:
        for gap in partial.gaps:
            if probe := self._probes.get(gap.probe) or built_in_probes().get(gap.probe):
                gap.question, gap.topic = probe.question, probe.heading
        gated = [column for column in plan.job.cells if column in self._references.gated]
        shown = {*plan.job.cells, *map(self._references.in_run.get, gated)}
        encoders = {
            name: partial.encoders.get(name) or self.pool.info(name) for name in self.pool.columns if name in shown
        }
        run = self._run_info(plan)
        results = Results.model_validate(dict(partial) | {"encoders": encoders, "complete": complete, "run": run})
        results.local = UnsavedState(self.inputs)
        return published(results, [column.spec for column in self.settings.columns])

    def _run_info(self, plan: Plan) -> RunInfo:
        settings = self.settings
        planned = [probe for probes in plan.job.cells.values() for probe in probes]
        versions = {name: version for name in _LIBRARIES if (version := library_version(name))}
        devices = [options.device for options in self.pool.in_memory_options.values()] or [self.options.device]
        return RunInfo(
            versions={"latent-probes": __version__} | versions,
            device=", ".join(dict.fromkeys(device.partition(":")[0] for device in devices)),
            dtype=settings.dtype,
            seed=settings.seed,
            trials=settings.trials,
            max_trials=settings.max_trials if settings.auto else None,
            photo_trials=settings.photo_trials,
            search=settings.search,
            sampler=SAMPLER_VERSION,
            started=self._started,
            commit=settings.revision.commit,
            branch=settings.revision.branch,
            probe_tests=len(planned),
            deselected=sorted(set(plan.job.known).difference(planned)),
            jobs=[plan.job],
            saves_baseline=settings.save_baseline is not None,
            notes=plan.notes,
        )

    def close(self) -> None:
        self._trials.close()
        self.pool.release()
        self.store.close()
