"""The package outside its checkout."""

import shutil
import sys

import pytest

from support.project import ROOT, Project

pytestmark = pytest.mark.integration

CHOSEN = ("-m", "analogy", "--probe-model=var", "--probe-model=pixels", "--probe-trials=3", "--probe-search=8")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A committed copy of the sources, and what `pytest` finds in it."""
    project = Project(tmp_path_factory.mktemp("checkout"))
    for name in ("src", "probes", "fixtures", "stimuli", "reports"):
        shutil.copytree(ROOT / name, project.path / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "conftest.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project.path)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        project.call("git", *command).expect(0)
    project.python("-m", "pytest", *CHOSEN).expect(0)
    return project


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_elsewhere_it_gives_the_checkouts_results(checkout, project, tmp_path, route):
    source = f"git+{checkout.path.as_uri()}"
    if route == "wheel":
        checkout.python("-m", "build", "--outdir", tmp_path / "dist").expect(0)
        source = next((tmp_path / "dist").glob("*.whl"))
    project.python("-m", "pip", "install", "--no-deps", "--target", site := tmp_path / "site", source).expect(0)
    project.env |= {"PYTHONPATH": str(site), "LATENT_PROBES_CACHE": checkout.env["LATENT_PROBES_CACHE"]}
    project.python("-c", "import latent_probes.probes as probes; print(probes.__file__)").expect(0, str(site))
    project.call(sys.executable, site / "bin/latent-probes", "run", *CHOSEN).expect(0)
    for key in ("results", "claims", "searches"):
        assert project.results()[key] == checkout.results()[key] != []
