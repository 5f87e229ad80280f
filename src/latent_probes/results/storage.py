"""Reading and writing `results.json`."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from latent_probes.common.limits import DEEPEST_RESULTS_FILE, LARGEST_RESULTS_FILE
from latent_probes.errors import ProbeError, listed, one_line
from latent_probes.results.model import SCHEMA, Results
from latent_probes.results.records import ProbeResult


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader finds the old file or the new one, whenever this process is killed."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise ProbeError(
            f"Cannot write {path} ({one_line(error)}). Free some space or choose another folder."
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def _is_trial(value: dict[str, Any]) -> bool:
    return {"index", "digest", "margin"} <= value.keys()


def _layout(value: Any, indent: str = "", key: str = "") -> str:
    """JSON with one trial to a line, so that a baseline's diff can be read."""
    inner = indent + " "
    if (
        isinstance(value, dict)
        and value
        and key not in ("trials", "panels", "data", "figures", "accepted", "rankings")
        and not _is_trial(value)
    ):
        lines = [f"{inner}{json.dumps(k)}: {_layout(v, inner, k)}" for k, v in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and (isinstance(value[0], dict) or key in ("anchors", "trials")):
        return "[\n" + ",\n".join(inner + _layout(item, inner, key) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def to_json(results: Results) -> str:
    data = results.model_dump(mode="json", by_alias=True)
    return _layout({key: data[key] for key in ("schema", "tool", "complete", "gate", "run")} | data) + "\n"


def write_results(results: Results, path: Path) -> None:
    write_atomically(path, to_json(results))


def starts_like_results(path: Path) -> bool:
    """Whether a file that cannot be read is a damaged one of ours."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb'\{\s*"schema": \d+,\s*"tool": "latent-probes"', file.read(100)))


def _too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(DEEPEST_RESULTS_FILE):
        holders = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        level = [item for holder in holders for item in holder]
    return any(isinstance(item, dict | list) for item in level)


def _read_json(path: Path) -> Any:
    remedy = "Give a results.json or a baseline."
    too_large = f"{path} is over {LARGEST_RESULTS_FILE // 10**6} MB, the limit for results. {remedy}"
    too_deep = f"{path} is nested over {DEEPEST_RESULTS_FILE} levels deep, the limit for results. {remedy}"
    if path.stat().st_size > LARGEST_RESULTS_FILE:
        raise ProbeError(too_large)
    with path.open("rb") as file:
        content = file.read() if path.is_file() else file.read(LARGEST_RESULTS_FILE + 1)  # a pipe has no size
    if len(content) > LARGEST_RESULTS_FILE:
        raise ProbeError(too_large)
    try:
        data = json.loads(content)
    except RecursionError:
        raise ProbeError(too_deep) from None
    if _too_deep(data):
        raise ProbeError(too_deep)
    return data


def read_file(path: str | os.PathLike[str]) -> Results:
    """A `results.json` or a baseline, exactly as it is stored."""
    remedy = "Restore it, or make it again from a run's results.json."
    try:
        data = _read_json(Path(path))
    except TypeError as error:
        raise ProbeError(f"Results are read from a path, not from {type(path).__name__}.") from error
    except OSError as error:
        raise ProbeError(f"Cannot read {path} ({error.strerror}). Give a results.json or a baseline.") from error
    except ValueError as error:
        raise ProbeError(f"{path} is damaged: it is not whole JSON ({error}). {remedy}") from error
    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is not int or schema < 1:
        raise ProbeError(f"{path} holds no latent-probes results: it has no schema number. {remedy}")
    if schema > SCHEMA:
        raise ProbeError(f"{path} has schema {schema}, and this release reads up to {SCHEMA}. Upgrade latent-probes.")
    try:
        results = Results.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ProbeError(
            f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}. {remedy}"
        ) from error
    if fault := _inconsistency(results):
        raise ProbeError(f"{path} is damaged: {fault}. {remedy}")
    return results


def _inconsistency(results: Results) -> str | None:
    rows = [*results.results, *results.gaps, *results.claims, *results.extensions, *results.searches]
    rows += [*results.comparison, *results.drift, *results.exhibits, *results.left_out]
    rows += [*results.parity, *results.agreements, *results.compression]
    if unknown := {row.encoder for row in rows} - results.encoders.keys():  # type: ignore[attr-defined]
        return f"it has results for {listed(sorted(unknown))} but no such encoder"
    if lone := [row.encoder for row in results.compression if row.of not in results.encoders]:
        return f"it lacks the encoder that {lone[0]} compresses"
    counts = Counter(f"{r.probe} of {r.encoder}" for r in results.results)
    if twice := [cell for cell, count in counts.items() if count > 1]:
        return f"it holds {listed(twice)} twice"
    for result in results.results:
        if len({trial.index for trial in result.trials}) < len(result.trials) or not _adds_up(result):
            return f"the trials of {result.probe} of {result.encoder} do not add up to its score"
    return None


def _adds_up(result: ProbeResult) -> bool:
    if abs(result.figures[0].value - result.score) > 1e-4:
        return False
    if result.gallery and result.trials[0].weight is None:  # release 0.2 stored no weights
        return True
    weights = [1 if trial.weight is None else trial.weight for trial in result.trials]
    hits = sum(weight * trial.rate for weight, trial in zip(weights, result.trials, strict=True))
    return abs(hits - result.score * sum(weights)) <= 1e-4 * sum(weights)
