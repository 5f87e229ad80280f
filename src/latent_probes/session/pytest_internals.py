"""Every use of pytest's private names. If a pytest release drops one, there is a fallback or an error that names it."""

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
    """The definitions of each fixture that the test can see, by name. The last one of a name is used."""
    return _private(test, "_fixtureinfo.name2fixturedefs")


def argument_names(test: pytest.Function) -> tuple[str, ...]:
    return _private(test, "_fixtureinfo.argnames")


def direct_fixtures(test: pytest.Function) -> tuple[str, ...]:
    """The test's arguments, and the fixtures that autouse and usefixtures give it."""
    return _private(test, "_fixtureinfo.initialnames")


def _keyword_if_supported(function: Any, keyword: str) -> dict[str, Any]:
    return {keyword: True} if keyword in inspect.signature(function).parameters else {}


def bare_mark(name: str) -> pytest.Mark:
    """A mark with no arguments. Unlike `pytest.mark`, this accepts any name that a probe's id may start with."""
    return pytest.Mark(name, (), {}, **_keyword_if_supported(pytest.Mark, "_ispytest"))


def skip_exception(reason: str) -> BaseException:
    """A skip that is reported at the test's own line."""
    return pytest.skip.Exception(reason, **_keyword_if_supported(pytest.skip.Exception, "_use_item_location"))


class InstalledModule(pytest.Module):
    """A test module that is imported by its installed name, whatever the project's --import-mode."""

    package: str

    def _getobj(self) -> ModuleType:
        return import_module(f"{self.package}.{self.path.stem}")
