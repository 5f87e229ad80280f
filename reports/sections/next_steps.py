"""What to do next: the remedy for a failure, or else the usual step after a run of this kind."""

from __future__ import annotations

import shlex
from collections import defaultdict
from statistics import fmean

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.encoders.spec import LINE_UP
from latent_probes.errors import listed
from latent_probes.reports.section import Command, Section, Urgency
from latent_probes.reports.selection import has_failed, is_plain_search, measured, without_controls
from latent_probes.results.formatting import NOTHING_MEASURED, more_trials
from latent_probes.results.results import Results
from latent_probes.results.schema import Comparison

_ACCEPT = "latent-probes accept RESULTS BASELINE"


def section(results: Results) -> Section:
    fails = has_failed(results)
    step = _remedy(results) if fails else _usual_step(results)
    return Section("next", "", 105, next_steps={Urgency.REMEDY if fails else Urgency.USUAL: step} if step else {})


def _remedy(results: Results) -> Command | None:
    """None where the reason for the failure gives its own remedy, as that of an error or a wiring fault does."""
    if not results.complete or results.faults() or any(gap.status == "error" for gap in results.gaps):
        return None
    failing = [c for c in results.comparison if c.fails and c.trials]
    if worse := [c for c in failing if c.change in ("regressed", "shifted")]:
        return None if results.sweeps else _keep_or_accept(results, worse)
    if undecided := [c for c in failing if c.change == "undecided"]:
        return Command(_too_few_trials(results, undecided), "")
    unmet = [result for result in results.results if result.falls_short]
    if unmet and all(result.score > (result.required or 0) for result in unmet):
        return Command(f"The score is above the required rate. To show that, run it {more_trials(unmet[0])}.", "")
    inapplicable = [gap for gap in results.gaps if gap.status == "not-applicable"]
    if inapplicable and results.gate and NOTHING_MEASURED in results.gate.reasons:
        gap = inapplicable[0]
        cause = f"{gap.probe} does not apply to {results.label(gap.encoder)}: {gap.reason.rstrip('.')}"
        return Command(f"{cause}. Choose other probes, or another encoder.", "")
    return None


def _keep_or_accept(results: Results, worse: list[Comparison]) -> Command:
    """A shift that comes with a gain is not advised against, since that is what a working fix does."""
    against = results.run.against
    start = f"Keep {results.label(against) if against else 'the old checkpoint'}, or, if the change is meant,"
    if all(c.change == "shifted" and c.figures and c.figures[0].ruling == "improved" for c in worse):
        start = "No probe regressed. If the shift is meant, as it is after a fix,"
    return Command(f"{start} widen --probe-tolerance.", "") if against else Command(f"{start} accept it:", _ACCEPT)


def _too_few_trials(results: Results, undecided: list[Comparison]) -> str:
    """Each way to get more trials, with the probes that need it."""
    by_remedy: dict[str, dict[str, None]] = defaultdict(dict)
    enough = max(GATE_TRIALS, *(2 * c.trials for c in undecided))
    for comparison in undecided:
        if result := results.get(comparison.probe, comparison.encoder):
            by_remedy[more_trials(result, enough)][comparison.probe] = None
    action = "Record the baseline again" if results.run.has_baseline else "Run again"
    return " ".join(
        f"Too few trials to rule out a regression on {listed(probes, 2)}. {action} {remedy}."
        for remedy, probes in by_remedy.items()
    )


def _usual_step(results: Results) -> Command | None:
    """From drawings to the user's photos, from there to a ranking or a baseline, and from a gate to the next one."""
    models = without_controls(results, measured(results))
    if not models or results.run.saves_baseline:
        return None
    if results.run.has_baseline:
        return Command("Once this checkpoint ships, make it the baseline:", _ACCEPT)
    if not results.comparison and (on_photos := _try_on_photos(results, models)):
        return on_photos
    if results.run.against and not (results.ranking or results.probe_leads):  # nobody leads, as the gate hoped
        return None
    if len(models) > 1:
        return Command("To see who leads on each probe, and by how much:", "latent-probes rank RESULTS")
    intro = "To gate later checkpoints against this one"
    if not any(result.sequential for result in results.results):
        return Command(f"{intro}, keep it as a baseline:", _ACCEPT)
    if search := next(filter(is_plain_search, results.results), None):  # the others stopped too early to gate on
        return Command(f"{intro}, keep its search as a baseline:", f"{_ACCEPT} --only {shlex.quote(search.probe)}")
    return Command(f"{intro}, add --probe-save-baseline probe-baseline.json.", "")


def _try_on_photos(results: Results, models: list[str]) -> Command | None:
    """For a run without photos, the search with its best model."""
    best = max(models, key=lambda name: fmean(r.score for r in results.results if r.encoder == name))
    spec = results.encoders[best].spec
    is_loadable = spec in LINE_UP or "/" in spec or ":" in spec  # a model in memory has only the name of its class
    if not is_loadable or any(result.on_photos for result in results.results):
        return None
    line = shlex.join(["latent-probes", "run", "-m", "photos", f"--probe-model={spec}", "--probe-photos=PATH"])
    return Command("To search your own photos, with a folder for each class in PATH:", line, {"": best})
