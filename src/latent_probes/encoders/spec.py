"""A parsed SPEC, which is what `--probe-model` takes, and the names of the default models. `grammar` parses it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

#: The trained models of the default line-up, as name: (hub id, default readout). `var` is the fifth column.
TRAINED = {
    "clip": ("openai/clip-vit-base-patch32", "projected"),
    "siglip": ("google/siglip-base-patch16-224", "pooled"),
    "dinov2": ("facebook/dinov2-base", "cls"),
    "vit": ("google/vit-base-patch16-224", "cls"),
}
LINE_UP = (*TRAINED, "var")
LLM_INPUT = "llm-input"
READOUTS = ("cls", "pooled", "projected", "mean", LLM_INPUT)
HUB_ID = re.compile(r"(hf-hub:)?\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Spec:
    text: str
    #: The name of the `Source` that opens it.
    kind: str
    #: What follows the scheme: a hub id, an architecture, or `module:factory`.
    target: str = ""
    #: The local folder or file, where the target is one.
    path: Path | None = None
    #: The FILE of `BASE+FILE`, and the PART of `BASE+FILE#PART`.
    overlay: Path | None = None
    part: str = ""
    random: bool = False
    revision: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    #: The BASE of `BASE+FILE`, if FILE chose the source, as an export or a fix does.
    base: Spec | None = None

    @property
    def identity(self) -> str:
        """A string that is equal for two spellings of one model, such as `folder` and `./folder`."""
        target = self.target.replace("./", "").rstrip("/") if self.path else self.target
        return repr(replace(self, text="", target=target))


def existing_path(text: str, root: Path) -> Path | None:
    """The path that `text` names, relative to `root`, or None if it does not exist."""
    try:
        path = root / Path(text).expanduser()
        return path if text and path.exists() else None
    except (OSError, RuntimeError):
        return None
