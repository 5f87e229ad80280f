"""Scores public encoders on each twin, and prints the table of reference/twins.md.

    python docs/measure_twins.py --photos subjects=PATH --photos grocery=PATH --cue-conflict PATH [ENCODER ...]

The scores go to reports/public_twins.json, from which every report warns. Those on drawings are the recorded ones of
record_encoders.py. Naming encoders measures only those again, and giving no photos measures nothing.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from record_encoders import ENCODERS, cell

from latent_probes import Results, evaluate
from latent_probes.probe import TWIN_SUFFIX, built_in_probes
from latent_probes.reports.recorded_file import shipped

FILE = Path(__file__).parents[1] / "reports" / "public_twins.json"
TWIN_TRIALS = 16
#: Scores this close count as tied when the order of the encoders is compared.
TIED = 0.1

Row = dict[str, Any]


def runs(photos: dict[str, str], cue_conflict: str) -> dict[str, dict[str, Any]]:
    """The keywords of `evaluate` for each set of images."""
    probes = [probe.id + TWIN_SUFFIX for probe in built_in_probes().values() if probe.twin]
    twins = {"probes": probes, "twins": True, "photo_trials": TWIN_TRIALS}
    return {
        **{name: {"photos": path, **twins} for name, path in photos.items()},
        "cue conflict": {"probes": ["texture.cue_conflict"], "cue_conflict": cue_conflict},
    }


def rows_of(results: Results, encoder: str, images: str) -> Iterator[Row]:
    for result in results.results:
        yield {
            "probe": result.twin_of,
            "images": images,
            "encoder": encoder,
            "verdict": result.verdict,
            "score": round(result.score, 4),
            "trials": len(result.trials),
            "pixels": result.controls["pixels"],
            **{figure.name: [figure.value, *(figure.interval or ())] for figure in result.figures[1:]},
        }


def write(rows: list[Row]) -> None:
    FILE.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


def on_drawings(probe: str) -> dict[str, Row]:
    answers = {name: encoder.probes.get(probe) for name, encoder in shipped().encoders.items()}
    return {name: {"score": fmean(one.rates), "verdict": one.verdict} for name, one in answers.items() if one}


def order(drawn: dict[str, Row], other: dict[str, Row]) -> str:
    """Of the pairs of encoders that differ on drawings, how many differ the same way, tie and swap on these images."""
    counts = {"kept": 0, "tied": 0, "reversed": 0}
    for pair in combinations(drawn.keys() & other.keys(), 2):
        before, after = (round(rows[pair[0]]["score"] - rows[pair[1]]["score"], 4) for rows in (drawn, other))
        if abs(before) > TIED:
            counts["tied" if abs(after) <= TIED else "kept" if before * after > 0 else "reversed"] += 1
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "none on drawings"


def table(rows: list[Row]) -> Iterator[str]:
    names = [name for name in ENCODERS if any(row["encoder"] == name for row in rows)]

    def scores(cells: dict[str, Row]) -> str:
        return " | ".join(cell(cells[n]["score"], cells[n]["verdict"]) if n in cells else "–" for n in names)

    yield f"| Probe | Images | {' | '.join(names)} | Raw pixels | Order |"
    yield "|---" * (len(names) + 4) + "|"
    for probe in sorted({row["probe"] for row in rows}):
        drawn = on_drawings(probe)
        yield f"| `{probe}` | drawings | {scores(drawn)} | | |"
        for images in dict.fromkeys(row["images"] for row in rows if row["probe"] == probe):
            cells = {row["encoder"]: row for row in rows if (row["probe"], row["images"]) == (probe, images)}
            pixels = next(iter(cells.values()))["pixels"]
            yield f"| | {images} | {scores(cells)} | {pixels:.2f} | {order(drawn, cells)} |"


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
            rows += rows_of(evaluate(ENCODERS[encoder], search=0, device="cpu", **keywords), encoder, images)
        write(rows)
    print("\n".join(table(rows)))


if __name__ == "__main__":
    main()
