"""`--probe-layers`: each probe's score when the vector is read after each block of a model."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from latent_probes.errors import listed
from latent_probes.reports.section import LinePlot, LinePlots, Output, Point, Priority, Section, Series, Table
from latent_probes.reports.sections.sweeps import score_and_margin
from latent_probes.results.formatting import span
from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult

_MOST_MODELS_PLOTTED = 6
_HEADINGS = ["Probe", "Model", "Highest score at", "Its score", "The usual readout's"]
_NOTE = "The highest of many scores is a little flattering. Check the block that you choose at another --probe-seed."
_CAPTION = "Each probe's score, with its 95% interval, and its margin, when the model is read after each block."


@dataclass(frozen=True)
class DepthProfile:
    """One probe through the blocks of one model."""

    model: str
    probe: str
    by_block: dict[int, ProbeResult]
    #: The result with the model's usual readout.
    usual: ProbeResult | None

    @property
    def best_block(self) -> int:
        return max(self.by_block, key=lambda block: (self.by_block[block].score, self.by_block[block].margin))

    @property
    def best(self) -> ProbeResult:
        return self.by_block[self.best_block]


def section(results: Results) -> Section | None:
    profiles = _profiles(results)
    if not profiles:
        return None
    models = list(dict.fromkeys(profile.model for profile in profiles))[:_MOST_MODELS_PLOTTED]
    plots = [_plot(profile, name_model=len(models) > 1) for profile in profiles if profile.model in models]
    blocks = [Table(_HEADINGS, list(map(_row, profiles)), note=_NOTE), LinePlots("depth", _CAPTION, plots)]
    matching = [profile for profile in profiles if profile.probe == "patches.match"]
    opening = {Priority.PATCHES: _best_for_matching(matching), Priority.FINDINGS - 1: [_finding(results, profiles)]}
    return Section("depth", "Depth", 170, blocks, opening=opening, shown_in=Output.PAGE)


def _profiles(results: Results) -> list[DepthProfile]:
    by_block: dict[tuple[str, str], dict[int, ProbeResult]] = defaultdict(dict)
    for result in results.results:
        if block := results.encoders[result.encoder].block:
            by_block[block.of, result.probe][block.number] = result
    return [
        DepthProfile(model, probe, dict(sorted(blocks.items())), results.get(probe, model))
        for (model, probe), blocks in sorted(by_block.items())
    ]


def _best_for_matching(profiles: list[DepthProfile]) -> list[str]:
    """One sentence for the first few models. Their best block for patches is often not their last."""
    clauses = [
        f"block {profile.best_block} of {profile.model} ({profile.best.score:.2f}"
        + (f", against {profile.usual.score:.2f} for its output)" if profile.usual else ")")
        for profile in profiles
    ]
    return [f"Patches match best at {listed(clauses, 3)}."] if clauses else []


def _finding(results: Results, profiles: list[DepthProfile]) -> str:
    gains = [
        f"block {profile.best_block} of {profile.model} passes {results.probe_label(profile.probe)}"
        for profile in profiles
        if profile.usual and profile.usual.verdict != "pass" and profile.best.verdict == "pass"
    ]
    if not gains:
        return "No block passes a probe that the usual readout does not."
    return f"Where the usual readout does not, {'; '.join(gains[:3])}{', and more' if len(gains) > 3 else ''}."


def _row(profile: DepthProfile) -> list[str]:
    best = f"{profile.best.score:.2f} ({span(profile.best.interval)})"
    usual = f"{profile.usual.score:.2f}" if profile.usual else ""
    return [profile.probe, profile.model, f"block {profile.best_block}", best, usual]


def _plot(profile: DepthProfile, name_model: bool) -> LinePlot:
    series = score_and_margin(profile.by_block)
    if profile.usual:
        ends = [Point(block, profile.usual.score) for block in (min(profile.by_block), max(profile.by_block))]
        series.append(Series("the usual readout's score", ends, dashed=True))
    title = f"{profile.model}: {profile.probe}" if name_model else profile.probe
    return LinePlot(title, series, x_label="block", threshold=profile.best.bar)
