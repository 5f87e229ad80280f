"""Downloads from the Hugging Face hub that end in a bounded time, and fall back on an earlier download."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from latent_probes.errors import ProbeError, UnavailableError, one_line
from latent_probes.progress import progress_bar

T = TypeVar("T")

#: Picks the files that are needed from a repository's listing, or raises `MissingFileError`.
Chooser = Callable[[list[str]], list[str]]

_REFUSALS = {401: "no such repository, or it is private", 403: "access was refused", 404: "no such repository or file"}


class MissingFileError(ProbeError):
    """A folder or repository lacks a file that is needed."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    files: list[Path]
    note: str | None = None


class Hub:
    """One run's dealings with the hub. After one stall it asks no more, so the wait is paid once."""

    def __init__(self) -> None:
        self._stalled = False
        self._heard = 0.0

    def snapshot(self, repository: str, choose: Chooser, *, kind: str = "model", frozen: bool = False) -> Snapshot:
        """The chosen files of the newest revision. A `frozen` repository is not asked about once it is here."""
        earlier = _downloaded(repository, kind, choose)
        if earlier and frozen:
            return earlier
        try:
            return self._download(repository, kind, choose)
        except MissingFileError:
            raise
        except Exception as error:
            why = _explain(error)
            if earlier:
                note = f"The hub could not be asked for a newer revision ({why}); the earlier download was used."
                return Snapshot(earlier.folder, earlier.files, note)
            raise UnavailableError(
                f"{repository} could not be downloaded: {why}. Check the name, the network and your "
                "Hugging Face token, or give a local copy."
            ) from error

    def _download(self, repository: str, kind: str, choose: Chooser) -> Snapshot:
        from huggingface_hub import constants, hf_hub_download, list_repo_files

        if constants.HF_HUB_OFFLINE:
            raise ConnectionError("HF_HUB_OFFLINE is set")
        patience = _patience()
        names = choose(self._bounded(lambda: list_repo_files(repository, repo_type=kind), patience))

        def fetch() -> list[Path]:
            return [Path(hf_hub_download(repository, n, repo_type=kind, tqdm_class=self._bar())) for n in names]

        files = self._bounded(fetch, max(2 * patience, constants.HF_HUB_DOWNLOAD_TIMEOUT))
        folders = {file.parents[name.count("/")] for file, name in zip(files, names, strict=True)}
        if len(folders) > 1:
            raise ConnectionError("the repository changed during the download")
        return Snapshot(folders.pop(), files)

    def _bar(self) -> Any:
        """A progress bar class that also tells the watchdog that bytes are arriving."""
        from tqdm import tqdm

        hub = self

        class Heard(tqdm):  # type: ignore[misc]
            def __init__(self, *_: Any, **given: Any) -> None:
                super().__init__(disable=True)
                self.shown = progress_bar(given.get("desc", ""), given.get("total"), "B")

            def update(self, n: float | None = 1) -> None:
                hub._heard = time.monotonic()
                self.shown.update(n or 0)

            def close(self) -> None:
                self.shown.close()

        return Heard

    def _bounded(self, call: Callable[[], T], patience: float) -> T:
        """Give up on `call` once the hub has been silent for `patience` seconds."""
        outcome: list[Any] = []

        def work() -> None:
            try:
                outcome.append(call())
            except Exception as error:
                outcome.append(error)

        if not self._stalled:
            thread = threading.Thread(target=work, daemon=True)
            self._heard = time.monotonic()
            thread.start()
            while thread.is_alive() and time.monotonic() - self._heard < patience:
                thread.join(0.2)
        if not outcome:
            self._stalled = True
            raise TimeoutError("the hub stalled or kept failing")  # its client retries a server error in silence
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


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


def _downloaded(repository: str, kind: str, choose: Chooser) -> Snapshot | None:
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE, f"{kind}s--{repository.replace('/', '--')}")
    try:
        folder = root / "snapshots" / (root / "refs" / "main").read_text().strip()
        return Snapshot(folder, [folder / name for name in choose(listing(folder))])
    except (OSError, MissingFileError):
        return None


def _explain(error: BaseException) -> str:
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"{_REFUSALS.get(status, 'the hub failed')} (HTTP {status})"
    return str(error) if type(error) in (TimeoutError, ConnectionError) else one_line(error)
