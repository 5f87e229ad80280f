"""A whole report's files: names stay text, and saved results of any release render again."""

import csv
import json
import xml.etree.ElementTree as xml

import pytest
from markdown_it import MarkdownIt

from latent_probes import read_results
from latent_probes.cli import main
from latent_probes.reports import markdown
from latent_probes.results.io import to_json
from support.project import QUICK, ROOT, toy


@pytest.fixture(scope="module")
def report(awkward, tmp_path_factory):
    """The folder of a report, beside a job summary that had some text already."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "step.md").write_text("earlier step\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GITHUB_STEP_SUMMARY", str(folder / "step.md"))
        return awkward.save(folder / "report").parent


def test_a_failing_gates_report_opens_on_the_verdict_and_has_its_figure(report):
    assert (report / "summary.md").read_text().startswith("## latent-probes: The gate fails")
    assert (report / "figures/profiles.png").read_bytes().startswith(b"\x89PNG")


def test_names_stay_text_in_the_pages_source(report):
    page = (report / "index.html").read_text()
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script", "<i>", "<u>"))


def test_names_stay_text_in_markdown(awkward, report):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse((report / "summary.md").read_text())
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} <= {
        "text",
        "strong_open",
        "strong_close",
        "softbreak",
        "code_inline",
    }
    code = [child.content for children in inline for child in children if child.type == "code_inline"]
    assert code == ["latent-probes accept RESULTS BASELINE"]
    texts = {"".join(child.content for child in children) for children in inline}
    assert set(awkward.encoders) <= texts and any(text.endswith("? (+<u>|.transfer)") for text in texts)


@pytest.mark.parametrize(
    "text", ["_a_ b_c", "1. x", "- x", "--- ", "--flag", "a\n# b", "~~a~~", "\\|", "![a](b)", "$x$"]
)
def test_escaped_text_renders_as_itself(text):
    (paragraph,) = [t for t in MarkdownIt().enable("strikethrough").parse(markdown.escape(text)) if t.children]
    assert [(c.type, c.content) for c in paragraph.children] == [("text", " ".join(text.split()))]


@pytest.mark.parametrize("text", ["@team", "see @1", "me@1.example", "me@12-a.example", "repo@1234567", "me@host"])
def test_a_mention_or_an_address_is_never_a_link(text):
    assert "@" not in markdown.escape(text)


def test_a_figures_name_stays_readable_in_the_markdowns_source():
    assert markdown.escape("recall@1 fell, and so did recall@5.") == "recall@1 fell, and so did recall@5."


def test_names_stay_text_in_csv(awkward, report):
    rows = list(csv.DictReader((report / "matrix.csv").read_text().splitlines()))
    cells = awkward.to_frame()
    assert {row["encoder"] for row in rows} == {"'" * (name[0] in "=@") + name for name in awkward.encoders}
    assert "'+<u>|.transfer" in {row["probe"] for row in rows} and len(rows) == len(cells)


def test_the_summary_is_appended_to_githubs(report):
    assert (report.parent / "step.md").read_text() == "earlier step\n\n" + (report / "summary.md").read_text()


def test_scores_are_properties_in_junit_xml(project):
    project.run(*QUICK, "--probe-trials=2", toy("thumbnails", "<b>|"), "--junitxml=junit.xml").expect(0)
    cases = xml.parse(project.path / "junit.xml").iter("testcase")
    rows = [{p.get("name"): p.get("value") for p in case.iter("property")} for case in cases]
    assert {(row["probe"], row["encoder"]): float(row["score"]) for row in rows if row} == {
        (r.probe, r.encoder): r.score for r in read_results(project.path / "probe-report/results.json").results
    }


def test_saved_results_render_to_the_same_report(report, tmp_path):
    assert main(["report", str(report / "results.json"), "-o", str(tmp_path / "again")]) == 0
    for name in ("index.html", "summary.md", "matrix.csv", "results.json"):
        assert (tmp_path / "again" / name).read_text() == (report / name).read_text()


@pytest.mark.parametrize("file", sorted((ROOT / "tests/formats").glob("*.json")), ids=lambda file: file.name)
def test_every_released_format_opens_whole(file, tmp_path, monkeypatch, capsys):
    def within(old, new):
        if isinstance(old, dict):
            return all(key in new and within(value, new[key]) for key, value in old.items())
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    saved = json.loads(file.read_text())
    if saved.get("gate") is None:  # a baseline holds no verdict, and is given one as it opens
        saved.pop("gate", None)
    assert within(saved, json.loads(to_json(read_results(file))))
    monkeypatch.chdir(tmp_path)
    assert main(["report", str(file)]) == 0
    capsys.readouterr()
    assert main(["compare", str(file), str(file), "--probe-allow-undecided"]) == 0
    assert "unchanged" in capsys.readouterr().out
