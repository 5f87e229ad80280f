"""Exported models: ONNX, TorchScript or `.pt2` as `BASE+FILE`, or an ONNX file with its preprocessing beside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from latent_probes.encoders.base import Backend, Encoder
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.checkpoint import ADAPTER_CONFIG, open_checkpoint
from latent_probes.encoders.devices import Options
from latent_probes.encoders.formats import first_bytes, looks_like_onnx, program_kind, unsupported_format
from latent_probes.encoders.grammar import source_of
from latent_probes.encoders.model_files import OPEN_CLIP, TIMM, FileSnapshot, ModelFiles
from latent_probes.encoders.registry import Opening, Source
from latent_probes.encoders.spec import Spec
from latent_probes.errors import NotApplicableError, ProbeError, listed
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.study import ANCHORS

_PROCESSOR = "preprocessor_config.json"
_CONFIGS = ("config.json", "open_clip_config.json")
#: In a folder with several graphs, these are the image encoder at full precision.
_PREFERRED_GRAPHS = ("vision_model.onnx", "visual.onnx", "model.onnx")
_PREPROCESSORS = ["transformers", "timm", "open_clip_torch", "torchvision"]
_RUNTIMES = ["onnxruntime", "onnxruntime-gpu"]


class _ExportOnBase(CachedEncoder):
    """An export whose text vectors come from its base, which is opened only if text is needed."""

    def __init__(self, export: CachedEncoder, open_base: Callable[[], Encoder]) -> None:
        super().__init__(export.engine, export.fingerprint)
        self._open_base = open_base
        self._opened_base: Encoder | None = None

    @property
    def _base(self) -> Encoder:
        if self._opened_base is None:
            try:
                self._opened_base = self._open_base()
            except ProbeError as error:
                raise NotApplicableError(f"its text tower is its base's, which could not be opened. {error}") from error
        return self._opened_base

    def embed_text(self, texts: Sequence[str]) -> Array:
        vectors = self._base.embed_text(texts)
        readout, width = self.describe().readout, self.embed([ANCHORS[0].draw()]).shape[1]
        if readout != self._base.describe().readout or width != vectors.shape[1]:
            raise NotApplicableError("its vectors are not in the space of its base's text tower")
        return vectors

    def release(self) -> None:
        super().release()
        if self._opened_base is not None:
            self._opened_base.release()


def _graphs(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.onnx")) or sorted(folder.glob("onnx/*.onnx"))


def _is_onnx(path: Path) -> bool:
    """Whether a path is an ONNX file, or a folder with one. A folder that also has a checkpoint is the checkpoint."""
    if not path.is_dir():
        return path.suffix.lower() == ".onnx" or (looks_like_onnx(first_bytes(path)) and path.suffix != ".safetensors")
    weights = [
        path / f"{name}{ending}" for name in (*TIMM, *OPEN_CLIP, ADAPTER_CONFIG) for ending in ("", ".index.json")
    ]
    return bool(_graphs(path)) and not any(file.is_file() for file in weights)


def _config_folder(path: Path) -> Path | None:
    """The folder with the config or preprocessing of an export that has no BASE, or None."""
    if path.is_dir():
        folders = [path]
    elif path.parent.name == "onnx":
        folders = [path.parent, path.parent.parent]
    else:
        folders = [path.parent]
    for folder in folders:
        if any((folder / name).is_file() for name in (_PROCESSOR, *_CONFIGS)):
            return folder
    return None


def _graph_file(path: Path) -> Path:
    graphs = _graphs(path) if path.is_dir() else [path]
    preferred = [graph for name in _PREFERRED_GRAPHS for graph in graphs if graph.name == name]
    if len(graphs) > 1 and not preferred:
        raise ProbeError(f"{path} holds {listed(graph.name for graph in graphs)}. Give the path of one of them.")
    return (preferred or graphs)[0]


def _graph_and_data_files(file: Path, store: Cache) -> list[Path]:
    """The graph, and the external data files that hold its weights. A missing or truncated one is refused."""

    def read() -> dict[str, int]:
        from latent_probes.encoders.backends.onnx_graphs import external_data

        return external_data(file)

    if message := unsupported_format(file):
        raise ProbeError(message)
    sizes = store.json_value(digest("sizes of external data", FileSnapshot([file]).digests(store, [file])), read)
    if absent := [name for name in sizes if not (file.parent / name).is_file()]:
        raise ProbeError(f"{file} keeps its weights in {listed(absent, 2)}, which is not beside it. Copy that too.")
    if short := [name for name, size in sizes.items() if (file.parent / name).stat().st_size < size]:
        raise ProbeError(f"{file} keeps its weights in {short[0]}, which is truncated. Copy that again.")
    return [file, *(file.parent / name for name in sizes)]


def _weightless_base(spec: Spec, base: Spec, opening: Opening) -> CachedEncoder:
    """The base on torch's meta device, from which the export takes its preprocessing and its readout."""
    source, options = source_of(base), replace(opening.options, device="meta", dtype="float32", batch_size=1)
    if "weights" in source.takes and not base.random:
        bare = replace(base, overlay=None, part="", random=True)
        encoder = source.open(bare, replace(opening, options=options, release_models=lambda: None))
        if isinstance(encoder, CachedEncoder):
            return encoder
    raise ProbeError(
        f"In {spec.text}, {base.text} has no preprocessing for an export to inherit. Give the transformers, timm or "
        "open_clip model that it was exported from."
    )


def _open_export(spec: Spec, opening: Opening, family: str, weights: list[Path]) -> Encoder:
    folder = _config_folder(spec.path) if spec.path else None
    if not (spec.base or folder):
        raise ProbeError(
            f"{spec.text} has no {_PROCESSOR}, so its preprocessing is unknown. Save its image processor there, or "
            f"inherit one with BASE+{spec.text}."
        )
    base = spec.base
    if folder and any((folder / name).is_file() for name in _CONFIGS):
        base = Spec(str(folder), "hf", str(folder), folder)
    weightless = _weightless_base(spec, base, opening) if base else None

    def build(files: ModelFiles, options: Options) -> Backend:
        from latent_probes.encoders.backends.exported import build

        inherited = None
        if weightless:
            inherited = weightless.engine.backend
            weightless.release()
        return build(files, options, inherited)

    # Without a base, the baseline's readout can decide the vector, so it must be part of the cache key.
    settings = {"base": weightless.fingerprint} if weightless else {"readout": opening.options.recorded_readout}
    configs = [folder / _PROCESSOR] if folder and not weightless else []
    libraries = _PREPROCESSORS + _RUNTIMES if family == "onnx" else _PREPROCESSORS
    files = ModelFiles(spec, family, libraries, build, folder or Path(), configs, weights, settings=settings)
    export = open_checkpoint(files, opening)
    return _ExportOnBase(export, partial(opening.base, spec.base)) if spec.base else export


def _open_onnx(spec: Spec, opening: Opening) -> Encoder:
    if not (find_spec("onnxruntime") and find_spec("onnx")):
        raise ProbeError(f"{spec.text} is an ONNX export, which needs two libraries. Run: pip install onnx onnxruntime")
    path = spec.overlay or spec.path
    assert path is not None
    return _open_export(spec, opening, "onnx", _graph_and_data_files(_graph_file(path), opening.store))


def _open_program(spec: Spec, opening: Opening) -> Encoder:
    assert spec.overlay is not None
    if not opening.options.trust_remote_code:
        raise ProbeError(
            f"{spec.overlay} is a {program_kind(spec.overlay)} file, and loading one can run code. If you trust it, "
            "pass --probe-trust-remote-code. Otherwise give the model's state dict, or an ONNX export."
        )
    return _open_export(spec, opening, "torch_program", [spec.overlay])


ONNX = Source(
    "onnx",
    _open_onnx,
    "BASE+FILE.onnx",
    scheme=False,
    claims_path=lambda path: _is_onnx(path) and (path.is_dir() or _config_folder(path) is not None),
    claims_overlay=_is_onnx,
)
TORCH_PROGRAM = Source(
    "torch-program", _open_program, "BASE+FILE.pt2", scheme=False, claims_overlay=lambda path: bool(program_kind(path))
)
