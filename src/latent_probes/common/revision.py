"""The commit and branch that a run is made on: from the variables of GitHub Actions or GitLab, or else from git."""

from __future__ import annotations

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_GIT_SECONDS = 10


@dataclass(frozen=True)
class Revision:
    commit: str | None = None
    #: None on a tag or a detached head.
    branch: str | None = None


def current_revision(project: Path) -> Revision:
    """What cannot be found out is None, and is never an error."""
    if _variable("GITHUB_SHA"):
        return _from_github()
    if _variable("CI_COMMIT_SHA"):
        return _from_gitlab()
    commit = _git(project, "rev-parse", "--verify", "HEAD")
    return Revision(commit, _git(project, "branch", "--show-current")) if commit else Revision()


def short_commit(commit: str) -> str:
    return commit[:7]


def _from_github() -> Revision:
    """On a pull request, GITHUB_SHA is a temporary merge commit. Only the event's file names the author's own."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # another event, or a container without the file
        head = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]["head"]
        return Revision(head["sha"], head.get("ref") or _variable("GITHUB_HEAD_REF"))
    is_tag_or_merge = os.environ.get("GITHUB_REF", "").startswith(("refs/tags/", "refs/pull/"))
    pushed = None if is_tag_or_merge else _variable("GITHUB_REF_NAME")
    return Revision(_variable("GITHUB_SHA"), _variable("GITHUB_HEAD_REF") or pushed)


def _from_gitlab() -> Revision:
    """The source's SHA is set only in a merged results pipeline, where CI_COMMIT_SHA is a temporary merge commit."""
    commit = _variable("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA", "CI_COMMIT_SHA")
    if _variable("CI_COMMIT_TAG"):
        return Revision(commit)
    return Revision(commit, _variable("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CI_COMMIT_BRANCH", "CI_COMMIT_REF_NAME"))


def _variable(*names: str) -> str | None:
    """The first that is not empty. A branch's name may be any bytes, and those that are not UTF-8 are replaced."""
    return next((value.encode(errors="replace").decode() for name in names if (value := os.environ.get(name))), None)


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip() or None
