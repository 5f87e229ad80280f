"""What each encoder can and cannot do, in words."""

from __future__ import annotations

from collections import Counter

from latent_probes.results.model import Results
from latent_probes.results.records import ProbeResult


def standalone(results: Results) -> list[str]:
    """The encoders that are neither a step of a sweep nor a block of another."""
    return [name for name, info in results.encoders.items() if info.sweep is None and info.block is None]


def _sound(results: Results, name: str) -> list[ProbeResult]:
    """Its results, without those that an error spoils."""
    spoilt = {gap.probe for gap in results.gaps if (gap.encoder, gap.status) == (name, "error")}
    spoilt |= {c.probe for c in results.comparison if (c.encoder, c.change) == (name, "incomparable")}
    return [result for result in results.results if result.encoder == name and result.probe not in spoilt]


def _ability(result: ProbeResult) -> str:
    return result.ability or (f"answer “{result.question}” with yes" if result.question else f"pass {result.probe}")


def _joined(phrases: list[str], word: str, most: int | None) -> str:
    if most and len(phrases) > most:
        return f"{_joined(phrases[:most], word, None)}, among others"
    return phrases[0] if len(phrases) == 1 else f"{'; '.join(phrases[:-1])}; {word} {phrases[-1]}"


def tally(results: Results, name: str) -> str:
    counts = Counter(result.verdict for result in _sound(results, name))
    line = f"{results.label(name)} passes {counts['pass']} and fails {counts['fail']} of the probes"
    return line + (f", with {counts['inconclusive']} unsettled." if counts["inconclusive"] else ".")


def abilities(results: Results, name: str, most: int | None = None) -> list[str]:
    """The clearest cases come first."""
    sentences, own = [], sorted(_sound(results, name), key=lambda result: -result.score)
    for verdict, start, word in [
        ("pass", "It can", "and"),
        ("fail", "It cannot reliably", "or"),
        ("inconclusive", "The trials leave open whether it can", "or"),
    ]:
        phrases = [
            _ability(result) for result in (own[::-1] if verdict == "fail" else own) if result.verdict == verdict
        ]
        if phrases:
            sentences.append(f"{start} {_joined(phrases, word, most)}.")
    return sentences


def summary(results: Results, name: str) -> list[str]:
    info, sentences = results.encoders[name], []
    if info.spec.startswith("random:"):
        sentences.append("Its weights are random: it is an untrained control.")
    if info.status == "unavailable":
        sentences.append("It was not run. The note under the matrix says why.")
    elif info.status == "error" or any((gap.encoder, gap.status) == (name, "error") for gap in results.gaps):
        sentences.append("It met an error, which the top of this page gives.")
    sentences += abilities(results, name)
    free = [r for r in _sound(results, name) if r.verdict == "pass" and r.controls.get("pixels", 0) >= r.score]
    if free and info.spec != "pixels":
        sentences.append(f"Raw pixels too can {_joined([_ability(result) for result in free], 'and', None)}.")
    if claims := [claim for claim in results.claims if claim.encoder == name and claim.status != "not-run"]:
        others = [f"“{claim.sentence[:-1]}” is {claim.status}" for claim in claims if claim.status != "confirmed"]
        held = f"Of the study's claims about it, {len(claims) - len(others)} of {len(claims)} checked are confirmed"
        sentences.append("; ".join([held, *others]) + ".")
    return sentences
