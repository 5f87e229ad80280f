"""pytest's private names stand in one module, and xdist's in another."""

import ast
import random
from types import SimpleNamespace

import pytest
from _pytest.mark.expression import Expression

from latent_probes.gate.selection import includes
from latent_probes.results.results import Selection
from latent_probes.session import pytest_internals
from support.project import ROOT

SOURCE = ROOT / "src/latent_probes"
NEAR_PYTEST = [SOURCE / "plugin.py", *SOURCE.glob("session/*.py"), *SOURCE.glob("cli/*.py")]
NEAR_PYTEST += ROOT.glob("fixtures/*.py")


def private_names(node):
    match node:
        case ast.Attribute(ast.Name("self" | "sys")):
            return []
        case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
            return [name] if name.startswith("_") and not name.startswith("__") else []
        case ast.Import() | ast.ImportFrom():
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            return [name for name in modules if name.partition(".")[0] in ("_pytest", "xdist")]
    return []


def test_no_other_module_uses_one():
    users = {file.name for file in NEAR_PYTEST if any(map(private_names, ast.walk(ast.parse(file.read_text()))))}
    assert users - {"pytest_internals.py"} == {"workers.py"}


@pytest.mark.parametrize("name", ["unknown_ini_keys", "fixture_definitions", "argument_names", "direct_fixtures"])
def test_one_that_is_gone_from_pytest_is_named(name):
    with pytest.raises(pytest.UsageError, match=r"needs pytest's _.*Upgrade latent-probes"):
        getattr(pytest_internals, name)(SimpleNamespace())


def test_the_judge_imports_no_pytest(project):
    script = "import sys, latent_probes.gate.judge, latent_probes.gate.verdict; print(*sys.modules)"
    assert not {"pytest", "_pytest", "xdist", "torch"} & set(project.python("-c", script).expect(0).output.split())


def expression(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["hue", "a-b", "x.y[1]/z:+", "nothing", "android", "True", "0", "hue(n=1, s=')')", "é"])
    form = rng.choice(["{} and {}", "{} or {}", "not {}", "not({})", "({})", " {}  or\t({})"])
    return form.format(expression(rng, depth - 1), expression(rng, depth - 1))


def test_a_saved_selection_is_read_as_pytest_reads_it():
    rng, markers = random.Random(0), ["hue", "a-b", "0", "é"]
    for text in (expression(rng) for _ in range(500)):
        expected = Expression.compile(text).evaluate(lambda name, **_: name in markers)
        assert includes(Selection(markers=text), "hue.transfer", "model", markers, None) == expected, text


@pytest.mark.parametrize(
    "text", ["", " ", "not", "x y", "x and", "(x", "x; y", "x == y", "not " * 10**5 + "x y"], ids=len
)
def test_one_that_cannot_be_read_excuses_nothing(text):
    assert includes(Selection(markers=text), "hue.transfer", "model", [], None)
