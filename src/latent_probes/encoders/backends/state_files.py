"""Reading the tensors of a checkpoint, without running anything that it names."""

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
from latent_probes.encoders.formats import foreign, head_of, program_kind, zipped_names
from latent_probes.errors import ProbeError, listed, one_line

_WRAPPERS = re.compile(
    r"^(_orig_mod\.|module\.)+|(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng|random|callbacks|loops|hyper_parameters")
_SAVE_AGAIN = "Save the weights alone, with torch.save(model.state_dict(), ...) or as safetensors."
#: How torch's two formats start: as a zip archive, and with its pickled magic number.
_STARTS = (b"PK", b"\x80\x02\x8a\x0a")
#: torch cannot list what a file in its old format names, so such a file is allowed these.
_USUAL = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "pathlib.PosixPath", "pathlib.PurePosixPath"),
]


class _Skipped:
    """Stands in for a class or function that the file names, which is neither imported nor called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _SkippedMapping:
    """The same for what may be a subclass of dict, since torch puts items into plain dictionaries only."""

    def __new__(cls, *arguments: object) -> Any:
        is_a_value = any(isinstance(argument, str | int) for argument in arguments)  # an enum, say, which may be a key
        return _Skipped() if is_a_value else OrderedDict()


class _SkippedList:
    """The same for a deque or a subclass of list."""

    def __new__(cls, *arguments: object) -> Any:
        return _Skipped() if len(arguments) == 1 and isinstance(arguments[0], str | int) else []


def _refusal(file: Path, error: Exception, names: Sequence[str]) -> ProbeError:
    """Only a file that starts as a checkpoint does, and is not whole, is called damaged."""
    head, members = head_of(file), zipped_names(file)
    if said := foreign(file):
        return ProbeError(said)
    if protocol := _newer_protocol(file, head, members):
        return ProbeError(
            f"{file} is a pickle of protocol {protocol}, which torch cannot read without running it. {_SAVE_AGAIN}"
        )
    if isinstance(error, pickle.UnpicklingError) and (names := re.findall(r"GLOBAL (\S+)", str(error)) or names):
        return _pickled(file, names)
    if members and not any(name.endswith("/data.pkl") for name in members):
        return ProbeError(f"{file} is an archive of {listed(members, 2)}, and no checkpoint. {_SAVE_AGAIN}")
    if not _is_whole(file, members) and (len(head) < 16 or head.startswith(_STARTS) or file.suffix == ".safetensors"):
        return ProbeError(f"{file} is truncated or damaged ({one_line(error)}). Copy or save it again.")
    return ProbeError(f"{file} is no checkpoint that torch can read safely ({one_line(error)}). {_SAVE_AGAIN}")


def _is_whole(file: Path, members: list[str]) -> bool:
    if members:
        with suppress(zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    return False


def _newer_protocol(file: Path, head: bytes, members: list[str]) -> int | None:
    if pickles := [name for name in members if name.endswith("/data.pkl")]:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive, archive.open(pickles[0]) as stream:
            head = stream.read(2)
    return head[1] if head[:2] in (b"\x80\x03", b"\x80\x04", b"\x80\x05") and file.suffix != ".safetensors" else None


def _pickled(file: Path, names: Sequence[str]) -> ProbeError:
    return ProbeError(f"{file} holds a pickled {listed(names, 2)}, and unpickling that could run code. {_SAVE_AGAIN}")


def _unpickle(file: Path, names: Sequence[str], mapped: bool) -> Any:
    def load(stand_ins: list[Any]) -> Any:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True, mmap=mapped)

    for container in (_Skipped, _SkippedMapping):
        with suppress(pickle.UnpicklingError, TypeError):
            return load([(_stand_in(name, container), name) for name in names])
    return load([(_stand_in(name, _SkippedList), name) for name in names])


def _stand_in(name: str, container: type) -> type:
    """`container` is for a name that may be any kind of class."""
    if name == "collections.deque" or name.endswith("List"):
        return _SkippedList
    return _Skipped if name.startswith(("numpy.", "functools.", "torch.")) else container


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield _WRAPPERS.sub("", f"{prefix}{key}"), value
        elif not _TRAINING_STATE.search(str(key)):
            yield from _tensors(value, f"{prefix}{key}.")


def _read(file: Path, mapped: bool) -> Tensors:
    names: list[str] = []
    if kind := program_kind(file):
        raise ProbeError(
            f"{file} is a {kind} file, and loading one can run code. If you trust it, give BASE+{file} with "
            "--probe-trust-remote-code. Otherwise give the model's state dict."
        )
    try:
        if file.suffix == ".safetensors" or head_of(file).startswith(b'{"', 8):
            return dict(_tensors(safetensors.torch.load_file(file)))
        if zipped := zipfile.is_zipfile(file):
            names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
        state = dict(_tensors(_unpickle(file, names if zipped else _USUAL, mapped and zipped)))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ProbeError(f"Cannot read {file} ({one_line(error)}). Check the path.") from error
    except Exception as error:
        raise _refusal(file, error, names) from error
    if names and not state:
        raise _pickled(file, names)
    return state


def read_state(files: Sequence[Path], mapped: bool = False) -> Tensors:
    """Every tensor of the files, with nested dictionaries joined by dots and optimiser state left out.

    A `mapped` tensor is read from the disk when it is used, as those of a safetensors file always are.
    """
    state = {key: t for file in files if file.suffix != ".json" for key, t in _read(file, mapped).items()}
    if not state:
        raise ProbeError(f"{files[0]} holds no state dict. Save it with torch.save(model.state_dict(), ...).")
    return state


def require_whole(files: Iterable[Path]) -> None:
    """Name a damaged file here, since the library that meets it later would not."""
    for file in files:
        if file.suffix != ".json":
            _read(file, mapped=True)
