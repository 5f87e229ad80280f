"""The shell steps of the example workflows, run against a local git remote and a mock of the forge's API."""

import json
import os
import shutil
import sys

import pytest
import yaml

from support import needs, photos, tiny
from support.project import ROOT
from support.running import run_here

GITHUB_FILE = ROOT / "examples/ci/github-actions.yml"
GITHUB = yaml.safe_load(GITHUB_FILE.read_text())
GITLAB = yaml.safe_load((ROOT / "examples/ci/gitlab-ci.yml").read_text())
GITHUB_STEPS = [step for job in GITHUB["jobs"].values() for step in job["steps"]]
#: By what they do, the names of GitHub's step and of GitLab's job.
NAMES = {
    "gate": ("Run the gate", "bias-gate"),
    "comment": ("Update the comment", "bias-comment"),
    "history": ("Publish the history", "bias-history"),
}
on_both = pytest.mark.parametrize("forge", ["github", "gitlab"])


class Runner:
    """A CI runner in the project's folder."""

    def __init__(self, project, folder):
        self.project, self.folder, self.remote = project, folder, folder / "team/models.git"
        self.comments_file = folder / "comments.json"
        project.call("git", "init", "--bare", self.remote).expect(0)
        mock = f'exec "{sys.executable}" -S "{ROOT}/tests/support/mock_forge.py"'
        self.program("gh", f'{mock} gh "$@"')
        self.program("curl", f'{mock} curl "$@"')
        self.program("latent-probes", f'exec "{sys.executable}" -m latent_probes "$@"')

    def program(self, name, script):
        (file := self.folder / "bin" / name).parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def run(self, forge, what, commit="a" * 40, token="writable"):
        step_name, job = NAMES[what]
        env = self.project.env | {
            "PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "COMMENTS": str(self.comments_file),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "TMPDIR": str(temporary := self.folder / "temporary"),
        }
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.mkdir()
        if forge == "github":
            (step,) = (step for step in GITHUB_STEPS if step.get("name") == step_name)
            contexts = {"${{ github.token }}": token, "${{ github.event.pull_request.number }}": "7"}
            env |= {name: contexts[value] for name, value in step.get("env", {}).items()}
            env |= {"GITHUB_SERVER_URL": self.folder.as_uri(), "GITHUB_REPOSITORY": "team/models", "GITHUB_SHA": commit}
            env |= {"GITHUB_RUN_ID": "1", "GITHUB_REF_NAME": "main", "RUNNER_TEMP": str(temporary)}
            return self.project.call("bash", "-euo", "pipefail", "-c", step["run"], env=env)
        env |= {"CI_PROJECT_URL": (self.folder / "team/models").as_uri(), "CI_SERVER_HOST": "example.invalid"}
        env |= {"CI_API_V4_URL": "mock:api", "CI_MERGE_REQUEST_PROJECT_ID": "5", "CI_MERGE_REQUEST_IID": "7"}
        env |= {"CI_COMMIT_SHA": commit, "CI_COMMIT_BRANCH": "main", "CI_PIPELINE_URL": "mock:pipeline"}
        env |= {"PROBE_COMMENT_TOKEN": token, "PROBE_HISTORY_TOKEN": token}
        return self.project.call("sh", "-euc", "\n".join(GITLAB[job]["script"]), env=env)

    def discussion(self, count):
        """Other people's comments, which start as ours do."""
        others = {"user": {"login": "someone"}, "author": {"id": 1}, "body": "<!-- latent-probes --> quoted"}
        self.comments_file.write_text(json.dumps([{"id": number + 1} | others for number in range(count)]))
        return self.comments()

    def comments(self):
        return json.loads(self.comments_file.read_text())

    def report_of(self, commit):
        results = json.loads((ROOT / "tests/formats/1-0.3.0-results.json").read_text())
        results["run"]["commit"] = commit
        self.project.write("probe-report/results.json", json.dumps(results))

    def published(self, *command):
        return self.project.call("git", "-C", self.remote, *command).expect(0).output


@pytest.fixture
def runner(project, tmp_path):
    needs.program("jq")
    return Runner(project, tmp_path)


@pytest.mark.integration
def test_the_workflow_passes_actionlint(project):
    project.call(needs.program("actionlint"), GITHUB_FILE).expect(0)


def test_no_expression_reaches_a_shell_and_only_the_jobs_that_publish_can_write():
    assert not any("${{" in step.get("run", "") for step in GITHUB_STEPS)
    assert {name: job["permissions"] for name, job in GITHUB["jobs"].items()} == {
        "probes": {"contents": "read"},
        "comment": {"pull-requests": "write"},
        "history": {"contents": "write"},
    }


def test_a_cache_is_saved_only_when_its_files_change():
    restore, save = (step for step in GITHUB_STEPS if step.get("uses", "").startswith("actions/cache/"))
    assert "hashFiles" in restore["with"]["key"] and "github." not in restore["with"]["key"]
    assert "cache-hit != 'true'" in save["if"]
    saving = [rule for rule in GITLAB["bias-gate"]["rules"] if "variables" in rule]
    assert GITLAB[".bias-python"]["variables"]["CACHE_POLICY"] == "pull" and all("changes" in rule for rule in saving)


@pytest.mark.integration
def test_the_gate_step_gates_the_photos(project, runner):
    """Both workflows have the same command, so it runs once."""
    (step,) = (step for step in GITHUB_STEPS if step.get("name") == NAMES["gate"][0])
    assert GITLAB["bias-gate"]["script"] == [step["run"]]
    tiny.save(tiny.build("dinov2"), project.path / "checkpoint")
    photos.classes(project.path / "photos")
    project.write("pytest.ini", "[pytest]\naddopts = -k retrieval\n")
    given = ("--probe-model=model=./checkpoint", "--probe-photos=photos", "--probe-save-baseline=probe-baseline.json")
    run_here(project, *given).expect(0)
    runner.run("github", "gate").expect(0)
    results = project.results()
    assert [(row["probe"], row["change"]) for row in results["comparison"]] == [("photos.retrieval", "unchanged")]
    assert (results["run"]["commit"], results["run"]["branch"]) == ("a" * 40, "main")
    assert (project.path / "probe-report/junit.xml").exists()


@on_both
def test_one_comment_is_kept_up_to_date(project, runner, forge):
    others = runner.discussion(101)
    for summary in ("## The gate passes.", '## The gate fails on $(touch ran) `touch ran` "é"'):
        file = project.write("probe-report/summary.md", summary)
        runner.run(forge, "comment").expect(0)
        *rest, ours = runner.comments()
        assert rest == others and summary in ours["body"]
    file.unlink()
    runner.run(forge, "comment").expect(0)
    *rest, ours = runner.comments()
    assert rest == others and "stopped before it wrote a report" in ours["body"]
    assert not (project.path / "ran").exists()


def test_a_forks_read_only_token_fails_nothing(project, runner):
    others = runner.discussion(1)
    project.write("probe-report/summary.md", "## The gate passes.")
    runner.run("github", "comment", token="read-only").expect(0, "HTTP 403", "::warning::")
    assert runner.comments() == others


def test_a_long_summary_is_cut_to_githubs_limit(project, runner):
    runner.discussion(0)
    project.write("probe-report/summary.md", "## The gate fails.\n" + "| é | row |\n" * 10_000)
    runner.run("github", "comment").expect(0)
    (comment,) = runner.comments()
    assert "The gate fails." in comment["body"] and comment["body"].endswith("The rest is in the report.\n")


def test_a_name_is_never_a_quick_action_on_gitlab(project, runner):
    runner.discussion(0)
    project.write("probe-report/summary.md", "## The gate fails.\n\n/close regressed.")
    runner.run("gitlab", "comment").expect(0)
    assert "\n&#47;close regressed." in runner.comments()[0]["body"]


@pytest.mark.integration
@on_both
def test_the_history_gains_each_commit_once(project, runner, forge):
    first, second = "a" * 40, "b" * 40
    for commit in (first, second, second):
        runner.report_of(commit)
        runner.run(forge, "history", commit).expect(0)
    files = runner.published("ls-tree", "-r", "--name-only", "probe-history").split()
    assert files == ["index.html", f"runs/{first}.json", f"runs/{second}.json"]
    page = runner.published("show", "probe-history:index.html")
    assert "latest of 2 runs" in page and page == (project.path / "probe-trend/index.html").read_text()


@pytest.mark.integration
def test_two_runs_that_publish_at_once_both_keep_their_results(runner, tmp_path):
    """The other run's commit reaches the remote while this one draws its trend."""
    first, second = "a" * 40, "b" * 40
    runner.report_of(first)
    runner.run("github", "history", first).expect(0)
    runner.published("branch", "--move", "probe-history", "late")
    arrives = f'git -C "{runner.remote}" branch --move late probe-history'
    runner.program("latent-probes", f'{arrives}\nexec "{sys.executable}" -m latent_probes "$@"')
    runner.report_of(second)
    runner.run("github", "history", second).expect(0, "rejected")
    assert runner.published("ls-tree", "--name-only", "probe-history:runs").split() == [
        f"{first}.json",
        f"{second}.json",
    ]
