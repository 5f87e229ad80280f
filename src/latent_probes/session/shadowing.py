"""A project's own fixtures that have the names of ours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pytest

from latent_probes.session.names import SESSION_FIXTURE
from latent_probes.session.pytest_internals import argument_names, direct_fixtures, fixture_definitions


def is_ours(definitions: Sequence[Any], fixture: str) -> bool:
    """A project's fixture of the same name takes the place of ours, unless it asks for ours in turn."""
    for definition in reversed(definitions):
        if SESSION_FIXTURE in definition.argnames:
            return True
        if fixture not in definition.argnames:
            break
    return False


def gets_ours(test: pytest.Function, fixture: str) -> bool:
    return is_ours(fixture_definitions(test).get(fixture, ()), fixture)


def _with_dependencies(definitions: Mapping[str, Sequence[Any]], fixtures: Iterable[str]) -> set[str]:
    found, waiting = set(), list(fixtures)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += [needed for definition in definitions.get(name, ()) for needed in definition.argnames]
    return found


def drop_autouse_of_shadowing(metafunc: pytest.Metafunc, our_names: Iterable[str]) -> None:
    """Keep from a built-in test the autouse fixtures that are, or expect, the project's own `encoder` and the like.

    The test's module defines ours last, so they would be handed ours instead.
    """
    definitions = fixture_definitions(test := metafunc.definition)
    theirs = {name for name in our_names if name in definitions and not is_ours(definitions[name][:-1], name)}
    if theirs:
        harmless = [name for name in direct_fixtures(test) if not _with_dependencies(definitions, [name]) & theirs]
        kept = _with_dependencies(definitions, [*argument_names(test), *harmless])
        metafunc.fixturenames[:] = [name for name in metafunc.fixturenames if name in kept]
