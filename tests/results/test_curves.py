"""A curve goes wherever its result goes."""

import numpy as np
import pytest

from latent_probes import ProbeError
from latent_probes.results.baseline import accept
from latent_probes.results.io import read_file, write_results
from latent_probes.results.merge import merge, side_by_side
from latent_probes.results.publishing import published
from latent_probes.results.schema import CurveResult
from support.cells import cell, results_of


def run(value=0.5, probe="p", encoder="m", trials=8, spec="toy"):
    results = results_of([cell(probe, encoder, np.full(trials, 0.1))], specs={encoder: spec})
    results.curves = [CurveResult(probe=probe, encoder=encoder, levels=[1, 2], values=[1, value])]
    return results


def curves(results):
    return [(curve.probe, curve.encoder, curve.values[-1]) for curve in results.curves]


def test_merging_keeps_the_curve_of_the_result_with_more_trials():
    few, many = run(0.1), run(0.2, trials=16)
    assert curves(merge({"a": few, "b": many})) == curves(merge({"a": many, "b": few})) == [("p", "m", 0.2)]


def test_a_cell_may_have_several_curves():
    both = run()
    both.curves.append(both.curves[0].model_copy(update={"value_label": "mAP"}))
    assert len(merge({"a": run(probe="q"), "b": both}).curves) == 3


def test_curves_are_renamed_with_their_encoder_side_by_side():
    total = side_by_side({"a": run(0.1), "b": run(0.2, spec="other")})
    assert curves(total) == [("p", "m (a)", 0.1), ("p", "m (b)", 0.2)]


def test_accepting_replaces_a_cells_curve_and_keeps_the_others():
    old = accept(merge({"a": run(0.1), "b": run(0.2, probe="q")}), None).baseline
    assert curves(accept(run(0.3, encoder="renamed"), old).baseline) == [("p", "renamed", 0.3), ("q", "renamed", 0.2)]
    assert curves(old) == [("p", "m", 0.1), ("q", "m", 0.2)]


def test_a_secret_in_an_encoders_name_is_masked_in_its_curve():
    results = published(run(encoder="f(key='MADEUP0123')", spec="py:m:f(key='MADEUP0123')"))
    assert results.curves[0].encoder in results.encoders and "MADEUP" not in results.model_dump_json()


@pytest.mark.parametrize(
    ("second", "phrase"),
    [
        ({"encoder": "other"}, "no such encoder"),
        ({}, "twice"),
        ({"value_label": "mAP", "levels": [1]}, "one value for each level"),
    ],
)
def test_an_inconsistent_curve_is_refused(second, phrase, tmp_path):
    results = run()
    write_results(results, tmp_path / "results.json")
    assert read_file(tmp_path / "results.json").curves == results.curves
    results.curves.append(results.curves[0].model_copy(update=second))
    write_results(results, tmp_path / "results.json")
    with pytest.raises(ProbeError, match=phrase):
        read_file(tmp_path / "results.json")
