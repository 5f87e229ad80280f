"""Reading the tensors of a checkpoint without running any code in it.

Files are loaded with `weights_only`. Other classes that a pickle names are replaced by inert placeholders.
"""

from __future__ import annotations

import pickle
import re
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.formats import first_bytes, program_kind, unsupported_format, zipped_names
from latent_probes.errors import ProbeError, listed, one_line

_WRAPPERS = re.compile(
    r"^(_orig_mod\.|module\.)+|(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng|random|callbacks|loops|hyper_parameters")
_SAVE_AGAIN = "Save the weights alone, with torch.save(model.state_dict(), ...) or as safetensors."
#: The first bytes of torch's two formats: a zip archive, and the legacy pickle.
_TORCH_MAGIC = (b"PK", b"\x80\x02\x8a\x0a")
#: torch cannot list the globals of a legacy file, so these common ones get placeholders.
_LEGACY_GLOBALS = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "pathlib.PosixPath", "pathlib.PurePosixPath"),
]


class _Placeholder:
    """Replaces a class or function that the file names, which is neither imported nor called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _MappingPlaceholder:
    """Replaces what may be a subclass of dict. It builds a real dict, since torch sets items only on those."""

    def __new__(cls, *arguments: object) -> Any:
        is_a_value = any(isinstance(argument, str | int) for argument in arguments)  # an enum, say, which may be a key
        return _Placeholder() if is_a_value else OrderedDict()


class _ListPlaceholder:
    """Replaces a deque or a subclass of list."""

    def __new__(cls, *arguments: object) -> Any:
        return _Placeholder() if len(arguments) == 1 and isinstance(arguments[0], str | int) else []


def _explain_failure(file: Path, error: Exception, names: Sequence[str]) -> ProbeError:
    """The error for a file that could not be loaded. It says "damaged" only for a broken file of a known format."""
    head, members = first_bytes(file), zipped_names(file)
    if message := unsupported_format(file):
        return ProbeError(message)
    if protocol := _newer_protocol(file, head, members):
        return ProbeError(
            f"{file} is a pickle of protocol {protocol}, which torch cannot read without running it. {_SAVE_AGAIN}"
        )
    if isinstance(error, pickle.UnpicklingError):
        names = re.findall(r"GLOBAL (\S+)", str(error)) or names
        if names:
            return _pickled_object_error(file, names)
    if members and not any(name.endswith("/data.pkl") for name in members):
        return ProbeError(f"{file} is an archive of {listed(members, 2)}, and no checkpoint. {_SAVE_AGAIN}")
    if not _is_intact_zip(file, members) and (
        len(head) < 16 or head.startswith(_TORCH_MAGIC) or file.suffix == ".safetensors"
    ):
        return ProbeError(f"{file} is truncated or damaged ({one_line(error)}). Copy or save it again.")
    return ProbeError(f"{file} is no checkpoint that torch can read safely ({one_line(error)}). {_SAVE_AGAIN}")


def _is_intact_zip(file: Path, members: list[str]) -> bool:
    if members:
        with suppress(zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    return False


def _newer_protocol(file: Path, head: bytes, members: list[str]) -> int | None:
    """The file's pickle protocol if it is 3 or later, which `weights_only` cannot read."""
    if pickles := [name for name in members if name.endswith("/data.pkl")]:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive, archive.open(pickles[0]) as stream:
            head = stream.read(2)
    return head[1] if head[:2] in (b"\x80\x03", b"\x80\x04", b"\x80\x05") and file.suffix != ".safetensors" else None


def _pickled_object_error(file: Path, names: Sequence[str]) -> ProbeError:
    return ProbeError(f"{file} holds a pickled {listed(names, 2)}, and unpickling that could run code. {_SAVE_AGAIN}")


def _unpickle(file: Path, names: Sequence[str], mmap: bool) -> Any:
    """Load a torch file with placeholders for the `names`. Unknown classes are tried as objects, dicts and lists."""

    def load(placeholders: list[Any]) -> Any:
        with torch.serialization.safe_globals(placeholders):
            return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)

    for default in (_Placeholder, _MappingPlaceholder):
        with suppress(pickle.UnpicklingError, TypeError):
            return load([(_placeholder_for(name, default), name) for name in names])
    return load([(_placeholder_for(name, _ListPlaceholder), name) for name in names])


def _placeholder_for(name: str, default: type) -> type:
    """The placeholder for a global. `default` is used if its name does not show what kind of class it is."""
    if name == "collections.deque" or name.endswith("List"):
        return _ListPlaceholder
    return _Placeholder if name.startswith(("numpy.", "functools.", "torch.")) else default


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in nested mappings, by dotted key, without wrappers' prefixes or optimiser state."""
    if not isinstance(content, Mapping):
        return
    for key, value in content.items():
        if isinstance(value, torch.Tensor):
            yield _WRAPPERS.sub("", f"{prefix}{key}"), value
        elif not _TRAINING_STATE.search(str(key)):
            yield from _tensors(value, f"{prefix}{key}.")


def _read(file: Path, mmap: bool) -> Tensors:
    names: list[str] = []
    if kind := program_kind(file):
        raise ProbeError(
            f"{file} is a {kind} file, and loading one can run code. If you trust it, give BASE+{file} with "
            "--probe-trust-remote-code. Otherwise give the model's state dict."
        )
    try:
        if file.suffix == ".safetensors" or first_bytes(file).startswith(b'{"', 8):
            return dict(_tensors(safetensors.torch.load_file(file)))
        if zipped := zipfile.is_zipfile(file):
            names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
        state = dict(_tensors(_unpickle(file, names if zipped else _LEGACY_GLOBALS, mmap and zipped)))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ProbeError(f"Cannot read {file} ({one_line(error)}). Check the path.") from error
    except Exception as error:
        raise _explain_failure(file, error, names) from error
    if names and not state:
        raise _pickled_object_error(file, names)
    return state


def read_state(files: Sequence[Path], mmap: bool = False) -> Tensors:
    """All tensors of these files as one flat state dict, without optimiser state.

    With `mmap`, a torch file's tensors are read from disk only when they are used, as safetensors always are.
    """
    state = {key: t for file in files if file.suffix != ".json" for key, t in _read(file, mmap).items()}
    if not state:
        raise ProbeError(f"{files[0]} holds no state dict. Save it with torch.save(model.state_dict(), ...).")
    return state


def require_readable(files: Iterable[Path]) -> None:
    """Raise a clear error for a damaged file, before a library fails on it without naming it."""
    for file in files:
        if file.suffix != ".json":
            _read(file, mmap=True)
