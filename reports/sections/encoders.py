"""What the encoders can and cannot do, in words, and how each was run."""

from __future__ import annotations

from collections import Counter

from latent_probes.errors import listed
from latent_probes.reports.section import Details, DotPlot, Output, Priority, Section, Table
from latent_probes.reports.selection import measured, valid_results, without_controls
from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult

_MOST_PLOTTED = 6
_CAPTION = "Each encoder's score on each probe, with its 95% interval. A black line marks its bar."
_HEADINGS = ["Encoder", "Spec", "Readout", "Preprocessing", "Fingerprint", "Images embedded", "From the cache"]


def section(results: Results) -> Section:
    rows = [
        [results.label(name), e.spec, e.readout, e.preprocessing, e.fingerprint, e.forward_passes, e.cache_hits]
        for name, e in results.encoders.items()
        if e.parent is None
    ]
    blocks = [*_profiles(results), Details([Table(_HEADINGS, rows)], title="How each was run")]
    opening: dict[int, list[str]] = {Priority.FINDINGS: _findings(results)}
    return Section("encoders", "Encoders", 150, blocks, opening=opening, shown_in=Output.PAGE)


def only_encoder(results: Results) -> str | None:
    """The encoder that an ungated run is about, if there is just one. A control counts only if it is alone."""
    names = measured(results)
    names = without_controls(results, names) or names
    gate_has_chosen = results.run.against and not results.passed
    return names[0] if len(names) == 1 and not results.comparison and not gate_has_chosen else None


def _findings(results: Results) -> list[str]:
    """The only encoder's clearest failure and clearest pass. With several, the head to head says which leads."""
    name = only_encoder(results)
    if name is None:
        names = measured(results)
        if len(names) > 1 and not without_controls(results, names) and not results.comparison:
            return [f"{listed(map(results.label, names), 3)} are controls, so none is ranked or advised."]
        return []
    own = sorted(ability_results(results, name), key=lambda result: result.score)
    clearest = [r for r in own if r.verdict == "fail"][:1] + [r for r in own if r.verdict == "pass"][-1:]
    sentences = [who_can(results, [result]) for result in clearest or own[:1]]
    if len(own) > 2:
        counts = Counter[str](result.verdict for result in own)
        verbs = {"pass": "passes", "fail": "fails", "inconclusive": "is inconclusive on"}
        tally = ", ".join(f"{verb} {counts[verdict]}" for verdict, verb in verbs.items() if counts[verdict])
        sentences.append(f"Of {len(own)} probes, it {tally}.")
    return sentences


def ability_results(results: Results, name: str) -> list[ProbeResult]:
    """The encoder's results that say what it can do. Tasks on the user's photos are told as figures instead."""
    return [result for result in valid_results(results) if result.encoder == name and not result.on_own_photos]


def _ability(result: ProbeResult) -> str:
    """The end of "It can ..."."""
    if result.ability:
        return result.ability
    return f"answer “{result.question}” with yes" if result.question else f"pass {result.probe}"


def who_can(results: Results, row: list[ProbeResult]) -> str:
    """One probe's verdicts, such as "On drawings, SigLIP (0.97) can count. DINOv2 (0.53) and ViT (0.46) cannot."."""

    def names(verdict: str) -> str:
        labels = [f"{results.encoder_label(r.encoder)} ({r.score:.2f})" for r in row if r.verdict == verdict]
        return f"{listed(labels[:-1], 3)} and {labels[-1]}" if len(labels) > 1 else "".join(labels)

    passing, failing, inconclusive = names("pass"), names("fail"), names("inconclusive")
    # A probe that is neither drawn nor a twin names its images in its ability.
    setting = "On drawings, " if row[0].drawn else "On photos, " if row[0].twin_of else ""
    ability = _ability(row[0])
    if not passing and not failing:
        return f"{setting}{'it' if setting else 'It'} is inconclusive whether {inconclusive} can {ability}."
    sentences = []
    if passing:
        sentences.append(f"{passing} can {ability}.")
    if failing:
        sentences.append(f"{failing} cannot." if passing else f"{failing} cannot reliably {ability}.")
    if inconclusive:
        sentences.append(f"For {inconclusive} it is inconclusive.")
    return setting + " ".join(sentences)


def _profiles(results: Results) -> list[DotPlot]:
    """Every score in one plot, if there are several encoders."""
    names = measured(results)[:_MOST_PLOTTED]
    scores = {
        results.label(name): {r.probe: (r.score, *r.interval, r.bar) for r in results.results if r.encoder == name}
        for name in names
    }
    return [DotPlot("profiles", _CAPTION, scores)] if len(names) > 1 else []
