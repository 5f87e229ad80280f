"""Which steps of a training run have a checkpoint on disk."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from latent_probes.training.course import step_name


def _exists(path: str) -> bool:
    if "://" not in path:
        return Path(path).exists()
    from fsspec.core import url_to_fs  # type: ignore[import-untyped]

    filesystem, inner = url_to_fs(path)  # Lightning saves through it, as to s3://
    return bool(filesystem.exists(inner))


def checkpoint_path(path: str | os.PathLike[str]) -> str:
    """From the working folder if it lies in that, so that it holds in a copy of the project."""
    text = os.fspath(path)
    return os.path.relpath(text) if "://" not in text and Path(text).absolute().is_relative_to(Path.cwd()) else text


def on_disk(written: Mapping[str, int]) -> dict[str, str]:
    """A path for each step, from the step that was last written to each path. Of two, the earlier is given."""
    return {step_name(step): path for path, step in reversed(list(written.items())) if _exists(path)}
