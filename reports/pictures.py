"""What the page shows before any number: the study's analogy with each encoder's answer, and a row's thumbnail."""

from __future__ import annotations

from dataclasses import dataclass

from latent_probes.results.matrix import Cell
from latent_probes.results.model import Results
from latent_probes.results.records import ANSWER, Panel

#: The figure has the rest.
_MOST_ANSWERS = 6


@dataclass(frozen=True)
class Reply:
    encoder: str
    #: "right", "wrong" or "not run", and what it retrieved.
    outcome: str
    retrieved: Panel | None = None


@dataclass(frozen=True)
class Puzzle:
    """A is to B as C is to what?"""

    given: list[Panel]
    right: Panel
    replies: list[Reply]


def puzzle(results: Results) -> Puzzle | None:
    """A gate opens on its changes instead. Files of earlier releases have only the answers that were claims."""
    answers = {e.encoder: e.data for figure in ("analogy", ANSWER) for e in results.exhibits if e.figure == figure}
    if not answers or results.comparison:
        return None
    first = next(iter(answers.values()))
    pool = {n: Panel(role="", label=n, picture=key) for n, key in zip(first["names"], first["pictures"], strict=True)}
    *given, right = pool.values()
    replies = []
    for name, info in results.encoders.items():
        if name in answers and info.status == "ok":
            retrieved = answers[name]["retrieved"]
            panel = pool.get(retrieved, Panel(role="", label="a tie"))
            replies.append(Reply(results.proper(name), "right" if retrieved == right.label else "wrong", panel))
        elif info.status == "unavailable":
            replies.append(Reply(results.proper(name), "not run"))
    return Puzzle(given, right, replies[:_MOST_ANSWERS])


def thumbnail(cells: dict[str, Cell]) -> list[Panel]:
    """Up to four images of one of the row's trials. A user's photo is here only if they asked for that."""
    for cell in cells.values():
        panels = cell.result.example.panels if cell.result and cell.result.example else []
        if shown := [panel for panel in panels if panel.picture and panel.role != "retrieved"]:
            return shown[:4]
    return []


def keys(results: Results) -> list[str | None]:
    found = puzzle(results)
    return [panel.picture for panel in [*found.given, found.right]] if found else []
