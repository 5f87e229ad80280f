"""The report's formats, and the page in a real browser."""

import csv
import json
import shutil
import xml.etree.ElementTree as xml

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from latent_probes import evaluate, read_results
from latent_probes.reports import abilities, html, markdown, terminal
from latent_probes.results.storage import to_json
from support import needs, photos, toys
from support.project import QUICK, ROOT, Project, toy

NAMES = ["<b>x</b><script>alert(1)</script>", "a|b", "=1+2", "[l](http://x.test) *y* `z`", "@all &amp;"]
BASELINE = "--probe-baseline=base.json"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A gated run of five encoders, a class and a probe with awkward names."""
    project = Project(tmp_path_factory.mktemp("awkward"))
    photos.classes(project.path / "photos"), photos.pairs(project.path / "pairs")
    (project.path / "photos/red").rename(project.path / "photos/<i>|red")
    chosen = ["-m", "analogy or photos or pairs", "--probe-photos=photos", "--probe-pairs=+<u>|=pairs"]
    project.run(*chosen, toy("thumbnails")).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    project.env["GITHUB_STEP_SUMMARY"] = str(project.write("step.md", "earlier step\n"))
    models = [toy("noise" if i else "thumbnails", name) for i, name in enumerate(NAMES)]
    gate = [BASELINE, "--probe-allow-undecided"]  # so few photos give some probes under eight trials
    project.run(*chosen, *models, *gate, "--probe-show-photos", "--junitxml=junit.xml").expect(1)
    return project.path


def test_names_stay_text_in_markdown(awkward):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse((awkward / "probe-report/summary.md").read_text())
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} <= {"text", "strong_open", "strong_close"}
    texts = {"".join(child.content for child in children) for children in inline}
    assert set(NAMES) <= texts and any(text.endswith("? (+<u>|.transfer)") for text in texts)


@pytest.mark.parametrize("text", ["_a_ b_c", "1. x", "- x", "a\n# b", "~~a~~", "\\|", "![a](b)", "$x$"])
def test_escaped_text_renders_as_itself(text):
    (paragraph,) = [t for t in MarkdownIt().enable("strikethrough").parse(markdown.escape(text)) if t.children]
    assert [(c.type, c.content) for c in paragraph.children] == [("text", " ".join(text.split()))]


def test_names_stay_text_in_csv(awkward):
    rows = list(csv.DictReader((awkward / "probe-report/matrix.csv").read_text().splitlines()))
    cells = read_results(awkward / "probe-report/results.json").to_frame()
    assert {row["encoder"] for row in rows} == {"'" * (name[0] in "=@") + name for name in NAMES}
    assert "'+<u>|.transfer" in {row["probe"] for row in rows} and len(rows) == len(cells)


def test_the_summary_is_appended_to_githubs(awkward):
    assert (awkward / "step.md").read_text() == "earlier step\n\n" + (awkward / "probe-report/summary.md").read_text()


def test_scores_are_properties_in_junit_xml(awkward):
    cases = xml.parse(awkward / "junit.xml").iter("testcase")
    rows = [{p.get("name"): p.get("value") for p in case.iter("property")} for case in cases]
    assert {(row["probe"], row["encoder"]): float(row["score"]) for row in rows if row} == {
        (r.probe, r.encoder): r.score for r in read_results(awkward / "probe-report/results.json").results
    }


def test_saved_results_render_to_the_same_report(awkward, project):
    project.cli("report", awkward / "probe-report/results.json", "-o", "again").expect(0)
    for name in ("index.html", "summary.md", "matrix.csv", "results.json"):
        assert (project.path / "again" / name).read_text() == (awkward / "probe-report" / name).read_text()


@pytest.mark.parametrize("file", sorted((ROOT / "tests/formats").glob("*.json")), ids=lambda file: file.name)
def test_every_released_format_opens_whole(file, project):
    def within(old, new):
        if isinstance(old, dict):
            return all(key in new and within(value, new[key]) for key, value in old.items())
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    saved = json.loads(file.read_text())
    if saved.get("gate") is None:  # a baseline holds no verdict, and is given one as it opens
        saved.pop("gate", None)
    assert within(saved, json.loads(to_json(read_results(file))))
    project.cli("report", file).expect(0)
    project.cli("compare", file, file, "--probe-allow-undecided").expect(0, "unchanged")


def test_the_workflow_passes_actionlint(project):
    project.call(needs.program("actionlint"), ROOT / "examples/ci/github-actions.yml").expect(0)


@pytest.fixture(scope="module")
def browser():
    path = needs.program("chromium", "chromium-browser", "google-chrome")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


def check_page(browser, file, tmp_path):
    """Open a copy that has nothing beside it, at both widths, and walk through it by keyboard."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(address := shutil.copyfile(file, tmp_path / "alone.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address] and errors == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert page.evaluate("[...document.links].every(a => document.querySelectorAll(a.hash).length == 1)")
    cells = page.locator(".matrix a.cell").all_inner_texts()
    assert cells and all(any(character.isalpha() for character in cell) for cell in cells)
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    stops = "a[href], summary, .scroll"
    page.evaluate("() => { window.met = new Set(); addEventListener('focusin', e => met.add(e.target)) }")
    for _ in range(page.locator(stops).count()):
        page.keyboard.press("Tab")
    missed = "stops => [...document.querySelectorAll(stops)].filter(stop => stop.checkVisibility() && !met.has(stop))"
    assert page.evaluate(missed, stops) == []
    first = page.locator(".matrix a.cell").first
    first.press("Enter")
    assert "95% interval" in page.locator(":target").inner_text()
    return page


@pytest.fixture(scope="module")
def page(browser, awkward, tmp_path_factory):
    return check_page(browser, awkward / "probe-report/index.html", tmp_path_factory.mktemp("page"))


def test_names_stay_text_in_the_page(page):
    assert page.locator(".matrix thead th").all_text_contents() == NAMES
    assert page.locator("script, i, u").count() == 0 and "<i>|red" in page.locator("body").text_content()
    assert "REGRESSED" in page.locator("#changes").inner_text()


def test_the_page_with_30_encoders(browser, project, tmp_path):
    project.run(*QUICK, "--probe-trials=2", *(f"--probe-model=step-{i}=pixels" for i in range(30))).expect(0)
    assert check_page(browser, project.path / "probe-report/index.html", tmp_path).locator("a.cell").count() == 30


@pytest.mark.long
def test_the_page_with_one_encoder_and_every_figure(browser, project, tmp_path, cifar):
    # The figures show the first seed. Fitting the stand-in for nine more is most of such a run.
    project.write("conftest.py", "from latent_probes.session import claims\nclaims.SEEDS = 2\n")
    project.run("--probe-model=var", "--probe-trials=1", "--probe-search=4", f"--probe-cifar={cifar}").expect(0)
    page = check_page(browser, project.path / "probe-report/index.html", tmp_path)
    figures = {"clusters", "analogy", "heatmap", "spatial", "substitution", "pyramid", "counting", "lighting", "trap"}
    assert {file.stem for file in (project.path / "probe-report/figures").iterdir()} == figures
    assert page.locator("figure").count() == len(figures)
    assert "0.703, city night" in page.locator("#claims").inner_text()
    assert page.locator(".matrix thead th").all_text_contents() == ["var (stand-in)"]


@pytest.mark.parametrize("size", [(1280, 720), (390, 844)])
def test_the_first_screen_shows_the_studys_analogy_and_each_answer(browser, size):
    models = {"keen": toys.colour_and_shape(), "blind": toys.shape_only(), "vague": toys.colour_only()}
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.set_content(html.render(evaluate(models, probes=["analogy.colour"], search=0), {}))
    box = page.locator("#analogy .replies").bounding_box()
    assert box["y"] + box["height"] <= size[1]
    assert page.locator("#analogy .replies b").all_inner_texts() == list(models)
    assert page.locator("#analogy .replies .good small").inner_text() == "✓ blue square"


def test_the_page_opens_on_the_verdict_and_what_to_do(page, awkward):
    assert page.locator("main > :first-child h2").inner_text() == "The gate fails."
    assert all(words in page.locator("#answer").inner_text() for words in ("regressed on", "accept", "re-index"))
    passing = page.locator(".matrix tbody tr td:nth-child(2) a.cell").all_inner_texts()
    assert any(cell.startswith("=\xa0unchanged") for cell in passing) and "✗" not in "".join(passing)
    assert (awkward / "probe-report/summary.md").read_text().startswith("## latent-probes: The gate fails.")
    assert (awkward / "probe-report/figures/profiles.png").exists()


def test_a_notebook_shows_the_matrix_with_names_as_text(browser, awkward):
    page = browser.new_page()
    page.set_content(read_results(awkward / "probe-report/results.json")._repr_html_())
    assert page.locator("thead th").all_text_contents() == ["Probes", *NAMES]
    assert page.locator("script, u").count() == 0 and "REGRESSED" in page.locator("table").inner_text()


def test_a_shift_says_which_way_and_what_that_means():
    def weighted(colour):
        return toys.joined(lambda image: colour * toys.colour_of(image), toys.shape_of)

    options = {"probes": ["analogy.colour"], "search": 0}
    results = evaluate(weighted(0.5), baseline=evaluate(weighted(1), **options), **options)
    share, text = results.comparison[0].share, " ".join(terminal.render(results, 400))
    assert f"colour makes fell from {share.old:.2f} to {share.new:.2f}, so a search will now go less by colour" in text


def test_a_summary_is_in_words():
    results = evaluate(toys.shape_only(), probes=["spatial.invariance", "hue.transfer"], search=0)
    assert abilities.summary(results, "model") == [
        "On drawings, it can recognise an object that has moved.",
        "On drawings, it cannot reliably follow hue apart from brightness.",
    ]
