"""pytest's own output flags never replace what a probe option names."""

import pytest

from support.project import QUICK

PROBE_TEST = """import pytest
from latent_probes.probes.test_analogy import colour_grid

@pytest.mark.probe("mine.colour")
def test_colour(encoder, probe):
    probe.transfer(encoder, colour_grid)
"""


@pytest.mark.parametrize(
    ("output", "option"),
    [
        ("--junitxml=./data/input.xml", "baseline=data/input.xml"),
        ("--log-file=data/input.xml", "photos=data/input.xml"),
        ("--debug=data/input.xml", "model=new=pixels+data/input.xml#out"),
        ("--basetemp=data", "baseline=data/input.xml"),
        ("--basetemp=data", "model=data/in*"),
    ],
)
@pytest.mark.parametrize("named_in", ["a flag", "the ini file"])
def test_an_input_is_not_replaced(project, output, option, named_in):
    file = project.write("data/input.xml", "mine")
    if named_in == "a flag":
        done = project.run(*QUICK, f"--probe-{option}", output)
    else:
        project.write("test_mine.py", PROBE_TEST), project.write("pytest.ini", f"[pytest]\nprobe_{option}\n")
        done = project.pytest(output)
    done.expect(4, f"{output.partition('=')[0]} would replace", f"which --probe-{option.partition('=')[0]} names")
    assert file.read_text() == "mine"


def test_nor_is_one_that_the_environment_names_by_the_ini_files_log(project):
    file = project.write("cifar.parquet", "mine")
    project.env["LATENT_PROBES_CIFAR"] = str(file)
    project.write("pytest.ini", "[pytest]\nlog_file = cifar.parquet\n")
    project.pytest().expect(4, "--log-file would replace")
    assert file.read_text() == "mine"


def test_earlier_outputs_beside_the_inputs_are_replaced(project):
    for name in ("junit.xml", "run.log", "temp/old"):
        project.write(name, "earlier")
    outputs = ["--junitxml=junit.xml", "--log-file=run.log", "--basetemp=temp"]
    project.run(*QUICK, "--probe-model=pixels", "--probe-trials=2", "--probe-save-baseline=base.json", *outputs).expect(
        0
    )
    assert "<testsuite" in (project.path / "junit.xml").read_text()
