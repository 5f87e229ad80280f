"""The manual: its tutorial runs as written, it stays short, and its site builds."""

import re
import runpy
import shlex
from contextlib import chdir

import pytest
from bs4 import BeautifulSoup

import latent_probes
from support.project import ROOT, Project, changes, verdicts
from support.running import cli_here

DOCS = ROOT / "docs"
READER = runpy.run_path(str(DOCS / "transcripts.py"))
GUIDES = sorted((DOCS / "guides").glob("*.md"))


def with_files_of(project, page):
    """The page's transcripts, once the files that it shows are saved."""
    for name, text in READER["files_of"](page.read_text()).items():
        project.write(name, text)
    return READER["transcripts_of"](page.read_text())


def typed(project, transcript):
    """The last command's outcome. They run in this process, since importing torch for each would double the time."""
    for program, *arguments in map(shlex.split, transcript.commands):
        assert program in ("python", "latent-probes")
        if program == "python":
            with chdir(project.path):
                runpy.run_path(*arguments)
        else:
            outcome = cli_here(project, *arguments)
    return outcome


@pytest.mark.integration
@pytest.mark.weights
def test_the_tutorial_goes_from_a_matrix_to_a_failing_gate_and_a_fix(project):
    matrix, accept, gate, fix, fixed = with_files_of(project, DOCS / "tutorial.md")

    typed(project, matrix).expect(0)
    assert verdicts(project.results()) == {
        ("lighting.transfer", "dinov2-small"): "fail",
        ("spatial.invariance", "dinov2-small"): "pass",
    }
    typed(project, accept).expect(0, accept.output.strip())
    typed(project, gate).expect(1)
    assert changes(project.results()) == {("spatial.invariance", "checkpoint"): "regressed"}
    typed(project, fix).expect(0, fix.output.splitlines()[0])
    typed(project, fixed).expect(0)
    scores = verdicts(project.results(), field="score")
    assert scores["lighting.transfer", "fixed"] > scores["lighting.transfer", "plain"] + 0.4


def test_the_guides_probe_runs_with_its_twin(project, images):
    with_files_of(project, DOCS / "guides/probe.md")
    (project.path / "data").mkdir()
    for number, image in enumerate(images):
        image.save(project.path / f"data/{number}.png")
    project.run(
        "-m", "size", "--probe-model=pixels", "--probe-trials=2", "--probe-photos=data", "--probe-twins"
    ).expect(0)
    assert {probe for probe, _ in verdicts(project.results())} == {"size.invariance", "size.invariance_on_photos"}


def test_the_tutorial_and_the_guides_come_to_at_most_6000_words():
    words = [word for page in [DOCS / "tutorial.md", *GUIDES] for word in page.read_text().split()]
    assert sum(any(map(str.isalnum, word)) for word in words) <= 6000


def test_the_glossary_has_at_most_ten_terms():
    assert 0 < len(re.findall(r"^\| \*\*", (DOCS / "glossary.md").read_text(), re.MULTILINE)) <= 10


def test_the_readmes_links_lead_to_files():
    links = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / "README.md").read_text())
    assert links and [link for link in links if not (ROOT / link).exists()] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A strict build fails on a broken link or anchor, a page outside the menu, and an API name that is gone."""
    project = Project(tmp_path_factory.mktemp("manual"))
    project.python("-m", "mkdocs", "build", "--strict", "-f", ROOT / "mkdocs.yml", "-d", project.path / "site").expect(
        0
    )
    return project.path / "site"


def page_of(file):
    return BeautifulSoup(file.read_text(), "html.parser")


@pytest.mark.integration
def test_the_site_documents_and_finds_each_public_name(site):
    headings = {heading["id"].rpartition(".")[2] for heading in page_of(site / "reference/python.html").select("h3")}
    assert {*latent_probes.__all__, "Figure", "ProbeMonitor", "ProbeCallback"} - headings == {"__version__"}
    assert "reference/python.html#latent_probes.evaluate" in (site / "search/search_index.json").read_text()


@pytest.mark.integration
def test_a_file_outside_docs_has_a_page_on_the_site(site):
    link = page_of(site / "reference/own-probes.html").select_one('article a[href*="test_size.py"]')
    source = (ROOT / "examples/own-probe/test_size.py").read_text()
    assert page_of(site / "reference" / link["href"]).select_one("article pre").text == source


@pytest.mark.integration
@pytest.mark.parametrize("name", ["index.html", "example-report.html"])
def test_the_site_loads_nothing_from_another_host(site, name):
    addresses = [tag.get("src") or tag["href"] for tag in page_of(site / name).select("[src], link[href]")]
    assert [address for address in addresses if re.match(r"(https?:)?//", address)] == []
