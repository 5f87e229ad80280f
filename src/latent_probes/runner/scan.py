"""Running the scan on one encoder's plain search, and storing its findings with their pictures and commands."""

from __future__ import annotations

import logging
import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.data.tables import heading_key
from latent_probes.measures.displays import Strip, Tile
from latent_probes.measures.gallery import Searcher
from latent_probes.numerics.distances import Array
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.schema import SCANNED_PROBE, NextStep, PartialResults, ProbeResult, ScanSummary
from latent_probes.runner.commands import cell_flags, fix_command
from latent_probes.runner.encoder_pool import EncoderPool
from latent_probes.runner.examples import ExampleBuilder
from latent_probes.scan.classes import confused_pairs, worst_classes
from latent_probes.scan.findings import Finding, scan
from latent_probes.scan.search import Search

_log = logging.getLogger("latent_probes")


def is_scanned(result: ProbeResult, pool: EncoderPool) -> bool:
    """Blocks and compressed columns are not: they would repeat their model's findings many times over."""
    is_plain_search = result.probe == SCANNED_PROBE and result.gallery is not None and result.gallery.plain
    return is_plain_search and not pool.info(result.encoder).parent


@dataclass(frozen=True)
class ScanJob:
    """All that a scan needs. It holds vectors and no model, so it can be run after the weights have changed."""

    encoder: str
    gallery: Gallery
    query_vectors: Array
    gallery_vectors: Array
    settings: Settings
    #: The words of a command that searches the same photos with the same model, and the command that fits a fix.
    run_again: list[str] | None
    fix: str | None

    @classmethod
    def of(cls, probe: Probe, result: ProbeResult, searcher: Searcher, pool: EncoderPool) -> ScanJob:
        run_again, fix, vectors = None, None, searcher.vectors
        if result.encoder not in pool.in_memory and isinstance(pool.settings.photos, Path):
            run_again = ["latent-probes", "run", "-m", "photos", *cell_flags(probe, result, pool)]
            fix = fix_command(probe, result, pool)
        gallery, settings = searcher.gallery, pool.settings
        return cls(result.encoder, gallery, vectors.queries[None], vectors.photos, settings, run_again, fix)

    def run(self) -> PartialResults:
        """It never raises, since nobody asked for the scan and the run does not depend on it."""
        summary = ScanSummary(encoder=self.encoder)
        try:
            with np.errstate(all="ignore"):
                return self._run(summary)
        except Exception as error:
            _log.debug("The scan of %s failed.", self.encoder, exc_info=True)
            summary.skipped = f"it met a {type(error).__name__} on these photos"  # the message may quote a cell
            return PartialResults(scans=[summary])

    def _run(self, summary: ScanSummary) -> PartialResults:
        search = Search.of(self.gallery, self.query_vectors, self.gallery_vectors)
        summary.classes, summary.confused = worst_classes(search), confused_pairs(search)
        outcome = scan(self.encoder, search, self.gallery.spare_headings, self.gallery.digests)
        summary.tested, summary.passed_over, summary.skipped = outcome.tested, outcome.passed_over, outcome.skipped

        results = PartialResults(scans=[summary], scan=[finding.row for finding in outcome.findings])
        examples = ExampleBuilder(results.pictures, self.settings.show_photos)
        for finding in outcome.findings:
            strips = [Strip(caption, list(map(self._tile, records))) for caption, records in finding.ends.items()]
            finding.row.ends, finding.row.steps = list(map(examples.from_strip, strips)), self._steps(finding)
        return results

    def _tile(self, record: PhotoRecord) -> Tile:
        return Tile(record.label, record.row, partial(self.gallery.digests.image, record.photo))

    def _steps(self, finding: Finding) -> list[NextStep]:
        name = finding.row.name or ""
        if finding.row.group and not self._can_group_by(name):
            return [NextStep(purpose="group")]
        if finding.row.group:
            return [self._run_with("group", "--probe-column", f"group={name}")]
        steps = [self._run_with("confirm", "--probe-changes", finding.change)] if finding.change else []
        is_gated = heading_key(name) in map(heading_key, self.settings.by)
        if finding.has_subgroups and not is_gated and self._can_split_by(name):
            return [*steps, self._run_with("gate", "--probe-by", name)]
        return [*steps, NextStep(purpose="fix", command=self.fix)]

    def _run_with(self, purpose: str, flag: str, value: str) -> NextStep:
        command = shlex.join([*self.run_again, f"{flag}={value}"]) if self.run_again else None
        return NextStep.model_validate({"purpose": purpose, "flag": shlex.join([flag, value]), "command": command})

    def _is_filled_in(self, column: str) -> bool:
        records = self.gallery.queries + self.gallery.photos
        return all(record.value(column) for record in records) and not records[0].metadata.has_blank(column)

    def _can_group_by(self, column: str) -> bool:
        """The column would replace the present groups, so it must not split any of them."""
        pairs = {(record.group, record.value(column)) for record in self.gallery.queries + self.gallery.photos}
        return self._is_filled_in(column) and len(pairs) == len({group for group, _ in pairs})

    def _can_split_by(self, name: str) -> bool:
        """`--probe-by` refuses a column with a blank cell, and an attribute that has all the photos in one bin."""
        if name in self.gallery.spare_headings:
            return self._is_filled_in(name)
        records = self.gallery.queries + self.gallery.photos
        return len({self.gallery.digests.attributes(record.photo).bin(name) for record in records}) > 1
