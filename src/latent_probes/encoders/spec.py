"""The SPEC grammar. Parsing touches no model and no network."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from latent_probes.errors import ProbeError, did_you_mean

Kind: TypeAlias = Literal["hf", "timm", "open_clip", "py", "pixels", "var", "var-vae", "vq"]

#: The default line-up's trained models, each with its usual readout. `var`, the stand-in, completes it.
TRAINED = {
    "clip": ("openai/clip-vit-base-patch32", "projected"),
    "siglip": ("google/siglip-base-patch16-224", "pooled"),
    "dinov2": ("facebook/dinov2-base", "cls"),
    "vit": ("google/vit-base-patch16-224", "cls"),
}
LINE_UP = (*TRAINED, "var")
READOUTS = ("cls", "pooled", "projected", "mean")
SCHEMES: dict[str, Kind] = {"timm": "timm", "open_clip": "open_clip", "py": "py", "var-vae": "var-vae", "vq": "vq"}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Spec:
    text: str
    kind: Kind
    #: What the kind names: a hub id, an architecture, or `module:factory`.
    target: str = ""
    #: The local folder or file, where the target is one.
    path: Path | None = None
    #: The FILE of `BASE+FILE`, and the PART of `BASE+FILE#PART`.
    overlay: Path | None = None
    part: str = ""
    random: bool = False

    @property
    def is_tokenizer(self) -> bool:
        return self.kind in ("var", "var-vae", "vq")


def local(text: str, root: Path) -> Path | None:
    """The existing path that `text` names."""
    try:
        path = root / Path(text).expanduser()
        return path if text and path.exists() else None
    except (OSError, RuntimeError):
        return None


def parse(text: str, root: Path) -> Spec:
    """Relative paths start at `root`."""
    random = text.startswith("random:")
    base, overlay, part = _split_overlay(text.removeprefix("random:"), root)
    kind, target, path = _parse_base(base, root)
    if overlay and (random or kind not in ("hf", "timm", "open_clip")):
        raise ProbeError(f"In {text!r}, +FILE needs a transformers, timm or open_clip base without random:.")
    if random and kind in ("py", "pixels", "var"):
        raise ProbeError(f"{base!r} has no weights to randomise. Remove random: from {text!r}.")
    return Spec(text, kind, target, path, overlay, part, random)


def _split_overlay(text: str, root: Path) -> tuple[str, Path | None, str]:
    if "+" not in text or local(text, root) or local(text.partition(":")[2], root):
        return text, None, ""
    for plus in re.finditer(r"\+", text):
        base, tail = text[: plus.start()], text[plus.end() :]
        file, _, part = tail.rpartition("#")
        if whole := local(tail, root):
            return base, whole, ""
        if found := local(file, root):
            return base, found, part
    raise ProbeError(f"The weights file {text.partition('+')[2]!r} of {text!r} does not exist. Check the path.")


def _parse_base(text: str, root: Path) -> tuple[Kind, str, Path | None]:
    if text in TRAINED:
        return "hf", TRAINED[text][0], None
    bare: dict[str, Kind] = {"pixels": "pixels", "var": "var", "var-vae": "var-vae"}
    if text in bare:
        return bare[text], "", None
    scheme, _, rest = text.partition(":")
    if scheme in SCHEMES and rest:
        path = local(rest.partition("/")[2] if scheme == "open_clip" else rest, root)
        if scheme == "var-vae" and not (path and path.is_file()):
            raise ProbeError(f"The checkpoint {rest!r} of {text!r} is not a file. Check the path.")
        if scheme == "vq" and not path and not _HUB_ID.match(rest):
            raise ProbeError(f"{rest!r} of {text!r} is neither a folder nor a Hugging Face id. Check it.")
        return SCHEMES[scheme], rest, path
    if path := local(text, root):
        if path.is_file():
            raise ProbeError(f"{text!r} is a bare file, with no architecture or preprocessing. Give BASE+{text}.")
        return "hf", text, path
    if _HUB_ID.fullmatch(text):
        return "hf", text, None
    if text.startswith((".", "/", "~")) or (text.count("/") > 1 and not rest):
        raise ProbeError(f"The model folder {text!r} does not exist. Check the path.")
    known = [*LINE_UP, *bare, *(f"{s}:{rest}" for s in [*SCHEMES, "random"] if rest)]
    raise ProbeError(
        f"Unknown model {text!r}.{did_you_mean(text, known)} Give {', '.join(LINE_UP)}, pixels, a Hugging Face "
        "id or folder, BASE+FILE, or timm:, open_clip:, py:, vq:, var-vae: or random: and a name."
    )
