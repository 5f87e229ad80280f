"""What each encoder can and cannot do, in words."""

from __future__ import annotations

from collections import Counter

from latent_probes.errors import listed
from latent_probes.results.model import Results
from latent_probes.results.records import ProbeResult


def standalone(results: Results) -> list[str]:
    """The encoders that are neither a step of a sweep nor rest on another."""
    return [name for name, info in results.encoders.items() if info.sweep is None and info.rests_on is None]


def _sound(results: Results, name: str) -> list[ProbeResult]:
    """Its results on our own questions, without those that an error spoils. The user's tasks have figures instead."""
    spoilt = {gap.probe for gap in results.gaps if (gap.encoder, gap.status) == (name, "error")}
    spoilt |= {c.probe for c in results.comparison if (c.encoder, c.change) == (name, "incomparable")}
    return [r for r in results.results if r.encoder == name and r.probe not in spoilt and not r.on_own_photos]


def _ability(result: ProbeResult) -> str:
    return result.ability or (f"answer “{result.question}” with yes" if result.question else f"pass {result.probe}")


def _setting(result: ProbeResult) -> str:
    """How a sentence about it starts. Other probes name their images in their ability."""
    return "On drawings, " if result.on_drawings else "On photos, " if result.twin_of else ""


def _by_setting(own: list[ProbeResult]) -> dict[str, list[ProbeResult]]:
    return {setting: [r for r in own if _setting(r) == setting] for setting in sorted(set(map(_setting, own)))}


def _sentence(setting: str, rest: str) -> str:
    return f"{setting}{rest}." if setting else f"{rest[0].upper()}{rest[1:]}."


def _joined(phrases: list[str], word: str, most: int | None) -> str:
    if most and len(phrases) > most:
        return f"{_joined(phrases[:most], word, None)}, among others"
    return phrases[0] if len(phrases) == 1 else f"{'; '.join(phrases[:-1])}; {word} {phrases[-1]}"


def tally(results: Results, name: str) -> str:
    counts = Counter(result.verdict for result in _sound(results, name))
    where = " on drawings" if all(result.on_drawings for result in _sound(results, name)) else ""
    line = f"{results.proper(name)} passes {counts['pass']} and fails {counts['fail']} of the probes{where}"
    return line + (f", with {counts['inconclusive']} inconclusive." if counts["inconclusive"] else ".")


def abilities(results: Results, name: str, most: int | None = None) -> list[str]:
    """The clearest cases come first."""
    sentences = []
    for setting, own in _by_setting(sorted(_sound(results, name), key=lambda result: -result.score)).items():
        for verdict, start, word in [
            ("pass", "it can", "and"),
            ("fail", "it cannot reliably", "or"),
            ("inconclusive", "it is inconclusive whether it can", "or"),
        ]:
            if phrases := [_ability(r) for r in (own[::-1] if verdict == "fail" else own) if r.verdict == verdict]:
                sentences.append(_sentence(setting, f"{start} {_joined(phrases, word, most)}"))
    return sentences


def _names(results: Results, some: list[ProbeResult]) -> str:
    *others, last = (results.proper(result.encoder) for result in some)
    return f"{listed(others, 4)} and {last}" if others else last


def _does(result: ProbeResult, many: bool) -> str:
    """The suite's abilities start with a regular verb. A user's may start with anything that follows "can"."""
    verb, _, rest = _ability(result).partition(" ")
    if not result.built_in or not result.ability:
        return f"can {verb} {rest}"
    return f"{verb if many else verb.removesuffix('y') + ('ies' if verb.endswith('y') else 's')} {rest}"


def who_can(results: Results, row: list[ProbeResult]) -> str:
    """Such as "On drawings, SigLIP carries a colour change over to another shape. DINOv2 and ViT do not."."""
    passing, failing, unclear = ([r for r in row if r.verdict == word] for word in ("pass", "fail", "inconclusive"))
    first, said = row[0], []
    fails = "cannot" if not first.built_in else "do not" if len(failing) > 1 else "does not"
    if passing:
        said.append(f"{_names(results, passing)} {_does(first, len(passing) > 1)}.")
    if failing:
        said.append(f"{_names(results, failing)} {fails}{'' if passing else f' reliably {_ability(first)}'}.")
    if unclear and said:
        said.append(f"For {_names(results, unclear)} it is inconclusive.")
    elif unclear:
        return _sentence(_setting(first), f"it is inconclusive whether {_names(results, row)} can {_ability(first)}")
    return _setting(first) + " ".join(said)


def rows(results: Results, names: list[str]) -> list[list[ProbeResult]]:
    """Each probe's sound results for these encoders, of those that ran on the same images. The widest gap is first."""
    by_probe: dict[str, list[ProbeResult]] = {}
    for result in (result for name in names for result in _sound(results, name)):
        by_probe.setdefault(result.probe, []).append(result)
    alike = [row for row in by_probe.values() if all(result.shares_photos_with(row[0]) for result in row)]
    return sorted(alike, key=lambda row: (min(r.score for r in row) - max(r.score for r in row), row[0].probe))


def summary(results: Results, name: str) -> list[str]:
    info, sentences = results.encoders[name], []
    if info.spec.startswith("random:"):
        sentences.append("Its weights are random: it is an untrained control.")
    if info.status == "unavailable":
        sentences.append("It was not run. The note under the matrix says why.")
    elif info.status == "error" or any((gap.encoder, gap.status) == (name, "error") for gap in results.gaps):
        sentences.append("It stopped with an error. The top of this page gives the cause.")
    sentences += abilities(results, name)
    free = [r for r in _sound(results, name) if r.verdict == "pass" and r.controls.get("pixels", 0) >= r.score]
    for setting, some in _by_setting([] if info.spec == "pixels" else free).items():
        sentences.append(_sentence(setting, f"raw pixels too can {_joined(list(map(_ability, some)), 'and', None)}"))
    if claims := [claim for claim in results.claims if claim.encoder == name and claim.status != "not-run"]:
        others = [f"“{claim.sentence[:-1]}” is {claim.status}" for claim in claims if claim.status != "confirmed"]
        held = f"Of the study's claims about it, {len(claims) - len(others)} of {len(claims)} checked are confirmed"
        sentences.append("; ".join([held, *others]) + ".")
    return sentences
