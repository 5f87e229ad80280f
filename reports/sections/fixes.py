"""`latent-probes fix`: the command for a failing probe, and a warning where a fix is scored on its training photos."""

from __future__ import annotations

from latent_probes.errors import listed
from latent_probes.reports.section import Command, Priority, Section, Urgency
from latent_probes.reports.selection import is_plain_search, measured
from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult


def section(results: Results) -> Section:
    """A fix is the next step for a single model with a bias. A plain search may fail its bar with no bias at all."""
    fixable = sorted((result for result in results.results if fix_command(results, result)), key=is_plain_search)
    steps: dict[int, Command] = {}
    for result in fixable[:1]:
        is_next = len(measured(results)) == 1 and not results.comparison and not is_plain_search(result)
        steps[Urgency.FOLLOW_UP if is_next else Urgency.OPTIONAL] = _command(results, result)
    return Section("fix", "", 110, opening={Priority.WARNINGS: _leakage_warnings(results)}, next_steps=steps)


def fix_command(results: Results, result: ProbeResult) -> str | None:
    """The cell's command, unless its encoder has regressed or has a known fault: that needs repair, not a map."""
    regressed = any(c.encoder == result.encoder and c.change == "regressed" and c.fails for c in results.comparison)
    return None if regressed or result.encoder in results.faults() else result.fix


def _command(results: Results, result: ProbeResult) -> Command:
    line = result.fix or ""
    whose = f" for {result.encoder}" if len(results.encoders) > 1 else ""
    intro = f"A linear map may fix {results.probe_label(result.probe)}{whose}."
    intro += " To try, with your own PATH:" if "=PATH" in line else " To try:"
    return Command(intro, line, models={"": result.encoder})


def _leakage_warnings(results: Results) -> list[str]:
    sentences = []
    for name in results.encoders:
        if leaked := [result for result in results.results if result.encoder == name and result.fitted_queries]:
            count, probes = max(result.fitted_queries for result in leaked), listed((r.probe for r in leaked), 3)
            sentences.append(
                f"The fix of {name} was fitted on {count:,} of the photos that it is asked about, so its figures on "
                f"{probes} are too high, and are not ranked. Judge it on other photos."
            )
    return sentences
