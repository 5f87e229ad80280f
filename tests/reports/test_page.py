"""The page in a real browser."""

import shutil

import pytest

from latent_probes import evaluate
from latent_probes.reports import html
from support import needs

sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
pytestmark = pytest.mark.integration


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
    leads_somewhere = "a => a.download ? a.protocol == 'data:' : document.querySelectorAll(a.hash).length == 1"
    assert page.evaluate(f"[...document.links].every({leads_somewhere})")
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
    return check_page(browser, awkward.save(tmp_path_factory.mktemp("report")), tmp_path_factory.mktemp("page"))


def test_names_stay_text_in_the_page(page, awkward):
    assert page.locator(".matrix thead th").all_text_contents() == list(awkward.encoders)
    assert page.locator("script, i, u").count() == 0 and "<i>|red" in page.locator("body").text_content()
    assert "REGRESSED" in page.locator("#changes").inner_text()


def test_the_page_with_30_encoders(browser, tmp_path):
    results = evaluate({f"step-{i}": "pixels" for i in range(30)}, probes=["analogy.colour"], trials=2, search=0)
    assert check_page(browser, results.save(tmp_path / "report"), tmp_path).locator("a.cell").count() == 30


def test_the_page_with_one_encoder_and_every_figure(browser, project, tmp_path, cifar):
    # The figures show the first seed. Fitting the stand-in for nine more is most of such a run.
    project.write("conftest.py", "from latent_probes.session import outcomes\noutcomes.SEEDS = 2\n")
    project.run("--probe-model=var", "--probe-trials=1", "--probe-search=4", f"--probe-cifar={cifar}").expect(0)
    page = check_page(browser, project.path / "probe-report/index.html", tmp_path)
    figures = {"clusters", "analogy", "heatmap", "spatial", "substitution", "pyramid", "counting", "lighting", "trap"}
    assert {file.stem for file in (project.path / "probe-report/figures").iterdir()} == figures
    assert page.locator("figure").count() == len(figures)
    assert "0.703, city night" in page.locator("#claims").inner_text()
    assert page.locator(".matrix thead th").all_text_contents() == ["var (stand-in)"]


@pytest.mark.parametrize("size", [(1280, 720), (390, 844)])
def test_the_first_screen_shows_the_studys_analogy_and_each_answer(browser, analogy, size):
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.set_content(html.render(analogy, {}))
    box = page.locator(".illustration .strip").bounding_box()
    assert box["y"] + box["height"] <= size[1]
    assert page.locator(".illustration .strip b").all_inner_texts() == list(analogy.encoders)
    assert page.locator(".illustration .strip .good small").inner_text() == "✓ blue square"


def test_the_page_opens_on_the_verdict_and_what_to_do(page):
    assert page.locator("main > :first-child h2").inner_text() == "The gate fails."
    assert all(words in page.locator("#answer").inner_text() for words in ("regressed", "accept", "re-index"))
    passing = page.locator(".matrix tbody tr td:nth-child(2) a.cell").all_inner_texts()
    assert any(cell.startswith("=\xa0unchanged") for cell in passing) and "✗" not in "".join(passing)


def test_a_notebook_shows_the_matrix_with_names_as_text(browser, awkward):
    page = browser.new_page()
    page.set_content(awkward._repr_html_())
    assert page.locator("thead th").all_text_contents() == ["Probes", *awkward.encoders]
    assert page.locator("script, u").count() == 0 and "REGRESSED" in page.locator("table").inner_text()
