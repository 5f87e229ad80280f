"""Downloads from the Hugging Face hub or a mirror of it, that fall back on an earlier download.

A file is asked for by its name, as `from_pretrained` does. A mirror's listing may be absent or wrong, so it only
suggests names.
"""

from __future__ import annotations

import atexit
import filecmp
import inspect
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from latent_probes.common.progress import progress_bar
from latent_probes.errors import ProbeError, UnavailableError, one_line

_STALLED, _FAILING = "the hub stalled", "the hub kept failing"
_REFUSALS = {
    401: "no such repository, or it is private",
    403: "access was refused",
    404: "no such repository, revision or file",
    429: "the hub limits your requests",
}


class MissingFileError(ProbeError):
    """A folder or repository lacks a file that is needed."""


class StaleSnapshotError(UnavailableError):
    """The commit of the files in hand can no longer be had. Opening the model again gives the newest."""


@dataclass(frozen=True)
class FileNames:
    """The files of a folder or repository. `in` is sure, and may download the file. Iterating may miss some."""

    has: Callable[[str], bool]
    known: Callable[[], Iterable[str]]
    subfolder: str = ""

    def __contains__(self, name: str) -> bool:
        return self.has(self.subfolder + name)

    def __iter__(self) -> Iterator[str]:
        return (name.removeprefix(self.subfolder) for name in self.known() if name.startswith(self.subfolder))


#: Picks the files that are needed, or raises `MissingFileError`.
Chooser = Callable[[FileNames], list[str]]


@dataclass
class Hub:
    """One run's dealings with the hub. One that stalls or keeps failing is asked no more: the wait is paid once."""

    reached: bool = False
    given_up: str | None = None


class Repository:
    """One revision of a repository. A commit, or a `frozen` one, is not asked about while its files are here."""

    def __init__(
        self, hub: Hub, name: str, revision: str | None = None, *, frozen: bool = False, kind: str = "model"
    ) -> None:
        self.hub, self.name, self.kind, self.revision = hub, name, kind, revision or "main"
        self.frozen = frozen or bool(re.fullmatch(r"[0-9a-f]{40}", self.revision))
        self.notes: list[str] = []
        #: Each file in hand, and the folder of the commit that it came from.
        self._snapshots: dict[str, Path] = {}
        self._absent: dict[str, Exception] = {}
        self._answered = self._downloaded = False

    @property
    def folder(self) -> Path:
        """It holds every file in hand. Some mirrors give each file its own commit, and those are linked into one."""
        snapshots = set(self._snapshots.values())
        if len(snapshots) == 1:
            return snapshots.pop()
        for name, snapshot in self._snapshots.items():
            if not (link := self._links / name).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(snapshot / name)
        return self._links

    @cached_property
    def _links(self) -> Path:
        folder = tempfile.mkdtemp(prefix="latent-probes-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @property
    def _commit(self) -> str | None:
        return next((snapshot.name for snapshot in self._snapshots.values()), None)

    def fetch(self, choose: Chooser, subfolder: str = "") -> list[Path]:
        """The chosen files, all of the revision that the first fetch found."""

        def chosen(has: Callable[[str], bool], known: Callable[[], Iterable[str]]) -> list[Path]:
            names = FileNames(has, known, subfolder)
            present = [name for name in choose(names) if name in names]
            return [self.folder / subfolder / name for name in present]

        if self.frozen and not self._answered:
            with suppress(MissingFileError):
                return chosen(self._from_disk, self._on_disk)
        try:
            try:
                return chosen(self._from_hub, lambda: sorted({*self._listed, *self._on_disk()}))
            except MissingFileError:
                self._raise_any_refusal()
                raise
        except ProbeError:
            raise
        except Exception as error:
            why = _explain(error)
            if why == _STALLED:
                self.hub.given_up = why
            with suppress(MissingFileError):
                if not self._downloaded:  # or the snapshot is half made, and a file that it lacks may exist
                    files = chosen(self._from_disk, self._on_disk)
                    self.frozen, self._answered = True, False
                    self.notes[:] = [
                        f"The hub could not be asked for a newer revision ({why}); the earlier download was used."
                    ]
                    return files
            if why.startswith(_FAILING):
                self.hub.given_up = why
            raise _unavailable(self.name, error, why) from error

    def _raise_any_refusal(self) -> None:
        """Mirrors refuse files that do not exist too. It was no such refusal if all were, or the file is listed."""
        for name, error in self._absent.items():
            if not _is(error, "EntryNotFound") and (not self._answered or name in self._listed):
                raise error

    def _keep(self, name: str, file: str) -> Path:
        self._snapshots[name] = Path(file).parents[name.count("/")]
        return Path(file)

    def _cached(self, name: str) -> str | None:
        from huggingface_hub import try_to_load_from_cache

        if name in self._snapshots:
            return str(self._snapshots[name] / name)
        file = try_to_load_from_cache(self.name, name, revision=self._commit or self.revision, repo_type=self.kind)
        return file if isinstance(file, str) else None

    def _from_disk(self, name: str) -> bool:
        if file := self._cached(name):
            self._keep(name, file)
        return file is not None

    def _on_disk(self) -> list[str]:
        return listing(self.folder) if self._snapshots else []

    @cached_property
    def _listed(self) -> list[str]:
        from huggingface_hub import HfApi

        try:
            info = HfApi().repo_info(self.name, revision=self.revision, repo_type=self.kind, timeout=_patience())
            return [file.rfilename for file in getattr(info, "siblings", None) or []]
        except Exception:
            return []

    def _from_hub(self, name: str) -> bool:
        if name in self._snapshots or name in self._absent:
            return name in self._snapshots
        if not self._answered:
            self._keep_to_commit()
        commit = self._ask(name, self.revision)
        if isinstance(commit, str) and commit != self._commit and self._keep_to_commit():
            commit = self._ask(name, self.revision)
        if isinstance(commit, Exception):
            self._absent[name] = commit
            return False
        self._downloaded |= not (cached := self._cached(name)) or commit not in Path(cached).parts
        self._keep(name, self._download(name, self.revision))
        for earlier, snapshot in list(self._snapshots.items()):
            if snapshot != self._snapshots[name]:
                again = self._keep(earlier, self._download(earlier, self.revision))
                if not filecmp.cmp(again, snapshot / earlier):
                    raise StaleSnapshotError(f"{self.name} changed while it was being downloaded. Run again.")
        return True

    def _keep_to_commit(self) -> bool:
        """Where the branch has moved on from the files in hand, ask for their commit instead, if that is served."""
        name, commit = next(iter(self._snapshots), ""), self._commit
        if commit and commit != self._ask(name, self.revision) and commit == self._ask(name, commit):
            self.revision = commit
            return True
        return False

    def _ask(self, name: str, revision: str) -> str | Exception:
        """The commit that a file is served from, or the answer that says that it is not served."""
        from huggingface_hub import constants, get_hf_file_metadata, get_session, hf_hub_url

        if constants.HF_HUB_OFFLINE or self.hub.given_up:
            raise ConnectionError(self.hub.given_up or "HF_HUB_OFFLINE is set")
        url = hf_hub_url(self.name, name, repo_type=self.kind, revision=revision)
        if not self.hub.reached:  # in huggingface-hub 0.36 the next call would try a dead network six times
            get_session().head(url, timeout=_patience())
            self.hub.reached = True
        for may_wait in (not self._cached(name), False):
            try:
                commit = get_hf_file_metadata(url, timeout=_patience()).commit_hash
                break
            except Exception as error:
                status = _status(error)
                is_refused = 400 <= status < 429 and not _is(error, "GatedRepo")
                if is_refused or (status > 429 and self._listed and name not in self._listed):
                    return error
                if status < 429 or not may_wait:
                    raise
                _wait_for(url)
        self._answered = True
        return commit or ""

    def _download(self, name: str, revision: str) -> str:
        from huggingface_hub import hf_hub_download

        settings: dict[str, Any] = {"repo_type": self.kind, "revision": revision, "etag_timeout": _patience()}
        if "tqdm_class" in inspect.signature(hf_hub_download).parameters:  # not before huggingface-hub 1.1
            settings["tqdm_class"] = _bar_class()
        return hf_hub_download(self.name, name, **settings)


def _wait_for(url: str) -> None:
    """The client's own back-off, which waits out a rate limit."""
    from huggingface_hub.utils import build_hf_headers, http_backoff  # type: ignore[attr-defined]

    retried: dict[str, Any] = {"retry_on_exceptions": (), "retry_on_status_codes": (429, 500, 502, 503, 504)}
    http_backoff("HEAD", url, headers=build_hf_headers(), timeout=_patience(), max_retries=4, **retried)


def _bar_class() -> Any:
    """Ours is drawn past pytest's capture."""
    from tqdm import tqdm

    class DownloadBar(tqdm):  # type: ignore[misc]
        def __init__(self, *_: Any, **given: Any) -> None:
            super().__init__(disable=True)
            self.shown = progress_bar(given.get("desc", ""), given.get("total"), "B")

        def update(self, n: float | None = 1) -> None:
            self.shown.update(n or 0)

        def close(self) -> None:
            self.shown.close()

    return DownloadBar


def _patience() -> float:
    text = os.environ.get("LATENT_PROBES_HUB_TIMEOUT") or "10"
    try:
        return float(text)
    except ValueError:
        raise ConnectionError(f"LATENT_PROBES_HUB_TIMEOUT is {text!r}, not a number of seconds") from None


def listing(folder: Path) -> list[str]:
    """The files in a folder and its direct subfolders, as the hub would list them."""
    files = [*folder.glob("*"), *folder.glob("*/*")]
    return sorted(file.relative_to(folder).as_posix() for file in files if file.is_file())


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is(error: BaseException, kind: str) -> bool:
    """By name, since the client's releases differ in their HTTP library."""
    return any(kind in type(link).__name__ for link in _chain(error))


def _status(error: BaseException) -> int:
    statuses = (getattr(getattr(link, "response", None), "status_code", 0) for link in _chain(error))
    return next(filter(None, statuses), 0)


def _explain(error: BaseException) -> str:
    if _is(error, "Timeout"):
        return _STALLED
    if status := _status(error):
        return f"{_REFUSALS.get(status, _FAILING)} (HTTP {status})"
    return str(error) if type(error) is ConnectionError else one_line(error)


def _unavailable(repository: str, error: BaseException, why: str) -> UnavailableError:
    remedy = "Check the name, the network and your Hugging Face token, or give a local copy."
    if _is(error, "GatedRepo"):
        why = "it is gated"
        remedy = (
            "Accept its licence on its Hugging Face page, and log in to that account with `hf auth login` or HF_TOKEN."
        )
    return UnavailableError(f"{repository} could not be downloaded: {why}. {remedy}")
