"""How claims are judged, with the stand-in and with toys in the trained models' places."""

import pytest

from latent_probes.assertions import assert_distances, assert_retrieves
from latent_probes.experiments import Answer
from latent_probes.probe import built_in_claims
from support import tiny
from support.hub import hub, mock_hub  # noqa: F401
from support.project import Project, toy
from support.running import run_here

CLAIMS = built_in_claims()


def by_id(rows):
    return {row["claim"]: row for row in rows}


@pytest.fixture(scope="module")
def no_downloads(tmp_path_factory):
    """The default line-up where the hub refuses everything."""
    project = Project(tmp_path_factory.mktemp("refused"))
    with mock_hub(project, {}):
        outcome = project.run("-m", "study or analogy", "--probe-search=0").expect(0)
    return project.results(), outcome, project.path / "probe-report"


def test_a_model_that_cannot_be_had_keeps_its_column(no_downloads):
    results, outcome, _ = no_downloads
    assert [e["status"] for e in results["encoders"].values()] == ["unavailable"] * 4 + ["ok"]
    outcome.expect(0, "not run", "openai/clip-vit-base-patch32 could not be downloaded: access was refused", "stand-in")
    assert [result["encoder"] for result in results["results"]] == ["var"]


@pytest.mark.parametrize("file", ["index.html", "summary.md"])
def test_its_reason_stands_once_and_a_claim_says_what_it_claims(no_downloads, file):
    text = (no_downloads[2] / file).read_text()
    assert text.count("clip-vit-base-patch32 could not be downloaded") == 1
    assert "misses it" in text and "solves it" in text


def test_every_claim_has_a_status_and_extensions_stand_apart(no_downloads):
    claims, extensions = (by_id(no_downloads[0][key]) for key in ("claims", "extensions"))
    assert claims.keys() == CLAIMS.keys()
    assert extensions.keys() == {name for name in CLAIMS if name.endswith(".clip")}
    assert {row["encoder"] for row in extensions.values()} == {"siglip"}
    for name in ("spatial.var", "clusters.var"):
        assert claims[name]["status"] == "not-run" and "--probe-cifar" in claims[name]["reason"]


def test_the_stand_in_is_judged_over_seeds(no_downloads):
    claims = by_id(no_downloads[0]["claims"])
    assert claims["counting.var"]["status"] == "confirmed"
    assert claims["counting.var"]["measured"]["score"] == pytest.approx(0.906, abs=0.002)
    assert claims["lighting.var"]["status"] == "unstable"
    assert claims["lighting.var"]["seeds"]["retrieved"].keys() == {"city night", "forest night"}
    assert (claims["substitution.var"]["status"], claims["substitution.var"]["seeds"]["held"]) == ("unstable", 8)


def test_claims_as_asks_a_checkpoint_for_retrievals_only(project):
    arguments = ["-m", "study and analogy", "--probe-claims-as=clip"]
    project.run(*arguments, toy("colour_and_shape")).expect(0, "1 passed")
    results = project.results()
    assert results["claims"] == [] and by_id(results["extensions"])["analogy.clip"]["status"] == "confirmed"
    project.run(*arguments, toy("shape_only")).expect(1, "expected 'blue square'. Similarities: yellow circle")


def test_other_weights_under_a_line_up_name_are_a_surprise(project, tmp_path, hub):  # noqa: F811
    hub.repositories["facebook/dinov2-base"] = tiny.save(tiny.build("dinov2"), tmp_path / "dinov2")
    run_here(project, "-m", "study and counting", "--probe-model=dinov2").expect(1, "SURPRISE")
    assert project.results()["claims"][0]["status"] == "refuted"


@pytest.mark.integration
def test_clips_claims_run_on_its_architecture_and_record_three_readouts(project, tmp_path, cifar, hub):  # noqa: F811
    hub.repositories["openai/clip-vit-base-patch32"] = tiny.save(tiny.build("clip"), tmp_path / "clip")
    run_here(project, "-m", "study and not clusters", "--probe-model=clip", f"--probe-cifar={cifar}")
    claims = by_id(project.results()["claims"])
    assert len(claims) == 5 and all(claim["measured"] for claim in claims.values())
    assert claims["analogy.clip"]["readouts"].keys() == {"cls", "pooled", "projected"}
    assert claims["analogy.clip"]["readouts"]["projected"] == claims["analogy.clip"]["measured"]["score"]


def test_a_failure_gives_the_figures():
    answer = Answer("yellow square", 0.91, {"yellow square": 0.95, "blue square": 0.91}, as_published=True)
    with pytest.raises(AssertionError, match=r"retrieved 'yellow square', expected 'blue square'.*0\.950.*0\.910"):
        assert_retrieves(answer, "blue square")
    with pytest.raises(AssertionError, match=r"scores 0\.910, not 0\.913"):
        assert_retrieves(answer, "yellow square", score=0.913)
    with pytest.raises(AssertionError, match=r"cat 0\.171 against 0\.168"):
        assert_distances({"cat": 0.171}, cat=0.168)
