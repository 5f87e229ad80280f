"""Recognising the format of a model file from its content, without running or unpickling any of it."""

from __future__ import annotations

import zipfile
from pathlib import Path

TORCHSCRIPT, EXPORTED_PROGRAM = "TorchScript", "torch.export"

_WRAP = "Export the model to ONNX, or wrap its runtime in a py: factory."
#: Formats that cannot be loaded, as (offset, magic bytes): (description, remedy).
_UNSUPPORTED = {
    (0, b"version https://git-lfs"): ("a Git LFS pointer", "Fetch the file itself with git lfs pull."),
    (0, b"GGUF"): ("a GGUF file", _WRAP),
    (0, b"\x89HDF"): ("an HDF5 file, as Keras saves", _WRAP),
    (4, b"TFL3"): ("a TensorFlow Lite model", _WRAP),
    (4, b"ET12"): ("an ExecuTorch program", _WRAP),
    (4, b"ORTM"): ("in ONNX Runtime's own format", "Give the .onnx file that it was made from."),
    (0, b"ftrt"): ("a TensorRT engine", _WRAP),
    (0, b"\x93NUMPY"): ("a NumPy array", "Save the state dict with torch.save or as safetensors."),
    (0, b"\x1f\x8b"): ("compressed with gzip", "Unpack it first."),
    (257, b"ustar"): ("a tar archive", "Unpack it first."),
}


def first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(512)


def zipped_names(file: Path) -> list[str]:
    """The members of a zip archive. Empty if the file is not one, or is damaged."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return []


def program_kind(file: Path) -> str | None:
    """`TORCHSCRIPT` or `EXPORTED_PROGRAM` for a file that holds code as well as weights, and otherwise None."""
    names = {name.rpartition("/")[2] for name in zipped_names(file)}
    if "constants.pkl" in names:
        return TORCHSCRIPT
    return EXPORTED_PROGRAM if names & {"archive_format", "serialized_exported_program.json"} else None


def unsupported_format(file: Path) -> str | None:
    """An error message if the file is in one of the formats that cannot be loaded, and otherwise None."""
    head = first_bytes(file)
    for (offset, magic), (description, remedy) in _UNSUPPORTED.items():
        if head.startswith(magic, offset):
            return f"{file} is {description}, which is not read. {remedy}"
    return None


def looks_like_onnx(head: bytes) -> bool:
    """Whether these bytes start like an ONNX protobuf: the IR version, and then the producer or the graph."""
    return len(head) > 2 and head[0] == 0x08 and head[1] < 0x20 and head[2] in b"\x12\x1a\x22\x28\x32\x3a"
