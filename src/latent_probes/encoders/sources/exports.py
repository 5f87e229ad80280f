"""`BASE+FILE.onnx`, an ONNX file with its preprocessing beside it, and `BASE+FILE` for TorchScript and `.pt2`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.checkpoint import ADAPTER, open_checkpoint
from latent_probes.encoders.engine import Backend, Options
from latent_probes.encoders.files import Files
from latent_probes.encoders.formats import foreign, head_of, looks_like_onnx, program_kind
from latent_probes.encoders.grammar import source_of
from latent_probes.encoders.locations import OPEN_CLIP, TIMM
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec
from latent_probes.errors import NotApplicableError, ProbeError, listed
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.study import ANCHORS

_PROCESSOR = "preprocessor_config.json"
_CONFIGS = ("config.json", "open_clip_config.json")
#: Of several graphs in a folder, these are the image encoder at full precision.
_USUAL = ("vision_model.onnx", "visual.onnx", "model.onnx")
_PREPROCESSORS = ["transformers", "timm", "open_clip_torch", "torchvision"]
_RUNTIMES = ["onnxruntime", "onnxruntime-gpu"]


class _OnABase(CachedEncoder):
    """Its text vectors are those of the base, which is opened only if they are asked for."""

    def __init__(self, export: CachedEncoder, open_base: Callable[[], Encoder]) -> None:
        super().__init__(export.engine, export.fingerprint)
        self._open_base = open_base

    @cached_property
    def _base(self) -> Encoder:
        try:
            return self._open_base()
        except ProbeError as error:
            raise NotApplicableError(f"its text tower is its base's, which could not be opened. {error}") from error

    def embed_text(self, texts: Sequence[str]) -> Array:
        vectors = self._base.embed_text(texts)
        own = self.describe().readout, self.embed([ANCHORS[0].draw()]).shape[1]
        if own != (self._base.describe().readout, vectors.shape[1]):
            raise NotApplicableError("its vectors are not in the space of its base's text tower")
        return vectors

    def text_key(self) -> str:
        return self._base.text_key()

    def release(self) -> None:
        super().release()
        if "_base" in vars(self):
            self._base.release()


def _graphs(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.onnx")) or sorted(folder.glob("onnx/*.onnx"))


def _is_onnx(path: Path) -> bool:
    """A folder that also holds the checkpoint stands for that."""
    if not path.is_dir():
        return path.suffix.lower() == ".onnx" or (looks_like_onnx(head_of(path)) and path.suffix != ".safetensors")
    weights = [path / f"{name}{ending}" for name in (*TIMM, *OPEN_CLIP, ADAPTER) for ending in ("", ".index.json")]
    return bool(_graphs(path)) and not any(file.is_file() for file in weights)


def _home(path: Path) -> Path | None:
    """The folder that holds the preprocessing of an export that is given alone."""
    folders = [path] if path.is_dir() else [path.parent, *([path.parent.parent] * (path.parent.name == "onnx"))]
    return next((one for one in folders if any((one / name).is_file() for name in (_PROCESSOR, *_CONFIGS))), None)


def _graph_file(path: Path) -> Path:
    graphs = _graphs(path) if path.is_dir() else [path]
    usual = [graph for name in _USUAL for graph in graphs if graph.name == name]
    if len(graphs) > 1 and not usual:
        raise ProbeError(f"{path} holds {listed(graph.name for graph in graphs)}. Give the path of one of them.")
    return (usual or graphs)[0]


def _with_its_data(file: Path, store: Cache) -> list[Path]:
    """The graph, and the files that hold its weights."""

    def read() -> dict[str, int]:
        from latent_probes.encoders.backends.onnx_graphs import external_data

        return external_data(file)

    if refusal := foreign(file):
        raise ProbeError(refusal)
    sizes = store.fact(digest("sizes of external data", Files([file]).digests(store, [file])), read)
    if absent := [name for name in sizes if not (file.parent / name).is_file()]:
        raise ProbeError(f"{file} keeps its weights in {listed(absent, 2)}, which is not beside it. Copy that too.")
    if short := [name for name, size in sizes.items() if (file.parent / name).stat().st_size < size]:
        raise ProbeError(f"{file} keeps its weights in {short[0]}, which is truncated. Copy that again.")
    return [file, *(file.parent / name for name in sizes)]


def _blueprint(spec: Spec, base: Spec, opening: Opening) -> CachedEncoder:
    """The base without its weights, for its preprocessing and its readout."""
    source, options = source_of(base), replace(opening.options, device="meta", dtype="float32", batch_size=1)
    if "weights" in source.takes and not base.random:
        bare = replace(base, overlay=None, part="", random=True)
        found = source.open(bare, replace(opening, options=options, make_room=lambda: None))
        if isinstance(found, CachedEncoder):
            return found
    raise ProbeError(
        f"In {spec.text}, {base.text} has no preprocessing for an export to inherit. Give the transformers, timm or "
        "open_clip model that it was exported from."
    )


def _open(spec: Spec, opening: Opening, family: str, files: list[Path]) -> Encoder:
    home = _home(spec.path) if spec.path else None
    if not (spec.base or home):
        raise ProbeError(
            f"{spec.text} has no {_PROCESSOR}, so its preprocessing is unknown. Save its image processor there, or "
            f"inherit one with BASE+{spec.text}."
        )
    base = spec.base
    if home and any((home / name).is_file() for name in _CONFIGS):
        base = Spec(str(home), "hf", str(home), home)
    blueprint = _blueprint(spec, base, opening) if base else None

    def build(source: ModelFiles, options: Options) -> Backend:
        from latent_probes.encoders.backends.exported import build

        inherited = blueprint.engine.backend if blueprint else None
        if blueprint:
            blueprint.release()
        return build(source, options, inherited)

    facts = {"base": blueprint.fingerprint} if blueprint else {"readout": opening.options.recorded_readout}
    configs = [home / _PROCESSOR] if home and not blueprint else []
    libraries = _PREPROCESSORS + _RUNTIMES * (family == "onnx")
    source = ModelFiles(spec, family, libraries, build, home or Path(), configs, files, facts=facts)
    export = open_checkpoint(source, opening)
    return _OnABase(export, partial(opening.base, spec.base)) if spec.base else export


def _open_onnx(spec: Spec, opening: Opening) -> Encoder:
    if not (find_spec("onnxruntime") and find_spec("onnx")):
        raise ProbeError(f"{spec.text} is an ONNX export, which needs two libraries. Run: pip install onnx onnxruntime")
    path = spec.overlay or spec.path
    assert path is not None
    return _open(spec, opening, "onnx", _with_its_data(_graph_file(path), opening.store))


def _open_program(spec: Spec, opening: Opening) -> Encoder:
    assert spec.overlay is not None
    if not opening.options.trust_remote_code:
        raise ProbeError(
            f"{spec.overlay} is a {program_kind(spec.overlay)} file, and loading one can run code. If you trust it, "
            "pass --probe-trust-remote-code. Otherwise give the model's state dict, or an ONNX export."
        )
    return _open(spec, opening, "torch_program", [spec.overlay])


ONNX = Source(
    "onnx",
    _open_onnx,
    "BASE+FILE.onnx",
    scheme=False,
    claims_path=lambda path: _is_onnx(path) and (path.is_dir() or _home(path) is not None),
    claims_overlay=_is_onnx,
)
TORCH_PROGRAM = Source(
    "torch-program", _open_program, "BASE+FILE.pt2", scheme=False, claims_overlay=lambda path: bool(program_kind(path))
)
