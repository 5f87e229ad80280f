"""Downloading from the Hugging Face hub or a mirror, with a fallback to an earlier download.

Files are requested by name, as `from_pretrained` does. A mirror's listing may be absent or wrong, so it is used only to
suggest names.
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
_HTTP_REASONS = {
    401: "no such repository, or it is private",
    403: "access was refused",
    404: "no such repository, revision or file",
    429: "the hub limits your requests",
}


class MissingFileError(ProbeError):
    """A folder or repository lacks a file that is needed."""


class StaleSnapshotError(UnavailableError):
    """The hub no longer serves the commit of the files fetched so far. Opening the model again gets the newest."""


@dataclass(frozen=True)
class FileNames:
    """The file names of a folder or repository.

    `name in names` is reliable, and may download the file. Iterating uses the listing, which may be incomplete.
    """

    has: Callable[[str], bool]
    known: Callable[[], Iterable[str]]
    subfolder: str = ""

    def __contains__(self, name: str) -> bool:
        return self.has(self.subfolder + name)

    def __iter__(self) -> Iterator[str]:
        return (name.removeprefix(self.subfolder) for name in self.known() if name.startswith(self.subfolder))


#: Picks the names of the files that are needed, or raises `MissingFileError`.
Chooser = Callable[[FileNames], list[str]]


@dataclass
class Hub:
    """The state of the hub during one run. Once it stalls or keeps failing, no more requests are sent to it."""

    reached: bool = False
    give_up_reason: str | None = None


class Repository:
    """One revision of a hub repository, whose files are downloaded on demand.

    If the revision is a commit hash or `frozen` is true, no request is sent as long as the needed files are on disk.
    """

    def __init__(
        self, hub: Hub, name: str, revision: str | None = None, *, frozen: bool = False, kind: str = "model"
    ) -> None:
        self.hub, self.name, self.kind, self.revision = hub, name, kind, revision or "main"
        self.frozen = frozen or bool(re.fullmatch(r"[0-9a-f]{40}", self.revision))
        self.notes: list[str] = []
        #: For each file fetched so far, the snapshot folder of its commit in the hub's cache.
        self._snapshots: dict[str, Path] = {}
        #: For each file that the hub did not serve, its answer.
        self._absent: dict[str, Exception] = {}
        self._hub_answered = self._downloaded = False

    @property
    def folder(self) -> Path:
        """A folder with every file fetched so far.

        Some mirrors report another commit for each file. Those files are linked into a temporary folder.
        """
        snapshots = set(self._snapshots.values())
        if len(snapshots) == 1:
            return snapshots.pop()
        for name, snapshot in self._snapshots.items():
            link = self._links_folder / name
            if not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(snapshot / name)
        return self._links_folder

    @cached_property
    def _links_folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="latent-probes-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @property
    def _commit(self) -> str | None:
        return next((snapshot.name for snapshot in self._snapshots.values()), None)

    def fetch(self, choose: Chooser, subfolder: str = "") -> list[Path]:
        """The local paths of the files that `choose` picks. All calls return files of the same commit."""

        def chosen(has: Callable[[str], bool], known: Callable[[], Iterable[str]]) -> list[Path]:
            names = FileNames(has, known, subfolder)
            present = [name for name in choose(names) if name in names]
            return [self.folder / subfolder / name for name in present]

        def from_disk() -> list[Path]:
            return chosen(self._has_on_disk, self._names_on_disk)

        def from_hub() -> list[Path]:
            try:
                return chosen(self._has_on_hub, lambda: sorted({*self._names_on_hub, *self._names_on_disk()}))
            except MissingFileError:
                self._raise_if_access_denied()
                raise

        if self.frozen and not self._hub_answered:
            with suppress(MissingFileError):
                return from_disk()
        try:
            return from_hub()
        except ProbeError:
            raise
        except Exception as error:
            return self._use_earlier_download(from_disk, error)

    def _use_earlier_download(self, from_disk: Callable[[], list[Path]], error: Exception) -> list[Path]:
        """After the hub failed with `error`, return the files on disk if they are complete, and otherwise raise."""
        reason = _explain(error)
        if reason == _STALLED:
            self.hub.give_up_reason = reason
        if not self._downloaded:  # an interrupted download may lack files that the repository has
            with suppress(MissingFileError):
                files = from_disk()
                self.frozen, self._hub_answered = True, False
                self.notes[:] = [
                    f"The hub could not be asked for a newer revision ({reason}); the earlier download was used."
                ]
                return files
        if reason.startswith(_FAILING):
            self.hub.give_up_reason = reason
        raise _unavailable(self.name, error, reason) from error

    def _raise_if_access_denied(self) -> None:
        """Raise the hub's error for a file that seemed absent, if access to it was really denied.

        Some mirrors answer 403 for a file that does not exist. So it counts as denied only if no file at all was
        served, or if the listing has the file.
        """
        for name, error in self._absent.items():
            if not _is_error_type(error, "EntryNotFound") and (not self._hub_answered or name in self._names_on_hub):
                raise error

    def _record(self, name: str, file: str) -> Path:
        self._snapshots[name] = Path(file).parents[name.count("/")]
        return Path(file)

    def _cached_path(self, name: str) -> str | None:
        """The file's path in the hub's local cache, or None."""
        from huggingface_hub import try_to_load_from_cache

        if name in self._snapshots:
            return str(self._snapshots[name] / name)
        file = try_to_load_from_cache(self.name, name, revision=self._commit or self.revision, repo_type=self.kind)
        return file if isinstance(file, str) else None

    def _has_on_disk(self, name: str) -> bool:
        if file := self._cached_path(name):
            self._record(name, file)
        return file is not None

    def _names_on_disk(self) -> list[str]:
        return list_files(self.folder) if self._snapshots else []

    @cached_property
    def _names_on_hub(self) -> list[str]:
        from huggingface_hub import HfApi

        try:
            info = HfApi().repo_info(self.name, revision=self.revision, repo_type=self.kind, timeout=_timeout())
            return [file.rfilename for file in getattr(info, "siblings", None) or []]
        except Exception:
            return []

    def _has_on_hub(self, name: str) -> bool:
        """Whether the hub serves this file. If so, it is downloaded."""
        if name in self._snapshots or name in self._absent:
            return name in self._snapshots
        if not self._hub_answered:
            self._pin_to_commit()
        commit = self._commit_of(name, self.revision)
        if isinstance(commit, str) and commit != self._commit and self._pin_to_commit():
            commit = self._commit_of(name, self.revision)
        if isinstance(commit, Exception):
            self._absent[name] = commit
            return False
        cached = self._cached_path(name)
        if not cached or commit not in Path(cached).parts:
            self._downloaded = True
        self._record(name, self._download(name, self.revision))
        self._require_earlier_files_unchanged(self._snapshots[name])
        return True

    def _require_earlier_files_unchanged(self, newest: Path) -> None:
        """Download the files of other snapshots again and compare them, so that two versions are never mixed."""
        for name, snapshot in list(self._snapshots.items()):
            if snapshot != newest:
                current = self._record(name, self._download(name, self.revision))
                if not filecmp.cmp(current, snapshot / name):
                    raise StaleSnapshotError(f"{self.name} changed while it was being downloaded. Run again.")

    def _pin_to_commit(self) -> bool:
        """If the branch has moved past the files fetched so far, request their commit from now on.

        Returns whether it switched. It does not if the hub no longer serves that commit.
        """
        name, commit = next(iter(self._snapshots), ""), self._commit
        if commit and commit != self._commit_of(name, self.revision) and commit == self._commit_of(name, commit):
            self.revision = commit
            return True
        return False

    def _commit_of(self, name: str, revision: str) -> str | Exception:
        """The commit that the hub serves a file from, or the hub's error if it does not serve the file."""
        from huggingface_hub import constants, get_hf_file_metadata, get_session, hf_hub_url

        if constants.HF_HUB_OFFLINE or self.hub.give_up_reason:
            raise ConnectionError(self.hub.give_up_reason or "HF_HUB_OFFLINE is set")
        url = hf_hub_url(self.name, name, repo_type=self.kind, revision=revision)
        if not self.hub.reached:  # fail fast: huggingface-hub 0.36 would retry a dead network six times
            get_session().head(url, timeout=_timeout())
            self.hub.reached = True
        # After a rate limit or server error, back off and try once more, unless an earlier download will do.
        for may_wait in (not self._cached_path(name), False):
            try:
                commit = get_hf_file_metadata(url, timeout=_timeout()).commit_hash
                break
            except Exception as error:
                status = _status(error)
                is_refused = 400 <= status < 429 and not _is_error_type(error, "GatedRepo")
                if is_refused:
                    return error
                if status > 429 and self._names_on_hub and name not in self._names_on_hub:
                    return error  # some mirrors answer 500 for a file that does not exist
                if status < 429 or not may_wait:
                    raise
                _back_off(url)
        self._hub_answered = True
        return commit or ""

    def _download(self, name: str, revision: str) -> str:
        from huggingface_hub import hf_hub_download

        settings: dict[str, Any] = {"repo_type": self.kind, "revision": revision, "etag_timeout": _timeout()}
        if "tqdm_class" in inspect.signature(hf_hub_download).parameters:  # not before huggingface-hub 1.1
            settings["tqdm_class"] = _bar_class()
        return hf_hub_download(self.name, name, **settings)


def _back_off(url: str) -> None:
    """Wait until the URL answers, with huggingface-hub's own exponential back-off."""
    from huggingface_hub.utils import build_hf_headers, http_backoff  # type: ignore[attr-defined]

    retried: dict[str, Any] = {"retry_on_exceptions": (), "retry_on_status_codes": (429, 500, 502, 503, 504)}
    http_backoff("HEAD", url, headers=build_hf_headers(), timeout=_timeout(), max_retries=4, **retried)


def _bar_class() -> Any:
    """A tqdm class that forwards to our progress bar, which is visible in spite of pytest's capture."""
    from tqdm import tqdm

    class DownloadBar(tqdm):  # type: ignore[misc]
        def __init__(self, *_: Any, **settings: Any) -> None:
            super().__init__(disable=True)
            self.progress = progress_bar(settings.get("desc", ""), settings.get("total"), "B")

        def update(self, n: float | None = 1) -> None:
            self.progress.update(n or 0)

        def close(self) -> None:
            self.progress.close()

    return DownloadBar


def _timeout() -> float:
    """How long to wait for an answer, in seconds."""
    text = os.environ.get("LATENT_PROBES_HUB_TIMEOUT") or "10"
    try:
        return float(text)
    except ValueError:
        raise ConnectionError(f"LATENT_PROBES_HUB_TIMEOUT is {text!r}, not a number of seconds") from None


def list_files(folder: Path) -> list[str]:
    """The files in a folder and its direct subfolders, as the hub would list them."""
    files = [*folder.glob("*"), *folder.glob("*/*")]
    return sorted(file.relative_to(folder).as_posix() for file in files if file.is_file())


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_error_type(error: BaseException, name: str) -> bool:
    """Whether the error or a cause has `name` in its class name. The classes vary with the HTTP library."""
    return any(name in type(cause).__name__ for cause in _causes(error))


def _status(error: BaseException) -> int:
    """The HTTP status of the error or one of its causes, or 0."""
    for cause in _causes(error):
        if status := getattr(getattr(cause, "response", None), "status_code", 0):
            return int(status)
    return 0


def _explain(error: BaseException) -> str:
    if _is_error_type(error, "Timeout"):
        return _STALLED
    if status := _status(error):
        return f"{_HTTP_REASONS.get(status, _FAILING)} (HTTP {status})"
    return str(error) if type(error) is ConnectionError else one_line(error)


def _unavailable(repository: str, error: BaseException, reason: str) -> UnavailableError:
    remedy = "Check the name, the network and your Hugging Face token, or give a local copy."
    if _is_error_type(error, "GatedRepo"):
        reason = "it is gated"
        remedy = (
            "Accept its licence on its Hugging Face page, and log in to that account with `hf auth login` or HF_TOKEN."
        )
    return UnavailableError(f"{repository} could not be downloaded: {reason}. {remedy}")
