"""Which encoders are ranked above which, and how a tie is reported."""

import numpy as np
import pytest

from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.gate.ranking import ranking
from latent_probes.reports.summary import opening
from support.cells import cell, correlated, results_of, stopped
from support.project import QUICK, cells, toy


@pytest.mark.parametrize(
    ("encoders", "probes", "runs"), [(2, 1, 300), pytest.param(4, 6, 60, marks=pytest.mark.integration)]
)
def test_equal_encoders_are_rarely_ranked(encoders, probes, runs):
    """They share each trial's difficulty, ask four correlated questions of it, and stop as a run would."""
    rng, ranked = np.random.default_rng(0), []
    for _ in range(runs):
        rows = []
        for probe in range(probes):
            shared = rng.normal(rng.uniform(-0.2, 0.4), 0.15, (96, 1))
            for name in range(encoders):
                margins = shared + rng.normal(0, 0.15, (96, 1)) + rng.normal(0, 0.1, (96, 4))
                rates = stopped((margins > 0).mean(axis=1))
                rows.append(cell(f"p{probe}", f"e{name}", margins.mean(axis=1)[: len(rates)], rates))
        ranked.append(bool(ranking(results_of(rows))))
    print(f"runs with a ranked pair {np.mean(ranked):.3f}")
    assert np.mean(ranked) <= 0.05


@pytest.mark.integration
@pytest.mark.parametrize("correlation", [0.3, 0.99])
@pytest.mark.parametrize("rate", [0.5, 0.63, 0.7, 0.85])
def test_equal_encoders_are_rarely_ranked_at_any_difficulty(rate, correlation):
    """They share nothing but their true rate. Near 0.63, the one with a bad start stops early."""
    rng = np.random.default_rng(0)
    samples = [[stopped(rates) for rates in correlated(rng, rate, correlation, (60, 96))] for _ in "ab"]
    first, second = (
        [cell("p", name, rates - 0.5, rates) for rates in some] for name, some in zip("ab", samples, strict=True)
    )
    ranked = np.mean([bool(ranking(results_of([a, b]))) for i, a in enumerate(first) for b in second[i % 10 :: 10]])
    print(f"runs with a ranked pair {ranked:.3f}")
    assert ranked <= 0.05


MARGINS = np.linspace(0.1, 0.4, 24)
WOBBLE = np.tile([0.002, -0.002], 12)


def test_the_score_ranks_and_a_margin_does_not():
    rows = [cell("p", "wide", MARGINS + 0.2 + WOBBLE), cell("p", "narrow", MARGINS[:16]), cell("p", "bad", -MARGINS)]
    leads = {(lead.better, lead.worse): lead for lead in ranking(results_of(rows))}
    assert {pair: (lead.by, lead.trials) for pair, lead in leads.items()} == {
        ("wide", "bad"): ("score", 24),
        ("narrow", "bad"): ("score", 16),
    }
    assert 0 < leads["wide", "bad"].interval[0] < leads["wide", "bad"].interval[1] == 1


def advice(rows, **specs):
    text = opening(judge(results_of(rows, specs=specs), None, Policy()))
    return " ".join([text.headline, *text.sentences])


def test_a_tie_is_called_a_tie():
    good = [cell("p", "wide", MARGINS + 0.2 + WOBBLE, grows_with="trials"), cell("p", "narrow", MARGINS)]
    assert advice(good).startswith("The encoders are tied") and "--probe-trials" in advice(good)
    assert advice([*good, cell("p", "bad", -MARGINS)]) == (
        "wide and narrow are tied overall. Choose wide over bad for p. Choose narrow over bad for p."
    )
    split = [
        cell(p, name, MARGINS * sign)
        for p, name, sign in [("p", "a", 1), ("p", "b", -1), ("q", "a", -1), ("q", "b", 1)]
    ]
    assert advice(split) == "a and b are tied overall. Choose a over b for p. Choose b over a for q."


@pytest.mark.parametrize("control", ["var", "pixels", "random:facebook/dinov2-small"])
def test_a_control_neither_leads_nor_makes_a_leader(control):
    half = MARGINS * np.resize([1, 1, -1], 24)
    for margins in (MARGINS, -MARGINS):
        rows = [cell("p", "scale", margins), cell("p", "a", half), cell("p", "b", np.roll(half, 1))]
        assert ranking(results_of(rows, specs={"scale": control})) == [] != ranking(results_of(rows))
        assert advice(rows, scale=control).startswith("The encoders are tied")
        assert advice(rows[:2], scale=control).startswith("a (0.67) cannot reliably pass p.")
    assert "controls, so none is ranked" in advice(rows[:2], scale=control, a="pixels")


def test_a_model_is_not_ranked_against_its_own_copy():
    assert ranking(results_of([cell("p", "model", MARGINS), cell("p", "copy", MARGINS + 1e-4)])) == []


@pytest.mark.integration
def test_rank_takes_saved_runs_with_any_trials_and_the_same_names(project):
    project.run(*QUICK, toy("colour_and_shape", "model"), "--probe-report=a").expect(0)
    project.run(*QUICK, toy("shape_only", "model"), "--probe-report=b", "--probe-trials=14").expect(0)
    project.cli("rank", "a", "b").expect(0, "model (a/results.json) leads model (b/results.json) by 1.00 in score")
    project.cli("rank", "a").expect(2, "two encoders or more")
    project.run(*QUICK, toy("colour_and_shape", "model"), toy("shape_only"), "--probe-trials=12").expect(
        0, "model (1.00) can carry"
    )
    for order in (["a", "probe-report"], ["probe-report", "a"]):
        project.cli("report", *order, "-o", "all").expect(0)
        assert [len(trials) for _, trials in cells(project.results("all")).values()] == [16, 12]
        assert [(row["better"], row["worse"]) for row in project.results("all")["ranking"]] == [("model", "shape_only")]
