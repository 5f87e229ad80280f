"""Reading only the outline of a results file: the run, its verdict and its figures. That is all that a trend needs.

Trials, rankings, pictures and the embedded baseline are nearly all of a file, and no objects are built for them.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from latent_probes.results.io import read_file
from latent_probes.results.publishing import published
from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult


def read_outline(path: Path) -> Results:
    """Open a file of any release as `read_file` does, with its secrets masked. Read its trials by `trial_digests`."""
    return published(read_file(path, parse=_parse_outline))


def trial_digests(result: ProbeResult) -> str:
    """The digest of each trial, followed by a space."""
    return "".join(f"{trial.digest} " for trial in result.trials)


def _parse_outline(content: bytes) -> Any:
    """The JSON of results in which one trial, with all their digests, takes the place of each result's trials."""
    try:
        data = _outline_type().validate_json(content)
        for result in data["results"]:
            if digests := [trial["digest"] for trial in result["trials"]]:
                result["trials"] = [{"index": 0, "digest": " ".join(digests), "rate": result["score"], "margin": 0}]
    except (KeyError, ValueError):  # `read_file` will say what is wrong with it
        return json.loads(content)
    return data


@cache
def _outline_type() -> TypeAdapter[Any]:
    """Parses the keys that are named here and skips the rest. `read_file` checks their values."""

    def only(keys: str, **nested: Any) -> Any:
        return TypedDict("Outline", dict.fromkeys(keys.split(), Any) | nested, total=False)  # type: ignore[operator]

    def list_of(item: Any) -> Any:
        return list[item]

    run = only("seed trials sampler started commit branch merged_commits policy encoders_left_out encoders_missing")
    encoder = only("spec status stand_in sweep block compressed")
    result = only(
        "probe encoder verdict score interval figures question topic built_in markers sequential on_photos photo_set "
        "twin_of required gallery metrics controls",
        trials=list_of(only("", digest=str)),
    )
    return TypeAdapter(
        only(
            "schema complete gaps",
            run=run,
            gate=only("passed gated") | None,
            encoders=dict[str, encoder],  # type: ignore[valid-type]
            results=list_of(result),
            comparison=list_of(only("probe encoder against change fails")),
        )
    )
