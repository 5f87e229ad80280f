"""The opening: what the encoders can do, what a gate found, and what to do about it."""

import pytest

from latent_probes import evaluate
from latent_probes.reports import html, markdown, terminal
from latent_probes.reports.sections import fixes, study
from latent_probes.reports.summary import opening
from latent_probes.results.schema import PlotData
from support import toys
from support.cells import cell, results_of

COLOUR = {"probes": ["analogy.colour"], "trials": 12, "search": 0, "cache": False}
OLD_AND_NEW = {"old": "py:support.toys:colour_and_shape", "new": "py:support.toys:shape_only"}


@pytest.fixture(scope="module")
def regressed():
    return evaluate(OLD_AND_NEW, against="old", **COLOUR)


def every_format(results):
    return [" ".join(terminal.render(results, 999)), markdown.render(results), html.render(results, {})]


def weighted(colour):
    return toys.joined(lambda image: colour * toys.colour_of(image), toys.shape_of)


def test_the_opening_speaks_of_abilities_with_their_scores(analogy):
    summary = opening(analogy)
    assert summary.headline.startswith("On drawings, Keen (1.00) can carry a colour change over to another shape.")
    assert all(f"{r.encoder} ({r.score:.2f})" in summary.headline for r in analogy.results)


def test_one_encoder_opens_on_its_clearest_failure_and_its_clearest_pass():
    rows = [cell("a.x", "m", [1], ability="count", drawn=True), cell("b.x", "m", [1, -1], ability="read")]
    results = results_of([*rows, cell("c.x", "m", [-1], ability="rhyme")])
    results.results[0].verdict = "pass"
    summary = opening(results)
    assert "cannot reliably rhyme" in summary.headline and "can count" in summary.sentences[0]
    assert "passes 1, fails 2" in summary.sentences[1]


def test_each_encoder_answers_the_studys_analogy(analogy):
    _, given, replies, _ = study.section(analogy).illustration
    assert [picture.label for picture in given.pictures[:3]] == ["yellow circle", "blue circle", "yellow square"]
    assert [(p.title, p.tone) for p in replies.pictures] == [("Keen", "good"), ("Blind", "bad"), ("Vague", "bad")]
    assert replies.pictures[0].label == "blue square"


def test_a_gate_opens_on_its_changes_instead(regressed):
    assert not study.section(regressed).illustration
    assert opening(regressed).sentences[0] == regressed.gate.reasons[0] and not opening(regressed).reasons


def test_a_shift_that_comes_with_a_gain_is_not_advised_against():
    results = evaluate(weighted(1), baseline=evaluate(weighted(0), **COLOUR), **COLOUR)
    text = every_format(results)[0]
    assert results.comparison[0].change == "shifted" and "score rose from 0.00 to 1.00" in text
    assert "No probe regressed." in text and "Keep the old" not in text


def test_a_shift_says_which_way_and_what_that_means():
    results = evaluate(weighted(0.5), baseline=evaluate(weighted(1), **COLOUR), **COLOUR)
    share, text = results.comparison[0].share, " ".join(opening(results).sentences)
    assert f"colour in the vectors fell from {share.old:.2f} to {share.new:.2f}, so a search will go less by it" in text


def test_no_fix_is_offered_for_a_checkpoint_that_regressed(regressed):
    ungated = evaluate({"new": OLD_AND_NEW["new"]}, **COLOUR)
    assert all("latent-probes fix" in text for text in every_format(ungated))
    assert not fixes.section(regressed).next_steps and not any("linear map" in text for text in every_format(regressed))


def test_clusters_without_their_layout_are_not_drawn_and_the_report_says_how_to_get_them():
    results = results_of([cell("a.x", "m", [1])])
    results.exhibits = [PlotData(figure="clusters", encoder="m", data={"labels": [], "neighbours": 1})]
    assert not study.figures(results) and all(text.count("pip install") == 1 for text in every_format(results))
    results.exhibits[0].data["points"] = []
    assert [figure.name for figure in study.figures(results)] == ["clusters"]
    assert not any("pip install" in text for text in every_format(results))
