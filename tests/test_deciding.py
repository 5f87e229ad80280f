"""Trials drawn until a verdict is settled, the head-to-head, and the step to ship."""

import numpy as np
import pytest

from latent_probes import evaluate
from latent_probes.gate.compare import compare
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.gate.ranking import ranking
from latent_probes.numerics import betting, stats
from latent_probes.reports.answer import opening
from support import toys
from support.cells import AUTO, cell, correlated, results_of, stopped
from support.project import QUICK, cells, toy


@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.99])
def test_at_the_bar_few_cells_get_a_verdict(correlation):
    samples = correlated(np.random.default_rng(0), stats.BAR, correlation, (400, 96))
    decided = np.mean([AUTO.settled(stopped(rates)) for rates in samples])
    print(f"verdicts at the bar {decided:.3f}")
    assert decided <= 0.05


@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.99])
def test_intervals_cover_where_they_stop(correlation):
    rng, covered = np.random.default_rng(0), []
    for rate in np.linspace(0.05, 0.95, 19):
        intervals = [AUTO.interval(stopped(rates)) for rates in correlated(rng, rate, correlation, (30, 96))]
        covered += [low <= rate <= high for low, high in intervals]
    print(f"coverage {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.94


def test_a_cell_stops_exactly_where_its_interval_leaves_the_bar():
    for rates in correlated(np.random.default_rng(0), 0.6, 0.5, (100, 24)):
        assert AUTO.settled(rates) == (stats.verdict(AUTO.interval(rates)) != "inconclusive")


def test_the_interval_narrows_and_foretells_its_trials():
    rates = [1, 1, 1, 0.5]
    needed = betting.trials_to_settle(rates, stats.BAR)
    assert betting.interval(rates * (needed // 4 - 1))[0] < stats.BAR < betting.interval(rates * (needed // 4 + 1))[0]
    assert np.ptp(betting.interval([0, 1] * 2000)) < 0.1


def test_auto_stops_once_settled_and_goes_on_for_a_required_rate():
    def run(model, **options):
        return evaluate(model(), probes=["analogy.colour"], search=0, **options)

    assert [len(run(model).results[0].trials) for model in (toys.shape_only, toys.colour_and_shape)] == [12, 16]
    required = run(toys.colour_and_shape, require={"analogy.colour": 0.9})
    assert required.passed and len(required.results[0].trials) == 44
    assert not run(toys.colour_and_shape, require={"analogy.colour": 0.9}, max_trials=20).passed
    assert run(toys.shape_only, baseline=required).comparison[0].trials == 44
    assert run(toys.colour_and_shape, trials=16).results[0].interval == pytest.approx(stats.wilson(1, 16), abs=1e-6)


def test_where_a_cell_stops_does_not_depend_on_the_batch_size():
    one, other = (evaluate(toys.thumbnails(), probes=["hue.transfer"], batch_size=size).results for size in (1, 64))
    assert one == other and len(one[0].trials) > 12


@pytest.mark.parametrize(("encoders", "probes", "runs"), [(2, 1, 300), (4, 6, 60)])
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


@pytest.mark.parametrize("correlation", [0.3, 0.99])
@pytest.mark.parametrize("rate", [0.5, 0.63, 0.7, 0.85])
def test_nor_are_they_at_any_difficulty(rate, correlation):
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
    said = opening(judge(results_of(rows, specs=specs), None, Policy()))
    return " ".join([said.headline, *said.sentences])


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
        assert advice(rows[:2], scale=control).startswith("a cannot reliably pass p.")
    assert "controls, so none is ranked" in advice(rows[:2], scale=control, a="pixels")


def test_a_model_is_not_ranked_against_its_own_copy():
    assert ranking(results_of([cell("p", "model", MARGINS), cell("p", "copy", MARGINS + 1e-4)])) == []


def test_rank_takes_saved_runs_with_any_trials_and_the_same_names(project):
    project.run(*QUICK, toy("colour_and_shape", "model"), "--probe-report=a").expect(0)
    project.run(*QUICK, toy("shape_only", "model"), "--probe-report=b", "--probe-trials=14").expect(0)
    project.cli("rank", "a", "b").expect(0, "model (a/results.json) leads model (b/results.json) by 1.00 in score")
    project.cli("rank", "a").expect(2, "two encoders or more")
    project.run(*QUICK, toy("colour_and_shape", "model"), toy("shape_only"), "--probe-trials=12").expect(
        0, "model leads"
    )
    for order in (["a", "probe-report"], ["probe-report", "a"]):
        project.cli("report", *order, "-o", "all").expect(0)
        assert [len(trials) for _, trials in cells(project.results("all")).values()] == [16, 12]
        assert [(row["better"], row["worse"]) for row in project.results("all")["ranking"]] == [("model", "shape_only")]


def test_a_collapse_of_the_score_is_a_regression_whatever_the_margins():
    found = compare(cell("p", "e", MARGINS / 100), cell("p", "e", -MARGINS / 100), Policy())
    assert (found.change, found.fails, found.scores) == ("regressed", True, (1, 0))
    third = np.where(np.arange(12) % 3, 0.001, -0.001)
    assert compare(cell("p", "e", abs(third)), cell("p", "e", third), Policy()).change == "undecided"


def swept(gains, policy, harms=(), **specs):
    rows = [cell("goal", f"step-{i}", MARGINS, 0.5 + gain + WOBBLE * bool(i)) for i, gain in enumerate(gains)]
    rows += [cell("other", f"step-{i}", MARGINS - 0.2 * (i in harms)) for i in range(len(gains))]
    return judge(results_of(rows, sweep="run", specs=specs), None, Policy(**policy))


@pytest.mark.parametrize(
    ("gains", "policy", "harms", "step"),
    [
        ([0, 0.1, 0.3, 0.2], {}, (), "step-2"),
        ([0, 0.1, 0.3, 0.2], {}, (2,), "step-3"),
        ([0, 0, 0.3], {}, (2,), None),
        ([0, 0.01], {}, (), "step-1"),
        ([0, -0.05, -0.08, 0.1], {"directions": {"goal": "lower"}}, (), "step-2"),
    ],
)
def test_the_step_to_ship_is_the_best_that_passes(gains, policy, harms, step):
    results = swept(gains, policy | {"goal": "goal"}, harms)
    assert results.sweeps[0].recommended == step
    assert opening(results).headline.startswith(f"Ship {step}" if step else "No step is shown to be better on goal")


def test_a_real_gain_under_the_tolerance_is_a_small_gain():
    results = swept([0, 0.01], {"goal": "goal"})
    assert [(c.change, c.small_gain) for c in results.comparison] == [("unchanged", True), ("unchanged", False)]
    assert results.sweeps[0].gain.interval[0] < results.sweeps[0].gain.difference == pytest.approx(0.01)
    assert "small gain" in results._repr_html_()


def test_neither_a_margin_nor_a_control_is_shipped():
    rows = [cell("goal", f"step-{i}", MARGINS + 0.2 * i + WOBBLE * i) for i in range(2)]
    results = judge(results_of(rows, sweep="run"), None, Policy(goal="goal"))
    assert results.comparison[0].change == "improved" and results.sweeps[0].recommended is None
    assert swept([0, 0.2], {"goal": "goal"}, **{"step-1": "random:vit"}).sweeps[0].recommended is None


def test_steps_that_are_equally_good_are_called_tied():
    assert "It is tied with step-2" in " ".join(opening(swept([0, 0.3, 0.3, 0.1], {"goal": "goal"})).sentences)


def test_no_margin_overrules_a_significant_gain_in_score():
    old = cell("p", "e", MARGINS + 0.3, np.full(24, 0.6))
    assert compare(old, cell("p", "e", MARGINS + WOBBLE, 0.9 + WOBBLE), Policy()).change == "improved"
    assert compare(old, cell("p", "e", MARGINS + WOBBLE, 0.6 + WOBBLE), Policy()).fails


@pytest.mark.parametrize(("goal", "step"), [("goal", "step-1"), ("other", None)])
def test_a_share_may_shift_on_the_goal_alone(goal, step):
    rows = [cell("goal", f"step-{i}", MARGINS, 0.5 + 0.3 * i + WOBBLE * i, 0.3 + 0.2 * i + WOBBLE) for i in range(2)]
    rows += [cell("other", f"step-{i}", MARGINS, 0.5 + 0.3 * i + WOBBLE * i) for i in range(2)]
    results = judge(results_of(rows, sweep="run"), None, Policy(goal=goal))
    assert (results.sweeps[0].recommended, results.passed) == (step, step is not None)
    assert ("goal first shifted at step-1" in " ".join(opening(results).sentences)) == (step is None)


def test_a_goal_needs_a_sweep(project):
    project.run(*QUICK, "--probe-model=pixels", "--probe-goal=analogy.colour").expect(4, "steps of a sweep")


@pytest.mark.parametrize("table", ["tool.pytest", "tool.pytest.ini_options"])
@pytest.mark.parametrize(("value", "trials"), [("3", 3), ('"auto"', 16)])
def test_the_ini_file_takes_a_number_or_auto(project, table, value, trials):
    project.write("pyproject.toml", f"[{table}]\nprobe_trials = {value}\n")
    project.run(*QUICK, toy("colour_and_shape")).expect(0)
    assert len(project.results()["results"][0]["trials"]) == trials
