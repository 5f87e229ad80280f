"""Scores public encoders on each drawn probe and its twin, and prints the table of twins.md.

    python docs/measure_twins.py --photos subjects=PATH --photos grocery=PATH --cue-conflict PATH [ENCODER ...]

The scores go to reports/public_twins.json, from which every report warns. Naming encoders measures only those again,
and giving no photos measures nothing.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

from latent_probes import evaluate
from latent_probes.probe import TWIN_SUFFIX, built_in_probes

FILE = Path(__file__).parents[1] / "reports" / "public_twins.json"
ENCODERS = {
    "SigLIP": "google/siglip-base-patch16-224",
    "ViT": "google/vit-base-patch16-224",
    "DINOv2-S": "facebook/dinov2-small",
    "DINOv2-S-reg": "facebook/dinov2-with-registers-small",
    "ResNet-50": "microsoft/resnet-50",
    "ResNet-18": "timm:resnet18.a1_in1k",
}
DRAWINGS, MOST_DRAWN_TRIALS, TWIN_TRIALS = "drawings", 32, 16
#: Scores this close count as tied when the order of the encoders is compared.
TIED = 0.1

Row = dict[str, Any]


def runs(photos: dict[str, str], cue_conflict: str) -> dict[str, dict[str, Any]]:
    """The keywords of `evaluate` for each set of images."""
    twinned = [probe.id for probe in built_in_probes().values() if probe.twin]
    twins = {"probes": [name + TWIN_SUFFIX for name in twinned], "twins": True, "photo_trials": TWIN_TRIALS}
    return {
        DRAWINGS: {"probes": [*twinned, "texture.shape"], "max_trials": MOST_DRAWN_TRIALS},
        **{name: {"photos": path, **twins} for name, path in photos.items()},
        "cue conflict": {"probes": ["texture.cue_conflict"], "cue_conflict": cue_conflict},
    }


def measured(encoder: str, images: str, keywords: dict[str, Any]) -> Iterator[Row]:
    for result in evaluate(ENCODERS[encoder], search=0, **keywords).results:
        yield {
            "probe": result.twin_of or result.probe,
            "images": images,
            "encoder": encoder,
            "verdict": result.verdict,
            "score": round(result.score, 4),
            "trials": len(result.trials),
            "pixels": result.controls["pixels"],
            **{figure.name: [figure.value, *(figure.interval or ())] for figure in result.figures[1:]},
        }


def order(drawn: dict[str, Row], other: dict[str, Row]) -> str:
    """Of the pairs of encoders that differ on drawings, how many differ the same way, tie and swap on these images."""
    counts = {"kept": 0, "tied": 0, "reversed": 0}
    for pair in combinations(drawn, 2):
        before, after = (round(rows[pair[0]]["score"] - rows[pair[1]]["score"], 4) for rows in (drawn, other))
        if abs(before) > TIED:
            counts["tied" if abs(after) <= TIED else "kept" if before * after > 0 else "reversed"] += 1
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no order on drawings"


def cell(row: Row) -> str:
    return {"pass": "**{:.2f}**", "fail": "{:.2f}", "inconclusive": "{:.2f}?"}[row["verdict"]].format(row["score"])


def table(rows: list[Row]) -> Iterator[str]:
    yield f"| Probe | Images | {' | '.join(ENCODERS)} | Raw pixels | Pairs of encoders |"
    yield "|---" * (len(ENCODERS) + 4) + "|"
    for probe in sorted({row["probe"] for row in rows}):
        sets: dict[str, dict[str, Row]] = {}
        for row in (row for row in rows if row["probe"] == probe):
            sets.setdefault(row["images"], {})[row["encoder"]] = row
        for images, cells in sets.items():
            pixels = max(cells.values(), key=lambda row: row["trials"])["pixels"]
            name, kept = (f"`{probe}`", "") if images == DRAWINGS else ("", order(sets[DRAWINGS], cells))
            scores = " | ".join(cell(cells[encoder]) if encoder in cells else "" for encoder in ENCODERS)
            yield f"| {name} | {images} | {scores} | {pixels:.2f} | {kept} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoders", nargs="*", metavar="ENCODER", help=", ".join(ENCODERS))
    parser.add_argument("--photos", action="append", default=[], metavar="NAME=PATH")
    parser.add_argument("--cue-conflict", metavar="PATH")
    given = parser.parse_args()
    if bool(given.photos) != bool(given.cue_conflict) or set(given.encoders) - ENCODERS.keys():
        parser.error(f"give both --photos and --cue-conflict, and encoders among {', '.join(ENCODERS)}")
    rows: list[Row] = json.loads(FILE.read_text()) if FILE.exists() else []
    for encoder in (given.encoders or ENCODERS) if given.photos else []:
        rows = [row for row in rows if row["encoder"] != encoder]
        for images, keywords in runs(dict(one.split("=", 1) for one in given.photos), given.cue_conflict).items():
            rows += measured(encoder, images, keywords)
        FILE.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    print("\n".join(table(rows)))


if __name__ == "__main__":
    main()
