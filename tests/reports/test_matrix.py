"""The matrix: its topics and their order, and each row's question and thumbnail in every format."""

import re

import pytest

from latent_probes import evaluate
from latent_probes.probe import built_in_probes
from latent_probes.reports import html, markdown, terminal
from latent_probes.reports.sections import matrix
from latent_probes.results.matrix import topic_groups
from latent_probes.results.schema import GalleryInfo, MissingResult
from support import toys
from support.cells import cell, results_of

LONG = "an-encoder-whose-name-has-thirty-six"
PROBES = ["spatial.invariance", "text.colour", "hue.transfer", "counting.transfer", "analogy.colour"]


@pytest.fixture(scope="module")
def mixed():
    """Three trials leave some cells inconclusive, and no toy has a text tower."""
    models = {"good": toys.colour_and_shape(), LONG: toys.shape_only(), "noisy": toys.noise()}
    return evaluate(models, probes=PROBES, trials=3, search=0, cache="off")


def every_format(results):
    return [" ".join(" ".join(terminal.render(results)).split()), markdown.render(results), html.render(results, {})]


def test_rows_are_grouped_by_the_topic_that_their_probe_names():
    plain = GalleryInfo(limit=None, photos=4, queries=4, plain=True)
    facts = {
        "b.x": {"topic": "Zebras"},
        "a.z": {"topic": "colour"},
        "a.y2": {"topic": "colour"},
        "twin.of_y": {"topic": "colour", "twin_of": "a.y"},
        "a.y": {"topic": "colour"},
        "mine.x": {},
        "photos.blur": {"topic": "Your photos"},
        "photos.retrieval": {"topic": "Your photos", "gallery": plain},
    }
    results = results_of([cell(probe, "m", [0.1], **more) for probe, more in facts.items()])
    results.gaps = [MissingResult(probe="text.x", encoder="m", status="not-applicable", reason="", topic="Words")]
    assert [(group.title, list(group.rows)) for group in topic_groups(results)] == [
        ("Your photos", ["photos.retrieval", "photos.blur"]),
        ("Your probes", ["mine.x"]),
        ("colour", ["a.y", "twin.of_y", "a.y2", "a.z"]),
        ("Words", ["text.x"]),
        ("Zebras", ["b.x"]),
    ]


def test_a_topic_stays_text_in_every_format():
    results = results_of([cell("a.x", "m", [0.1], topic="<u>\x1b[2J")])
    in_terminal, *others = every_format(results)
    assert "<u>" in in_terminal and "\x1b" not in in_terminal and not any("<u>" in text for text in others)


def test_each_row_has_its_question_and_only_the_page_has_one_that_no_encoder_could_answer(mixed):
    for text, unasked in zip(every_format(mixed), [["text.colour"], ["text.colour"], []], strict=True):
        plain = text.replace("\\", "").replace("&#39;", "'")
        assert [probe for probe in PROBES if built_in_probes()[probe].question not in plain] == unasked
        assert "text.colour" in plain


def test_a_row_with_a_result_has_a_thumbnail(mixed):
    shown = {row: len(pictures) for row, pictures in matrix.section(mixed).blocks[0].thumbnails.items()}
    assert shown.pop("text.colour") == 0 and min(shown.values()) >= 2


def test_no_word_is_broken_at_80_columns(mixed):
    narrow, wide = terminal.render(mixed, 80), terminal.render(mixed, 1000)
    commands = {result.fix for result in mixed.results}  # a command stays on one line, to be copied
    assert max(len(line) for line in narrow if line.strip() not in commands) <= 80

    def words(lines):
        return {word.strip("()") for line in lines for word in line.split() if word.strip("-")}

    assert words(narrow) == words(wide) and {LONG, "inconclusive"} <= words(narrow)


def test_inconclusive_has_one_name(mixed):
    for text in every_format(mixed):
        assert "inconclusive" in text and not re.search(r"\binc\.|unsettled|leave open", text)
