"""The study's CIFAR-10 photos, read or downloaded once for a run."""

from __future__ import annotations

from pathlib import Path

from latent_probes.data import cifar
from latent_probes.encoders.hub import FileNames, Hub, MissingFileError, Repository
from latent_probes.errors import ProbeError, UnavailableError
from latent_probes.experiments import Photos


def _choose(names: FileNames) -> list[str]:
    if cifar.PARQUET not in names:
        raise MissingFileError(f"{cifar.REPOSITORY} has no {cifar.PARQUET}.")
    return [cifar.PARQUET]


class StudyPhotos:
    """Returns the photos when called. A failure to get them is remembered, and raised again on each call."""

    def __init__(self, copy: Path | None, hub: Hub) -> None:
        self._copy, self._hub = copy, hub
        self._photos: Photos | ProbeError | None = None

    def __call__(self) -> Photos:
        if self._photos is None:
            try:
                self._photos = cifar.study_photos(self._copy or self._download())
            except ProbeError as error:
                self._photos = error
        if isinstance(self._photos, ProbeError):
            raise self._photos.with_traceback(None)
        return self._photos

    def _download(self) -> Path:
        try:
            return Repository(self._hub, cifar.REPOSITORY, kind="dataset", frozen=True).fetch(_choose)[0]
        except (UnavailableError, MissingFileError) as error:
            cause = str(error).partition(". Check")[0].rstrip(".")
            raise UnavailableError(
                f"It needs the CIFAR-10 photos, and {cause}. Give a copy with --probe-cifar."
            ) from error
