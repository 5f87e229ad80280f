"""The only module that uses pytest's private names. One that is gone gives a safe path, or an error that says so."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

import pytest


def _private(owner: object, name: str) -> Any:
    try:
        return attrgetter(name)(owner)
    except AttributeError:
        raise pytest.UsageError(
            f"latent-probes needs pytest's {name}, which pytest {pytest.__version__} lacks. "
            "Upgrade latent-probes, or install an earlier pytest."
        ) from None


def unknown_ini_keys(config: pytest.Config) -> Iterable[str]:
    return _private(config, "_get_unknown_ini_keys")()


def fixture_definitions(test: pytest.Function) -> dict[str, list[Any]]:
    """For each fixture's name, its definitions that the test can see. The last one is used."""
    return _private(test, "_fixtureinfo.name2fixturedefs")


def argument_names(test: pytest.Function) -> tuple[str, ...]:
    return _private(test, "_fixtureinfo.argnames")


def direct_fixtures(test: pytest.Function) -> tuple[str, ...]:
    """Its arguments, and the fixtures that autouse and usefixtures give it."""
    return _private(test, "_fixtureinfo.initialnames")


def _if_taken(function: Any, keyword: str) -> dict[str, Any]:
    return {keyword: True} if keyword in inspect.signature(function).parameters else {}


def bare_mark(name: str) -> pytest.Mark:
    """`pytest.mark` refuses some names that a probe's id may start with."""
    return pytest.Mark(name, (), {}, **_if_taken(pytest.Mark, "_ispytest"))


def skipped(reason: str) -> BaseException:
    """A skip that is shown at the test's own line."""
    return pytest.skip.Exception(reason, **_if_taken(pytest.skip.Exception, "_use_item_location"))


class InstalledModule(pytest.Module):
    """Imported by its installed name, so the project's import mode does not come into it."""

    package: str

    def _getobj(self) -> ModuleType:
        return import_module(f"{self.package}.{self.path.stem}")
