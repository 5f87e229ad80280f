"""Probes and claims as values: the user's own, and adding a built-in one."""

import shutil
from dataclasses import replace

import pytest

from latent_probes import Grid, Probe, ProbeError, evaluate
from latent_probes.measures import Invariance
from latent_probes.stimuli import SHAPES, samples
from support import toys
from support.project import ROOT, toy, verdicts

SIZE_TEST = """
from dataclasses import replace
import pytest
from latent_probes import Grid, Probe
from latent_probes.measures import Invariance
from latent_probes.stimuli import SHAPES, samples

def resized(rng):
    shape = samples.shape(rng)
    return Grid([replace(shape, kind=k, size=s) for s in (shape.size, shape.size // 2)] for k in rng.pick(SHAPES, 2))

SIZE = Probe("{id}", "Is size ignored?", trial=resized, measure=Invariance())

@pytest.mark.probe(SIZE)
def test_it(encoder, probe):
    {assertion}
"""


def size_test(id="size.invariance", assertion="probe.assert_passes(encoder)"):
    return SIZE_TEST.format(id=id, assertion=assertion)


def resized(rng):
    shape = samples.shape(rng)
    return Grid([replace(shape, kind=k, size=s) for s in (shape.size, shape.size // 2)] for k in rng.pick(SHAPES, 2))


SIZE = Probe("size.invariance", "Is size ignored?", trial=resized, measure=Invariance())


def test_pytest_and_evaluate_run_the_same_value_and_its_word_selects_it(project):
    project.write("test_size.py", size_test())
    project.run("-m", "size", "--strict-markers", toy("shape_only"), toy("layout_only")).expect(
        0, "1 passed", "1 xfailed"
    )
    for row, model in zip(project.results()["results"], (toys.shape_only, toys.layout_only), strict=True):
        assert evaluate(model(), probes=[SIZE]).get(SIZE.id).model_dump()["trials"] == row["trials"]
    project.run("-m", "size", toy("layout_only"), "--probe-require=size.invariance").expect(1, "1 failed")


def test_any_other_assertion_is_a_demand(project):
    project.write("test_size.py", size_test(assertion="assert probe.measure(encoder).score > 0.99"))
    project.run("-m", "size", toy("layout_only")).expect(1, "1 failed")


def test_a_word_that_is_a_marker_of_pytests_only_selects(project):
    project.write("test_size.py", size_test("skip.connection"))
    project.run("-m", "skip", toy("shape_only")).expect(0, "1 passed")


@pytest.mark.parametrize("ignored", ["--ignore=mine", "--ignore=mine/test_size.py", "--ignore-glob=*_size.py"])
def test_ignore_applies_to_own_probes(project, ignored):
    project.write("mine/test_size.py", "import not_installed\n" + size_test())
    project.run("-m", "spatial and not study", "--probe-search=0", toy("shape_only"), ignored).expect(0, "1 passed")


def test_an_own_claim_is_recorded_or_refused(project):
    claim = 'import pytest\n@pytest.mark.claim("mine.wide")\ndef test_it({}):\n    "It is wide."\n    assert {}\n'
    project.write("test_claim.py", claim.format("encoder", "encoder.spec == 'pixels'"))
    project.run("-m", "mine", "--probe-model=pixels", toy("shape_only")).expect(1, "mine.wide of shape_only is refuted")
    rows = [(row["encoder"], row["status"], row["sentence"]) for row in project.results()["extensions"]]
    assert rows == [("pixels", "confirmed", "It is wide."), ("shape_only", "refuted", "It is wide.")]
    project.write("test_claim.py", claim.format("", "True"))
    project.run("-m", "mine", "--probe-model=pixels").expect(4, "is not a whole claim")


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: Probe("", trial=resized, measure=Invariance()), "id is text"),
        (lambda: Probe("a.b", trial=resized, measure=Invariance), "such as Invariance()"),
        (lambda: Probe("a.b", trial=3, measure=Invariance()), "function of a Sampler"),
        (lambda: evaluate("pixels", probes=[replace(SIZE, trial=lambda rng: 3)]), "a Grid of two rows"),
        (lambda: evaluate("pixels", probes=[SIZE, replace(SIZE)]), "Two different probes"),
        (lambda: replace(SIZE, topic=None), "The topic of"),
    ],
)
def test_a_mistake_in_a_probe_is_named(make, phrase):
    with pytest.raises(ProbeError, match=phrase):
        make()


@pytest.mark.integration
def test_a_new_built_in_probe_is_one_file(project, tmp_path):
    package = shutil.copytree(ROOT / "src/latent_probes", tmp_path / "site/latent_probes")
    for folder in ("probes", "fixtures", "stimuli", "reports"):
        shutil.copytree(ROOT / folder, package / folder)
    example = (ROOT / "docs/development.md").read_text().partition("```python\n")[2].partition("```")[0]
    (package / "probes/test_size.py").write_text(example)
    project.env["PYTHONPATH"] = f"{package.parent}:{project.env['PYTHONPATH']}"
    project.cli("list").expect(0, "size.invariance")
    project.python("-m", "pytest", "--markers").expect(0, "@pytest.mark.size")
    project.run("-m", "size", "--strict-markers", toy("shape_only")).expect(0, "1 passed")
    assert verdicts(project.results()) == {("size.invariance", "shape_only"): "pass"}
    project.python("-c", "import latent_probes as lp; lp.evaluate('pixels', probes=['size.invariance'])").expect(0)
