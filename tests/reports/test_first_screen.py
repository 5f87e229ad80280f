"""The terminal and the summary open in eight lines, say nothing twice, and hide nothing that would mislead."""

import re
import shlex
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from latent_probes import evaluate
from latent_probes.cli import main
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.gate.verdict import conclude
from latent_probes.reports import html, markdown, terminal
from latent_probes.reports.section import Priority, Section
from latent_probes.reports.sections import all_sections
from latent_probes.results.baseline import accept
from latent_probes.results.io import write_results
from latent_probes.results.schema import MissingResult
from support import numbered
from support.cells import cell, results_of
from support.numbered import clusters, looking_up

LABELS = np.repeat(np.arange(12), 10)
ROWS = numbered.rows(LABELS, site=np.arange(120) % 2)
SEARCH = {"probes": ["photos.retrieval"], "cache": False}
GOOD, BAD = (looking_up(clusters(LABELS, noise)) for noise in (1.3, 3))
PATHS = terminal.Paths(Path("probe-report/results.json"), Path("probe-baseline.json"))
FIVE_RUNS = ["analogy", "one model", "two models", "passing gate", "failing gate"]


@pytest.fixture(scope="module")
def runs():
    toys = {name: f"py:support.toys:{name}" for name in ("colour_and_shape", "shape_only", "colour_only")}
    one = evaluate({"model": GOOD}, photos=ROWS, **SEARCH)
    baseline = accept(one, None).baseline
    return {
        "analogy": evaluate(toys, probes=["analogy.colour"], trials=12, search=0, cache=False),
        "one model": one,
        "two models": evaluate({"good": GOOD, "bad": BAD}, photos=ROWS, by="site", compress=["int8"], **SEARCH),
        "passing gate": evaluate({"model": GOOD}, photos=ROWS, baseline=baseline, **SEARCH),
        "failing gate": evaluate({"model": BAD}, photos=ROWS, baseline=baseline, **SEARCH),
    }


def in_terminal(results, **options):
    return "\n".join(terminal.render(results, 80, PATHS, **options))


def first_screen(text):
    return [part for line in text.partition("\n\n")[0].splitlines() for part in textwrap.wrap(line, 80)]


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("render", [in_terminal, markdown.render])
@pytest.mark.parametrize("name", FIVE_RUNS)
def test_eight_lines_give_the_answer_and_a_command_and_then_comes_the_matrix(runs, name, render):
    text = render(runs[name])
    lines, best = first_screen(text), max(result.score for result in runs[name].results)
    assert len(lines) <= 8 and f"{best:.2f}" in " ".join(lines[:3])
    assert re.search(r"latent-probes (run|rank|accept) ", " ".join(lines[-2:]))
    assert runs[name].results[0].probe in "".join(text.split("\n\n")[1:3])


@pytest.mark.parametrize("name", FIVE_RUNS)
def test_nothing_is_said_twice_but_the_verdict(runs, name):
    for text in (in_terminal(runs[name]), markdown.render(runs[name])):
        prose = flat(" ".join(paragraph for paragraph in text.split("\n\n") if "---" not in paragraph))
        figures = re.findall(r"\d\.\d+ (?:to|against) [-+]?\d\.\d", prose)
        assert len(figures) == len(set(figures)) and (figures or name == "analogy")
        sentences = re.split(r"(?<=[.:]) (?:- )?", prose)
        # With names and numbers left out, so that a note for each column counts as one note.
        names = "|".join(map(re.escape, sorted(runs[name].encoders, key=len, reverse=True)))
        shapes = Counter(re.sub(rf"\b({names})\b|[\d.]+", "", sentence) for sentence in sentences)
        assert [shape for shape, count in shapes.items() if count > 1 and not shape.startswith("The gate")] == []


@pytest.mark.parametrize("name", FIVE_RUNS)
def test_no_report_has_the_codes_own_words(runs, name):
    page = re.sub(r"<style>.*</style>|<[^>]*>", " ", html.render(runs[name], {}), flags=re.DOTALL)
    for text in (in_terminal(runs[name], verbose=True), markdown.render(runs[name]), page):
        assert not re.findall(r"Parity|anchors|Cause|Share|share \d|your image \d", text)


def test_the_suggested_commands_run(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PATHS.results.parent.mkdir()
    for name in FIVE_RUNS[1:4]:
        write_results(runs[name], PATHS.results)
        assert main(shlex.split(first_screen(in_terminal(runs[name]))[-1])[1:]) == 0
    assert PATHS.baseline.exists()


def test_the_verdict_is_the_last_line_and_v_adds_every_figure(runs):
    results = runs["failing gate"]
    brief, verbose = (in_terminal(results, verbose=flag, saved=["Report: here"]) for flag in (False, True))
    assert brief.endswith("Report: here\nThe gate fails.") and verbose.endswith("The gate fails.")
    mean_ap = f"{results.results[0].figure('map').value:.3f}"
    assert mean_ap in verbose and mean_ap not in brief


def test_every_reason_is_given_once_or_else_counted():
    old, new = ([cell("p.x", "m", np.full(24, margin))] for margin in (0.3, -0.3))
    results = judge(results_of(new), results_of(old), Policy())
    results.gate.reasons = reasons = [f"Reason {number}." for number in range(9)]
    assert [in_terminal(results).count(reason) for reason in reasons] == [1] * 6 + [0] * 3
    assert "3 more reasons" in in_terminal(results)
    for text in (in_terminal(results, verbose=True), markdown.render(results), html.render(results, {})):
        assert [text.count(reason) for reason in reasons] == [1] * 9


def test_a_long_error_starts_in_the_opening_and_is_whole_below(runs):
    results, error = runs["one model"].model_copy(deep=True), "It broke" + " and broke" * 80
    results.gaps.append(MissingResult(probe="a.x", encoder="model", status="error", reason=error))
    for text in (in_terminal(conclude(results)), markdown.render(results)):
        assert len(lines := first_screen(text)) <= 8 and "It broke" in " ".join(lines) and error in flat(text)


def test_what_could_mislead_needs_no_v(runs):
    rows = [row | {"label": "unknown"} if row["label"] == "c0" else row for row in ROWS]
    results = evaluate({"model": GOOD}, photos=rows, gallery=60, **SEARCH)
    results.complete, results.encoders["model"].stand_in = False, True
    for text in (in_terminal(conclude(results)), markdown.render(results)):
        assert [w for w in ("INCOMPLETE", "seeded sample", "unknown", "stand-in") if w not in flat(text)] == []


def test_notes_that_the_run_began_with_are_pointed_to(runs):
    results = runs["one model"].model_copy(update={"data_notes": ["Read 9 photos.", "A doubt.", "A later doubt."]})
    text = in_terminal(results, printed=results.data_notes[:2])
    assert "A doubt." not in text and "A later doubt." in text and "at the top" in text


def test_a_relabelled_photo_is_lost_and_not_new(runs):
    rows = [ROWS[0] | {"label": "c7"}, *ROWS[1:]]
    results = evaluate({"model": GOOD}, photos=rows, baseline=accept(runs["one model"], None).baseline, **SEARCH)
    assert "1 of the baseline's 120 photos" in " ".join(first_screen(in_terminal(results)))
    assert results.passed and results.new_photos() == {}


@pytest.mark.parametrize("name", FIVE_RUNS)
def test_the_scan_always_has_room_and_other_findings_are_never_lost(runs, name):
    named = (Priority.SCAN, Priority.BREAKING_POINT, Priority.PATCHES)
    added = {priority: [f"{priority.name} {'word ' * 27}ends."] for priority in named}
    sections = [*all_sections(runs[name]), Section("more", "", 50, opening=added)]
    text = markdown.render(runs[name], sections)
    assert len(lines := first_screen(text)) <= 8 and "SCAN" in " ".join(lines)
    assert [text.count(priority.name) for priority in named] == [1, 1, 1]


def test_the_leader_on_photos_is_named_once():
    probes = {**SEARCH, "probes": ["photos.retrieval", "photos.flip"]}
    results = evaluate({"good": GOOD, "bad": BAD}, photos=ROWS, changes="flip", **probes)
    assert flat(in_terminal(results)).count("good leads") == 1


def test_a_matrix_of_curves_alone_does_not_state_the_usual_bar():
    curve = evaluate({"model": "pixels"}, probes=["curve.dark"], curves="dark", photos=ROWS, cache=False)
    assert "A curve passes if" in flat(in_terminal(curve)) and "0.75" not in in_terminal(curve).partition("---")[2]
