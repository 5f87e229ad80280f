"""The word before a probe's dot selects it, without anyone having to mark or register it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pytest

from latent_probes.gate.demands import word_of
from latent_probes.options.declarations import MARKERS
from latent_probes.probe import built_in_words
from latent_probes.session.project import foreign_markers, is_built_in
from latent_probes.session.pytest_internals import bare_mark
from latent_probes.session.state import PROBE_TEST, ProbeSession


def taken_words(config: pytest.Config, items: Sequence[pytest.Item]) -> set[str]:
    """The words of later built-in probes that the project has as markers of its own. Those stay the project's."""
    used = {mark.name for item in items if not is_built_in(item.path) for mark in item.iter_markers()}
    return (used | foreign_markers(config)).intersection(built_in_words()).difference(MARKERS)


@contextmanager
def selectable_by_word(session: ProbeSession, items: Sequence[pytest.Item], taken: set[str]) -> Iterator[None]:
    """The marks last only while -m and -k are applied: a probe called skip.connection must not be skipped."""
    added = []
    for item in items:
        if (test := item.stash.get(PROBE_TEST, None)) and test.task:
            words = {word_of(test.task.id), *(test.probe.markers if test.probe else ())}
            added += [(item, bare_mark(word)) for word in words - (taken if test.built_in else set())]
    baseline = session.run.settings.baseline
    old = {word for r in (baseline.results if baseline else []) for word in (word_of(r.probe), *r.markers)}
    for word in sorted({*(mark.name for _, mark in added), *old, *built_in_words()}):
        session.config.addinivalue_line("markers", f"{word}: the probes of that name")
    for item, mark in added:
        item.own_markers.append(mark)
    yield
    for item, mark in added:
        item.own_markers[:] = [other for other in item.own_markers if other is not mark]
