"""Downloads from the Hugging Face hub, on its client's own timeouts, that fall back on an earlier download."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from latent_probes.common.progress import progress_bar
from latent_probes.errors import ProbeError, UnavailableError, one_line

#: Picks the files that are needed from a repository's listing, or raises `MissingFileError`.
Chooser = Callable[[list[str]], list[str]]

_COMMIT = re.compile(r"[0-9a-f]{40}")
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
    """An earlier download lacks a file, and its commit cannot be had. Opening the model again asks for the newest."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    files: list[Path]
    note: str | None = None


class Hub:
    """One run's dealings with the hub. One that stalls or keeps failing is asked no more: the wait is paid once."""

    def __init__(self) -> None:
        self._given_up: str | None = None
        #: Frozen repositories whose earlier download could not be completed, so that the hub is asked after all.
        self._stale: set[str] = set()
        #: By kind, repository and revision: the commit, and its files.
        self._listings: dict[tuple[str, str, str], tuple[str, list[str]]] = {}

    def snapshot(
        self,
        repository: str,
        choose: Chooser,
        *,
        kind: str = "model",
        frozen: bool = False,
        revision: str | None = None,
    ) -> Snapshot:
        """The chosen files of a revision. A commit, or a `frozen` repository, is not asked about once it is here."""
        revision, frozen = revision or "main", frozen and repository not in self._stale
        earlier = _downloaded(repository, kind, revision, choose)
        if earlier and (frozen or _COMMIT.fullmatch(revision)) and (kind, repository, revision) not in self._listings:
            return earlier
        try:
            return self._download(repository, kind, revision, choose, earlier)
        except MissingFileError:
            raise
        except Exception as error:
            names = [type(link).__name__ for link in _chain(error)]
            why = _STALLED if any("Timeout" in name for name in names) else _explain(error)
            if why == _STALLED or (why.startswith(_FAILING) and not earlier):  # with an earlier one, it was asked once
                self._given_up = why
            if earlier:
                note = f"The hub could not be asked for a newer revision ({why}); the earlier download was used."
                return Snapshot(earlier.folder, earlier.files, note)
            if "GatedRepoError" in names:
                raise UnavailableError(
                    f"{repository} could not be downloaded: it is gated. Accept its licence on its Hugging Face page, "
                    "and log in to that account with `hf auth login` or HF_TOKEN."
                ) from error
            message = (
                f"{repository} could not be downloaded: {why}. Check the name, the network and your "
                "Hugging Face token, or give a local copy."
            )
            if frozen and _COMMIT.fullmatch(revision):
                self._stale.add(repository)
                remedy = f"If the hub no longer has the commit that was downloaded, delete {_root(repository, kind)}."
                raise StaleSnapshotError(f"{message} {remedy}") from error
            raise UnavailableError(message) from error

    def _download(
        self, repository: str, kind: str, revision: str, choose: Chooser, earlier: Snapshot | None
    ) -> Snapshot:
        from huggingface_hub import constants, hf_hub_download

        if constants.HF_HUB_OFFLINE:
            raise ConnectionError("HF_HUB_OFFLINE is set")
        if self._given_up:
            raise ConnectionError(self._given_up)
        if (kind, repository, revision) not in self._listings:
            listed = _list(repository, kind, revision, retries=0 if earlier else 4)
            self._listings[kind, repository, revision] = self._listings[kind, repository, listed[0]] = listed
        commit, present = self._listings[kind, repository, revision]
        names, folder = choose(present), _root(repository, kind) / "snapshots" / commit
        files = [folder / name for name in names]
        if earlier and earlier.files == files:
            return earlier
        settings: dict[str, Any] = {"repo_type": kind, "revision": revision, "etag_timeout": _patience()}
        if "tqdm_class" in inspect.signature(hf_hub_download).parameters:  # not before huggingface-hub 1.1
            settings["tqdm_class"] = _bar_class()
        if [Path(hf_hub_download(repository, name, **settings)).resolve() for name in names] != [
            file.resolve() for file in files
        ]:
            raise ConnectionError("the repository changed during the download")
        return Snapshot(folder, files)


def _list(repository: str, kind: str, revision: str, retries: int) -> tuple[str, list[str]]:
    """`repo_info`'s request, sent through the client's own back-off, which waits out a rate limit."""
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff  # type: ignore[attr-defined]

    response = http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/{kind}s/{repository}/revision/{quote(revision, safe='')}",
        headers=build_hf_headers(),
        timeout=_patience(),
        max_retries=retries,
        retry_on_exceptions=(),
        retry_on_status_codes=(429, 500, 502, 503, 504),
    )
    hf_raise_for_status(response)
    info = response.json()
    return info["sha"], sorted(file["rfilename"] for file in info["siblings"])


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


def _root(repository: str, kind: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"{kind}s--{repository.replace('/', '--')}")


def _downloaded(repository: str, kind: str, revision: str, choose: Chooser) -> Snapshot | None:
    root = _root(repository, kind)
    try:
        commit = revision if _COMMIT.fullmatch(revision) else (root / "refs" / revision).read_text().strip()
        folder = root / "snapshots" / commit
        return Snapshot(folder, [folder / name for name in choose(listing(folder))])
    except (OSError, MissingFileError):
        return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _explain(error: BaseException) -> str:
    for link in _chain(error):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"{_REFUSALS.get(status, _FAILING)} (HTTP {status})"
    return str(error) if type(error) is ConnectionError else one_line(error)
