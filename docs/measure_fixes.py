"""Measures the table in fix.md: python docs/measure_fixes.py GROCERY.csv OFFICE.csv SUBJECTS [ROW ...]"""

import sys
import tempfile
from pathlib import Path

import pandas

from latent_probes import evaluate, fix

SMALL, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"


def table(file: str) -> pandas.DataFrame:
    rows = pandas.read_csv(file)
    return rows.assign(path=[Path(file).parent / path for path in rows.path])


def carried_over(model: str, seen: pandas.DataFrame, others: pandas.DataFrame, probe: str, **options: str) -> None:
    """Fit on some photos, and gate the exported file against the plain model on others."""
    with tempfile.TemporaryDirectory() as folder:
        print(found := fix(model, probes=[probe], photos=seen, output=Path(folder, "fix.safetensors"), **options))
        if found.proven:
            models = {"plain": model, "fixed": f"{model}+{found.file}"}
            (comparison,) = evaluate(models, probes=[probe], photos=others, against="plain", **options).comparison
            print(
                "On the others:",
                *(f"{c.label} {c.old:.3f} to {c.new:.3f} {c.interval}" for c in comparison.figures[:2]),
            )


def half_of_the_classes(rows: pandas.DataFrame) -> tuple[pandas.DataFrame, pandas.DataFrame]:
    first = rows.label.isin(sorted(set(rows.label))[1::2])
    return rows[first], rows[~first]


def main(grocery: str, office: str, subjects: str, *asked: str) -> None:
    def sites() -> None:
        rows = table(office).groupby(["label", "domain"]).head(8)
        first = rows.groupby(["label", "domain"]).cumcount() % 2 == 0
        carried_over(SMALL, rows[first], rows[~first], "photos.retrieval")

    def blurred() -> None:
        rows = pandas.DataFrame(
            {"path": file, "label": file.parent.name} for file in sorted(Path(subjects).glob("*/*"))
        )
        carried_over(RESNET, *half_of_the_classes(rows), "photos.blur", changes="blur")

    rows = {
        "queries": lambda: print(fix(SMALL, probes=["photos.retrieval"], photos=grocery)),
        "products": lambda: carried_over(SMALL, *half_of_the_classes(table(grocery)), "photos.retrieval"),
        "sites": sites,
        "blur": blurred,
        "hue": lambda: print(fix(SMALL, probes=["hue.transfer"], photos=grocery, trials=24)),
        "lighting": lambda: print(fix(SMALL, probes=["lighting.transfer"], photos=grocery, trials=24)),
    }
    for name in asked or rows:
        print(f"\n== {name}", flush=True)
        rows[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
