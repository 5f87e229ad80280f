"""A new part of the report is one file, and every renderer draws every kind of block."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from latent_probes import ProbeError
from latent_probes.reports import html, markdown, plots, sections, terminal
from latent_probes.reports.section import Command, Output, Section, Table, file_stem
from latent_probes.reports.sections import measure_output
from latent_probes.reports.summary import opening
from latent_probes.results import schema
from latent_probes.results.pictures import add_picture
from latent_probes.results.results import GateVerdict, UnsavedState
from support.cells import cell, results_of

NEW_SECTION = """
from latent_probes.reports.section import *

def section(results):
    if "plain" in results.encoders:
        return None
    def text(name):
        return f"<u>{name}|*x*"
    series = [Series(text("series"), [Point(1, 0.9, (0.8, 1)), Point(10, None), Point(100, 0.25)])]
    plot = LinePlot(text("plot"), series, log_x=True, marks=[Mark(30, text("mark"))])
    rows = [["=cmd()", -0.123456], [Styled(text("cell"), text("note"), tone="bad"), None], ["third", 3]]
    blocks = [
        Text(text("text")),
        Items([text("item")]),
        Command(text("intro"), "run ``` --probe-model=x"),
        Table(["@name", text("heading")], rows, text("title"), csv="classes", first_rows=2),
        LinePlots("ladder", "A caption.", [plot]),
        Strip([Picture(None, text("role"), text("label"))], caption=text("caption")),
        Details([Text(text("folded")), Text("page only", shown_in=Output.PAGE)], title=text("details")),
        Grid([Card([Text("inside")], title=text("card"))]),
        Details([Items([])], title="nothing in it"),
    ]
    return Section("new", text("section"), 30, blocks, opening={Priority.VERDICT: [text("opening")]})
"""
NAMES = "opening text item intro heading cell note title role label caption folded details card"


def run_of(encoder):
    return results_of([cell("a.x", encoder, [0.1])]).model_copy(update={"gate": GateVerdict(passed=True)})


@pytest.fixture
def results(tmp_path, monkeypatch):
    """Results with one more file in the package of sections."""
    monkeypatch.chdir(tmp_path)
    Path("more").mkdir()
    Path("more/new.py").write_text(NEW_SECTION)
    monkeypatch.setattr(sections, "__path__", [*sections.__path__, str(tmp_path / "more")])
    monkeypatch.setattr("latent_probes.reports.figures._png", lambda block: np.frombuffer(b"an image", "u1"))
    sections._modules.cache_clear()
    yield run_of("m")
    sections._modules.cache_clear()
    sys.modules.pop(f"{sections.__name__}.new", None)


def test_the_terminal_and_the_markdown_show_every_block_as_text(results):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown.render(results))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "softbreak", "code_inline"}
    assert [token.content for token in tokens if token.type == "fence"] == ["run ``` --probe-model=x\n"]
    for text in (" ".join(child.content for child in inline), " ".join(terminal.render(results))):
        assert [name for name in f"{NAMES} series plot mark".split() if f"<u>{name}|*x*" not in text] == []
        assert "0.90 (0.80 to 1.00)" in text and "classes.csv has all 3 rows" in text
        assert not any(words in text for words in ("third", "page only", "nothing in it"))


def test_the_page_shows_every_block_as_text(results):
    page = results.save("report").read_text()
    assert opening(results).headline == "<u>opening|*x*" and "<u>" not in page
    assert [name for name in f"{NAMES} section".split() if f"&lt;u&gt;{name}|*x*" not in page] == []
    assert all(words in page for words in ("third", "page only", 'href="#new"', 'id="figure-ladder"'))
    assert "nothing in it" not in page


def test_a_table_is_written_whole_as_csv_that_runs_no_formula(results):
    results.save("report")
    rows = list(csv.reader(Path("report/classes.csv").read_text().splitlines()))
    assert [rows[0][0], rows[1], rows[3]] == ["'@name", ["'=cmd()", "-0.123456"], ["third", "3"]]


@pytest.mark.parametrize("has_record", [True, False])
def test_a_sections_files_are_replaced_and_go_when_stale(results, has_record):
    for later in (results, run_of("plain")):
        results.save("report")
        Path("report/figures/kept.png").write_bytes(Path("report/figures/ladder.png").read_bytes())
        if not has_record:
            Path("report/.latent-probes.json").unlink()
        later.save("report")
    assert {file.name for file in Path("report").rglob("*.*") if file.suffix in (".png", ".csv")} == {
        "matrix.csv",
        "kept.png",
    }


@pytest.mark.parametrize("name", ["classes.csv", "figures/ladder.png"])
@pytest.mark.parametrize("after_a_report", [True, False])
def test_a_sections_file_never_replaces_the_users(results, name, after_a_report):
    if after_a_report:
        results.save("report")
    (file := Path("report", name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    with pytest.raises(ProbeError, match="was not written by a report"):
        results.save("report")
    results.local = UnsavedState({file: "the table of photos"})
    with pytest.raises(ProbeError, match="is the table of photos"):
        results.save("report")
    assert file.read_text() == "mine"


def test_a_record_cannot_have_a_file_outside_the_report_deleted(results):
    results.save("report")
    Path("outside.csv").write_bytes(Path("report/classes.csv").read_bytes())
    record = json.loads((file := Path("report/.latent-probes.json")).read_text())
    record["sha256"]["../outside.csv"] = record["sha256"]["classes.csv"]
    file.write_text(json.dumps(record))
    results.save("report")
    assert Path("outside.csv").exists()


def test_file_names_are_safe_and_stay_apart():
    stems = [file_stem(name) for name in ("a-b", "a/b", "A-b", "../a-b", "色", "形")]
    assert stems[0] == "a-b" and len(set(stems)) == len(stems)
    assert all(stem.isascii() and "/" not in stem and stem[0] != "." for stem in stems)


def test_a_wide_table_is_wrapped_and_a_command_gets_the_real_spec(monkeypatch):
    table = Table(["one", "two"], [["several words " * 5, "more words " * 5]])
    command = Command("Try:", "run --probe-model=new=hidden", models={"new=": "m"})
    monkeypatch.setattr(terminal, "all_sections", lambda _: [Section("s", "", 1, [table, command])])
    *lines, last, _blank, _hint = terminal.render(run_of("m"), 40, terminal.Paths(specs={"m": "real"}))
    assert max(map(len, lines)) <= 40 and " ".join(lines).count("words") == 10
    assert last.strip() == "run --probe-model=new=real"


def test_what_a_measure_returns_is_shown():
    def curve(values):
        return schema.CurveResult(probe="a.x", encoder="m", levels=[1, 2, 4], values=values, intervals=[(0, 1)] * 3)

    results = run_of("m")
    results.baseline = results.model_copy(update={"curves": [curve([1, 1, 0.5])]})
    results.curves = [curve([1, 0.75, 0.25])]
    panel = schema.Panel(role="query", label="", picture=add_picture(results.pictures, Image.new("RGB", (4, 4))))
    results.results[0].strips = [schema.Example(caption="A strip.", panels=[panel])]
    results.results[0].tables = [schema.Table(title="Blocks", headings=["block", "matches"], rows=[[7, 0.625], [8]])]

    (axes,) = plots.line_plots(measure_output.section(results).blocks_for(Output.PAGE)[0]).axes
    new, old = axes.lines
    assert axes.get_xscale() == "log" and list(new.get_ydata()) == [1, 0.75, 0.25]
    assert (new.get_linestyle(), old.get_linestyle()) == ("-", "--") and new.get_color() == old.get_color()
    page = html.render(results, {})
    assert "A strip." in page and results.pictures[panel.picture] in page
    assert all("0.625" in text for text in (page, markdown.render(results), " ".join(terminal.render(results))))
