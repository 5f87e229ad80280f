"""Reading and writing `results.json`. A file is migrated, validated and checked for consistency as it is read."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from latent_probes.common.limits import MAX_RESULTS_BYTES, MAX_RESULTS_DEPTH
from latent_probes.errors import ProbeError, listed, one_line
from latent_probes.results.migrate import migrate
from latent_probes.results.results import SCHEMA, Results
from latent_probes.results.schema import ProbeResult

#: An object under one of these keys, or in a list under one, is written on a single line.
_ONE_LINE_KEYS = ("trials", "panels", "data", "figures", "accepted", "rankings", "confused")
_GIVE_RESULTS = "Give a results.json or a baseline."
_RESTORE_IT = "Restore it, or make it again from a run's results.json."


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader finds the whole old one or the whole new one, even if this process is killed."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise ProbeError(
            f"Cannot write {path} ({one_line(error)}). Free some space or choose another folder."
        ) from error
    finally:
        if temporary.exists():
            temporary.unlink()


def write_results(results: Results, path: Path) -> None:
    write_atomically(path, to_json(results))


def to_json(results: Results) -> str:
    """JSON that starts with the verdict and has one trial to a line, so that a baseline's diff can be read."""
    data = results.model_dump(mode="json", by_alias=True)
    first = {key: data[key] for key in ("schema", "tool", "complete", "gate", "run")}
    return _format_json(first | data) + "\n"


def _format_json(value: Any, indent: str = "", key: str = "") -> str:
    inner = indent + " "
    if isinstance(value, dict) and value and key not in _ONE_LINE_KEYS and not _is_trial(value):
        lines = [f"{inner}{json.dumps(name)}: {_format_json(item, inner, name)}" for name, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and (isinstance(value[0], dict) or key in ("anchors", "trials")):
        lines = [inner + _format_json(item, inner, key) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(value)


def _is_trial(value: dict[str, Any]) -> bool:
    return {"index", "digest", "margin"} <= value.keys()


def starts_like_results(path: Path) -> bool:
    """Whether the file begins as `to_json` begins one. This recognises our own files when they are damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb'\{\s*"schema": \d+,\s*"tool": "latent-probes"', file.read(100)))


def read_file(path: str | os.PathLike[str], parse: Callable[[bytes], Any] = json.loads) -> Results:
    """Open a `results.json` or a baseline of any release. Unlike `read_results`, it never adds a verdict."""
    try:
        data = _read_json(Path(path), parse)
    except TypeError as error:
        raise ProbeError(f"Results are read from a path, not from {type(path).__name__}.") from error
    except OSError as error:
        raise ProbeError(f"Cannot read {path} ({error.strerror}). {_GIVE_RESULTS}") from error
    except ValueError as error:
        raise ProbeError(f"{path} is damaged: it is not whole JSON ({error}). {_RESTORE_IT}") from error

    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is not int or schema < 1:
        raise ProbeError(f"{path} holds no latent-probes results: it has no schema number. {_RESTORE_IT}")
    if schema > SCHEMA:
        raise ProbeError(f"{path} has schema {schema}, and this release reads up to {SCHEMA}. Upgrade latent-probes.")

    try:
        data = migrate(data)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ProbeError(f"{path} is damaged: a key is missing or has another type ({error}). {_RESTORE_IT}") from error
    try:
        results = Results.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        raise ProbeError(f"{path} is damaged at {location}: {first['msg']}. {_RESTORE_IT}") from error
    if inconsistency := _inconsistency(results):
        raise ProbeError(f"{path} is damaged: {inconsistency}. {_RESTORE_IT}")
    return results


def _read_json(path: Path, parse: Callable[[bytes], Any]) -> Any:
    too_large = f"{path} is over {MAX_RESULTS_BYTES // 10**6} MB, the limit for results. {_GIVE_RESULTS}"
    too_deep = f"{path} is nested over {MAX_RESULTS_DEPTH} levels deep, the limit for results. {_GIVE_RESULTS}"
    if path.stat().st_size > MAX_RESULTS_BYTES:
        raise ProbeError(too_large)
    with path.open("rb") as file:
        content = file.read() if path.is_file() else file.read(MAX_RESULTS_BYTES + 1)  # a pipe has no size
    if len(content) > MAX_RESULTS_BYTES:
        raise ProbeError(too_large)
    try:
        data = parse(content)
    except RecursionError:
        raise ProbeError(too_deep) from None
    if _is_too_deep(data):
        raise ProbeError(too_deep)
    return data


def _is_too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_RESULTS_DEPTH):
        children: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                children.extend(item.values())
            elif isinstance(item, list):
                children.extend(item)
        level = children
    return any(isinstance(item, dict | list) for item in level)


def _inconsistency(results: Results) -> str | None:
    """What is wrong with results whose fields are each valid, as after an edit by hand or a bad git merge."""
    rows: list[Any] = [*results.results, *results.curves, *results.gaps, *results.left_out, *results.searches]
    rows += [*results.claims, *results.extensions, *results.exhibits, *results.comparison, *results.drift]
    rows += [*results.parity, *results.agreements, *results.compression]
    if unknown := {row.encoder for row in rows} - results.encoders.keys():
        return f"it has results for {listed(sorted(unknown))} but no such encoder"
    for row in results.compression:
        if row.of not in results.encoders:
            return f"it lacks the encoder that {row.encoder} compresses"

    counts = Counter(f"{result.probe} of {result.encoder}" for result in results.results)
    if repeated := [cell for cell, count in counts.items() if count > 1]:
        return f"it holds {listed(repeated)} twice"
    for result in results.results:
        if not _trials_add_up(result):
            return f"the trials of {result.probe} of {result.encoder} do not add up to its score"

    curve_counts = Counter(curve.key for curve in results.curves)
    for curve in results.curves:
        if curve_counts[curve.key] > 1:
            return f"it holds a curve of {curve.probe} of {curve.encoder} twice"
        if len(curve.values) != len(curve.levels) or len(curve.intervals) not in (0, len(curve.levels)):
            return f"the curve of {curve.probe} of {curve.encoder} does not have one value for each level"
    return None


def _trials_add_up(result: ProbeResult) -> bool:
    """Whether the trials are distinct, and both their weighted mean and the first figure equal the score."""
    if len({trial.index for trial in result.trials}) < len(result.trials):
        return False
    if abs(result.figures[0].value - result.score) > 1e-4:
        return False
    if result.gallery and result.trials[0].weight is None:  # release 0.2 did not store the weights of a search
        return True
    weights = [1 if trial.weight is None else trial.weight for trial in result.trials]
    hits = sum(weight * trial.rate for weight, trial in zip(weights, result.trials, strict=True))
    return abs(hits - result.score * sum(weights)) <= 1e-4 * sum(weights)
