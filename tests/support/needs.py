"""What some tests need from the machine."""

import os
import shutil
from pathlib import Path

import pytest


def lacking(reason):
    """CI sets LATENT_PROBES_NO_SKIPS, so that a missing tool cannot pass for a green test."""
    (pytest.fail if os.environ.get("LATENT_PROBES_NO_SKIPS") else pytest.skip)(reason)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"{names[0]} is not installed")


def given_folder(variable, holding):
    """Other people's files, which are not in the repository."""
    if not (folder := os.environ.get(variable)):
        pytest.skip(f"set {variable} to a folder that holds {holding}")
    return Path(folder)
