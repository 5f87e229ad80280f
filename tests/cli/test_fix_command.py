"""`latent-probes fix`, from the command that a failing run suggests to a run with the fix."""

import shlex

import pytest

OWN = """
import pytest
from latent_probes import Probe
from latent_probes.measures import Invariance
from support.fixable import resized

SIZE = Probe("size.invariance", trial=resized, measure=Invariance())

@pytest.mark.probe(SIZE)
def test_size(encoder, probe):
    probe.assert_passes(encoder)

@pytest.mark.probe("inline.size")
def test_inline(encoder, probe):
    probe.invariance(encoder, resized)
"""


@pytest.mark.integration
def test_a_failing_cell_gives_the_command_that_fixes_it(project):
    project.write("test_size.py", OWN)
    model = "--probe-model=py:support.fixable:minds_size"
    output = (
        project.run("-m", "size", model, "--probe-search=0").expect(0, "A linear map may fix size.invariance").output
    )
    (command,) = [line for line in output.splitlines() if "latent-probes fix" in line]
    assert command.strip() in (project.path / "probe-report/index.html").read_text()
    cheap = ["--probe-trials=12", "-m", "spatial"]
    project.cli(*shlex.split(command)[1:], *cheap).expect(0, "The fix improves size.invariance", "elsewhere: spatial")
    project.run("-m", "size", f"{model}+fix.safetensors", "--probe-require=size.invariance", "--probe-search=0").expect(
        0
    )

    before = (project.path / "fix.safetensors").read_bytes()
    again = ["--probe-model=py:support.toys:noise", "-o", "fix.safetensors", "--probe-trials=12"]
    project.cli("fix", "size.invariance", *again).expect(1, "No fix is written", "another encoder", "left as it is")
    project.cli("fix", "inline.size", *again).expect(2, "Make it a Probe value")
    assert (project.path / "fix.safetensors").read_bytes() == before
