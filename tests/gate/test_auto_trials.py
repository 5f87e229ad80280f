"""`--probe-trials auto`, which runs trials until the verdict is settled."""

import pytest

from latent_probes import evaluate
from latent_probes.numerics import intervals
from support import toys
from support.project import QUICK, toy


def test_auto_stops_once_settled_and_goes_on_for_a_required_rate():
    def run(model, **options):
        return evaluate(model(), probes=["analogy.colour"], search=0, **options)

    assert [len(run(model).results[0].trials) for model in (toys.shape_only, toys.colour_and_shape)] == [12, 16]
    required = run(toys.colour_and_shape, require={"analogy.colour": 0.9})
    assert required.passed and len(required.results[0].trials) == 44
    assert not run(toys.colour_and_shape, require={"analogy.colour": 0.9}, max_trials=20).passed
    assert run(toys.shape_only, baseline=required).comparison[0].trials == 44
    assert run(toys.colour_and_shape, trials=16).results[0].interval == pytest.approx(intervals.wilson(1, 16), abs=1e-6)


def test_where_a_cell_stops_does_not_depend_on_the_batch_size():
    one, other = (evaluate(toys.thumbnails(), probes=["hue.transfer"], batch_size=size).results for size in (1, 64))
    assert one == other and len(one[0].trials) > 12


@pytest.mark.parametrize(
    "table", ["tool.pytest", pytest.param("tool.pytest.ini_options", marks=pytest.mark.integration)]
)
@pytest.mark.parametrize(("value", "trials"), [("3", 3), ('"auto"', 16)])
def test_the_ini_file_takes_a_number_or_auto(project, table, value, trials):
    project.write("pyproject.toml", f"[{table}]\nprobe_trials = {value}\n")
    project.run(*QUICK, toy("colour_and_shape")).expect(0)
    assert len(project.results()["results"][0]["trials"]) == trials
