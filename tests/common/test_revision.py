"""A run records its commit and branch, merged jobs keep them, and a baseline does not."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from latent_probes import evaluate, read_results
from latent_probes.common.revision import Revision, current_revision
from latent_probes.reports import html, markdown
from latent_probes.results.merge import merge
from support.cells import cell, results_of

HEAD, MERGE = "1" * 40, "2" * 40
BRANCH = "<b>é|$(x)_`y`"
PULL_REQUEST = {
    "GITHUB_SHA": MERGE,
    "GITHUB_REF": "refs/pull/7/merge",
    "GITHUB_REF_NAME": "7/merge",
    "GITHUB_HEAD_REF": "topic",
}
MERGE_REQUEST = {"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "topic", "CI_COMMIT_REF_NAME": "refs/merge-requests/7/merge"}


@pytest.fixture(autouse=True)
def outside_ci(tmp_path, monkeypatch):
    for name in os.environ:
        if name.startswith(("GITHUB_", "CI_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.chdir(tmp_path)


def git(*arguments):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    return subprocess.check_output(["git", *author, *arguments], text=True).strip()


def commit():
    git("commit", "--allow-empty", "-m", "Change")
    return git("rev-parse", "HEAD")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"GITHUB_SHA": HEAD, "GITHUB_REF_NAME": "a/b", "GITHUB_HEAD_REF": "", "GITHUB_EVENT_PATH": "push"}, "a/b"),
        ({"GITHUB_SHA": HEAD, "GITHUB_REF": "refs/tags/v1", "GITHUB_REF_NAME": "v1"}, None),
        ({"GITHUB_SHA": HEAD, "GITHUB_REF_NAME": "caf\udce9"}, "caf?"),
        (PULL_REQUEST | {"GITHUB_EVENT_PATH": "pull"}, "topic"),
        (PULL_REQUEST | {"GITHUB_EVENT_PATH": "pull", "GITHUB_HEAD_REF": ""}, "topic"),
        (PULL_REQUEST | {"GITHUB_EVENT_PATH": "absent", "GITHUB_SHA": HEAD}, "topic"),
        (PULL_REQUEST | {"GITHUB_EVENT_PATH": "damaged", "GITHUB_SHA": HEAD}, "topic"),
        ({"CI_COMMIT_SHA": HEAD, "CI_COMMIT_BRANCH": "main"}, "main"),
        ({"CI_COMMIT_SHA": HEAD, "CI_COMMIT_TAG": "v1", "CI_COMMIT_REF_NAME": "v1"}, None),
        (MERGE_REQUEST | {"CI_COMMIT_SHA": HEAD, "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": ""}, "topic"),
        (MERGE_REQUEST | {"CI_COMMIT_SHA": MERGE, "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": HEAD}, "topic"),
    ],
)
def test_the_variables_of_ci(monkeypatch, variables, expected):
    Path("pull").write_text(json.dumps({"pull_request": {"head": {"sha": HEAD, "ref": "topic"}}}))
    Path("push").write_text(json.dumps({"after": HEAD}))
    Path("damaged").write_text("{")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert current_revision(Path()) == Revision(HEAD, expected)


def test_git_in_each_state(monkeypatch):
    assert current_revision(Path()) == Revision()
    git("init", "--initial-branch", BRANCH)
    assert current_revision(Path()) == Revision()
    head = commit()
    assert current_revision(Path()) == Revision(head, BRANCH)
    git("checkout", "--detach")
    assert current_revision(Path()) == Revision(head, None)
    monkeypatch.setenv("PATH", "nowhere")
    assert current_revision(Path()) == Revision()


def test_results_and_reports_have_them_and_a_baseline_does_not():
    git("init", "--initial-branch", BRANCH)
    baselines = []
    for name in ("one.json", "two.json"):
        head = commit()
        results = evaluate("pixels", probes=["analogy.colour"], trials=2, search=0, save_baseline=name)
        assert (results.run.commit, results.run.branch) == (head, BRANCH)
        baselines.append(Path(name).read_text())
    assert baselines[0] == baselines[1] and read_results("one.json").run.branch is None
    for text in (html.render(results, {}), markdown.render(results)):
        assert head in text and "é" in text and "<b>é" not in text


def job(encoder, commit, branch="main", started="2026-01-02 00:00 UTC"):
    results = results_of([cell("a.b", encoder, [0.5])])
    results.run.commit, results.run.branch, results.run.started = commit, branch, started
    return results


def test_merged_jobs_keep_the_commit_that_they_share_and_the_earliest_start():
    run = merge({"0": job("a", None, None), "1": job("b", HEAD, started="2026-01-01 00:00:09 UTC")}).run
    assert (run.commit, run.branch, run.merged_commits, run.started) == (HEAD, "main", [], "2026-01-01 00:00:09 UTC")


def test_jobs_of_different_commits_are_never_shown_as_of_one():
    mixed = merge({"0": job("a", HEAD), "1": job("b", MERGE, "topic")})
    for results in (mixed, merge({"0": job("c", HEAD), "1": mixed})):
        assert (results.run.commit, results.run.branch, results.run.merged_commits) == (None, None, [HEAD, MERGE])
        assert "1111111, 2222222" in markdown.render(results)
