"""Finds the breaking points of public encoders, and writes their table into reference/curves.md.

    python docs/measure_curves.py PHOTOS [ENCODER ...]

PHOTOS is the folder of DreamBooth's subjects. Each encoder embeds about 1,000 images, unless they are cached.
"""

import argparse
import re
from pathlib import Path

from latent_probes import evaluate
from latent_probes.results.curves import breaking_curves, level_text, position_text
from latent_probes.results.schema import CurveResult

PAGE = Path(__file__).parent / "reference" / "curves.md"
ENCODERS = (
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "google/siglip2-base-patch16-224",
    "google/vit-base-patch16-224",
    "google/siglip-base-patch16-224",
    "facebook/dinov2-base",
    "facebook/dinov2-with-registers-small",
)
CHANGES, QUERIES = ("blur", "shrink", "dark", "noise"), 40
TABLE_START = "| Encoder | Clean recall@1 |"


def cell(curve: CurveResult) -> str:
    """An end of the interval that lies outside the ladder is marked with ≤ or ≥."""
    if curve.outcome != "breaks" or curve.interval is None:
        return position_text(curve)
    low, high = (level_text(end, curve.levels) for end in curve.interval)
    if "or less" in curve.summary:
        low = f"≤{low}"
    if "or more" in curve.summary:
        high = f"≥{high}"
    return f"{position_text(curve)} ({low} to {high})"


def row(encoder: str, photos: Path) -> str:
    probes = [f"curve.{name}" for name in CHANGES]
    results = evaluate(encoder, name="model", photos=photos, curves=CHANGES, curve_queries=QUERIES, probes=probes)
    curves = [breaking_curves(results)[probe, "model"] for probe in probes]
    return f"| {encoder.partition('/')[2]} | {curves[0].clean:.3f} | {' | '.join(map(cell, curves))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("encoders", nargs="*", default=ENCODERS)
    arguments = parser.parse_args()
    lines = [f"{TABLE_START} {' | '.join(f'`{name}`' for name in CHANGES)} |", "|---" * (2 + len(CHANGES)) + "|"]
    table = "\n".join(lines + [row(encoder, arguments.photos) for encoder in arguments.encoders])
    print(table)
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(re.escape(TABLE_START) + r".*(\n\|.*)*", table, page), encoding="utf-8")


if __name__ == "__main__":
    main()
