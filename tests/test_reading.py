"""What a newcomer meets first: questions in plain words, topics, the study's analogy, and one word for each state."""

import re

import pytest

from latent_probes import evaluate
from latent_probes.probe import built_in_probes
from latent_probes.reports import answer, html, markdown, pictures, terminal
from latent_probes.results.matrix import topics
from latent_probes.results.topics import OWN, topic_of
from support import toys

LONG = "an-encoder-whose-name-has-thirty-six"
PROBES = ["spatial.invariance", "text.colour", "hue.transfer", "counting.transfer", "analogy.colour"]


@pytest.fixture(scope="module")
def mixed():
    """Three trials leave some cells inconclusive, and no toy has a text tower."""
    models = {"good": toys.colour_and_shape(), LONG: toys.shape_only(), "noisy": toys.noise()}
    return evaluate(models, probes=PROBES, trials=3, search=0, cache="off")


@pytest.fixture(scope="module")
def analogy():
    models = {"Keen": toys.colour_and_shape(), "Blind": toys.shape_only(), "Vague": toys.colour_only()}
    return evaluate(models, probes=["analogy.colour"], search=0, cache="off")


def every_format(results):
    return [" ".join(" ".join(terminal.render(results)).split()), markdown.render(results), html.render(results, {})]


def test_rows_are_grouped_by_topic(mixed):
    assert {topic.title: list(topic.rows) for topic in topics(mixed)} == {
        "Colour and light": ["analogy.colour", "hue.transfer"],
        "Counting": ["counting.transfer"],
        "Shape and position": ["spatial.invariance"],
        "Words and captions": ["text.colour"],
    }


def test_every_built_in_probe_has_a_topic():
    assert [probe for probe in built_in_probes() if topic_of(probe, None) == OWN] == []


def test_every_format_asks_each_rows_question_even_where_no_encoder_could_answer(mixed):
    for text in every_format(mixed):
        plain = text.replace("\\", "").replace("&#39;", "'")
        assert [probe for probe in PROBES if built_in_probes()[probe].question not in plain] == []


def test_a_row_with_a_result_has_a_thumbnail(mixed):
    shown = {row: len(pictures.thumbnail(cells)) for topic in topics(mixed) for row, cells in topic.rows.items()}
    assert shown.pop("text.colour") == 0 and min(shown.values()) >= 2


def test_no_word_is_broken_at_80_columns(mixed):
    narrow, wide = terminal.render(mixed, 80), terminal.render(mixed, 1000)
    commands = {result.fix for result in mixed.results}  # a command stays on one line, to be copied
    assert max(len(line) for line in narrow if line.strip() not in commands) <= 80

    def words(lines):
        return {word for line in lines for word in line.split() if word.strip("-")}

    assert words(narrow) == words(wide) and {LONG, "inconclusive"} <= words(narrow)


def test_inconclusive_has_one_name(mixed):
    for text in every_format(mixed):
        assert "inconclusive" in text and not re.search(r"\binc\.|unsettled|leave open", text)


def test_the_opening_speaks_of_abilities(analogy):
    opening = answer.opening(analogy)
    assert opening.headline == (
        "On drawings, Keen carries a colour change over to another shape. Blind and Vague do not."
    )
    assert "analogy.colour" not in " ".join(opening.sentences)


def test_each_encoder_answers_the_studys_analogy(analogy):
    puzzle = pictures.puzzle(analogy)
    shown = [panel.label for panel in [*puzzle.given, puzzle.right]]
    assert shown == ["yellow circle", "blue circle", "yellow square", "blue square"]
    assert [(reply.encoder, reply.outcome) for reply in puzzle.replies] == [
        ("Keen", "right"),
        ("Blind", "wrong"),
        ("Vague", "wrong"),
    ]


def test_a_gate_opens_on_its_changes_instead():
    models = {"old": toys.colour_and_shape(), "new": toys.shape_only()}
    results = evaluate(models, probes=["analogy.colour"], against="old", search=0)
    assert pictures.puzzle(results) is None
    assert "the ability to carry a colour change over to another shape" in " ".join(answer.opening(results).sentences)


def test_a_shift_that_comes_with_a_gain_is_not_advised_against():
    def weighted(colour):
        return toys.joined(lambda image: colour * toys.colour_of(image), toys.shape_of)

    options = {"probes": ["analogy.colour"], "search": 0, "trials": 24}
    results = evaluate(weighted(1), baseline=evaluate(weighted(0), **options), **options)
    said = " ".join(answer.opening(results).sentences)
    assert results.comparison[0].change == "shifted" and "Its score there improved from 0.00 to 1.00." in said
    assert "No probe regressed." in said and "Keep the old" not in said


def test_no_fix_is_offered_for_a_checkpoint_that_regressed():
    models = {"old": "py:support.toys:colour_and_shape", "new": "py:support.toys:shape_only"}
    options = {"probes": ["analogy.colour"], "search": 0}
    assert all("latent-probes fix" in text.replace("\\", "") for text in every_format(evaluate(models, **options)))
    assert not any("linear map" in text for text in every_format(evaluate(models, against="old", **options)))
