"""The opening of every report: the answer, what is most worth knowing, and the next command."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from latent_probes.errors import listed
from latent_probes.reports.section import Command, Priority, Section, Urgency
from latent_probes.reports.sections import all_sections
from latent_probes.reports.sections.sweeps import ship_line
from latent_probes.reports.selection import has_failed
from latent_probes.results.results import Results

#: An opening has at most this many lines, at this width.
MOST_LINES, COLUMNS = 8, 80
#: Of a longer reason, such as another library's error, the opening has only the start.
_LONGEST_REASON = 220


@dataclass(frozen=True)
class FirstScreen:
    """Where each sentence after the headline goes."""

    above_matrix: list[str]
    #: Those that found no room, and that a reader must not miss.
    below_matrix: list[str]
    #: The rest, for the page and -v.
    details: list[str]


@dataclass(frozen=True)
class Summary:
    headline: str
    #: The other sentences, by their `Priority` and in its order.
    by_priority: dict[int, list[str]]
    #: The step that ends the opening, and those for the page and -v.
    next_step: Command | None
    other_steps: list[Command]
    tone: Literal["good", "bad", "plain"]
    #: The reasons for a failure that the sentences do not give, and what the gate left out.
    reasons: list[str]
    notes: list[str]
    #: The step to ship and the verdict again, for the end of the terminal's output, which is what stays on the screen.
    closing: list[str]

    @property
    def sentences(self) -> list[str]:
        return [sentence for group in self.by_priority.values() for sentence in group]

    def paragraphs(self, sentences: list[str]) -> list[str]:
        """The headline and these sentences, as text has them: a bare verdict shares its line with the first."""
        joined = 0 if self.tone == "plain" else 1
        return [" ".join([self.headline, *sentences[:joined]]), *sentences[joined:]]

    def first_screen(self, lay_out: Callable[[list[str]], list[str]]) -> FirstScreen:
        """Take as many sentences as fit. `lay_out` gives the lines of an opening that has these after its headline.

        Room goes by priority, except that the scan's finding comes straight after the cause of a failure.
        """
        taken = dict.fromkeys(self.by_priority, 0)

        def shown() -> list[str]:
            return [sentence for priority, group in self.by_priority.items() for sentence in group[: taken[priority]]]

        for priority in sorted(
            taken, key=lambda priority: Priority.CAUSE + 1 if priority == Priority.SCAN else priority
        ):
            while priority < Priority.DETAILS and taken[priority] < len(self.by_priority[priority]):
                taken[priority] += 1
                if sum(len(textwrap.wrap(line, COLUMNS)) for line in lay_out(shown())) > MOST_LINES:
                    taken[priority] -= 1
                    break
        screen = FirstScreen(shown(), [], [])
        for priority, group in self.by_priority.items():
            (screen.below_matrix if priority < Priority.FINDINGS else screen.details).extend(group[taken[priority] :])
        return screen


def opening(results: Results, sections: Sequence[Section] | None = None) -> Summary:
    """`sections` saves building them again."""
    sections = sections or all_sections(results)
    reasons, notes = (results.gate.reasons, results.gate.notes) if results.gate else ([], [])
    groups: dict[int, list[str]] = defaultdict(list)
    for section in sections:
        for priority, sentences in section.opening.items():
            groups[priority] += sentences

    verdict = _verdict(results)
    verdict_leads = not any(sweep.goal for sweep in results.sweeps)
    if verdict and verdict_leads:
        groups[Priority.VERDICT].insert(0, verdict)
    elif verdict and reasons:
        verdict = _for_the_whole_run(verdict, results)
        groups[Priority.STEP_TO_SHIP].insert(2, verdict)  # after the step, and why it was chosen
    broken = not results.complete or any(gap.status == "error" for gap in results.gaps)
    # A sweep's own sentences tell why its steps fail.
    if reasons and (broken or all(sweep.passing == sweep.steps for sweep in results.sweeps)):
        cause = _in_sentences(reasons[0])
        groups[Priority.CAUSE][:0] = cause or [
            textwrap.shorten(reasons[0], COLUMNS + 40, placeholder=" ... (see below)")
        ]
        reasons = reasons[1:] if cause else reasons

    by_priority = {priority: group for priority, group in sorted(groups.items()) if group}
    headline = next(iter(by_priority.values()), ["No probe was scored."]).pop(0)
    steps = sorted((step for section in sections for step in section.next_steps.items()), key=lambda step: step[0])
    # After a failure, only what helps with it comes next.
    next_step = steps.pop(0)[1] if steps and (steps[0][0] < Urgency.FOLLOW_UP or not has_failed(results)) else None
    tone: Literal["good", "bad", "plain"] = "plain"
    if verdict and verdict_leads:
        tone = "good" if results.passed else "bad"
    closing = [ship_line(results, sweep) for sweep in results.sweeps if sweep.recommended]
    closing += [verdict] if verdict else []
    return Summary(headline, by_priority, next_step, [command for _, command in steps], tone, reasons, notes, closing)


def _in_sentences(reason: str) -> list[str]:
    """The reason, split after its first sentence if it is long. Empty if even that is too long for an opening."""
    parts = [reason] if len(reason) <= _LONGEST_REASON else re.split(r"(?<=\.) ", reason, maxsplit=1)
    return parts if len(parts[0]) <= _LONGEST_REASON else []


def _verdict(results: Results) -> str | None:
    """Such as "The gate fails.". None for a run with no gate in which nothing broke."""
    gate = results.gate
    if gate is None or (gate.passed and not gate.gated):
        return None
    return f"The {'gate' if gate.gated else 'run'} {'passes' if gate.passed else 'fails'}."


def _for_the_whole_run(verdict: str, results: Results) -> str:
    """A failure as it follows the step to ship, which may pass where other steps fail."""
    shipped = [results.label(sweep.recommended) for sweep in results.sweeps if sweep.recommended]
    if shipped:
        return f"{verdict.removesuffix('.')} for the run as a whole, though {listed(shipped, 3)} does not."
    return verdict
