"""Runs the manual's commands again, and writes their output into its pages and their reports into its pictures.

    python docs/refresh.py --photos GROCERY_FOLDER [PAGE ...]

The folder holds the `photos.csv` that the guides use. The page `example` is the README's command: it gives
example-report.html and the README's picture. Pictures need Playwright and Chromium.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from transcripts import TRANSCRIPT, Transcript, files_of

DOCS = Path(__file__).resolve().parent
PAGES = ["tutorial", "guides/choose", "guides/gate", "guides/export", "guides/fix", "guides/probe", "example"]
WINDOW = {"width": 1180, "height": 1000}


def run(command: str, folder: Path) -> str:
    """What it prints. Of pytest's output, only the matrix and its sentences."""
    print("$", command, flush=True)
    settings = {"COLUMNS": "80", "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    done = subprocess.run(command, shell=True, cwd=folder, env=os.environ | settings, stdout=subprocess.PIPE, text=True)
    print(done.stdout, f"(exit {done.returncode})", flush=True)
    if done.returncode > 1:
        sys.exit(f"The command ended with status {done.returncode}.")
    matrix = re.search(r"^=+ bias matrix =+\n(.*?)^=====", done.stdout, re.MULTILINE | re.DOTALL)
    return (matrix[1] if matrix else done.stdout).replace(f"{folder}/", "").strip("\n")


def photograph(report: Path, name: str) -> None:
    """The top of the page, down to the end of the matrix."""
    file = DOCS / "images" / name
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(viewport=WINDOW)
        page.goto(report.as_uri())
        bottom = page.locator("table").first.evaluate("table => table.getBoundingClientRect().bottom")
        page.screenshot(path=file, clip={"x": 0, "y": 0, "width": WINDOW["width"], "height": bottom + 8})
    Image.open(file).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(file, optimize=True)


def refresh(name: str, folder: Path) -> None:
    def with_new_output(found: re.Match[str]) -> str:
        transcript = Transcript.of(found)
        paragraphs = "\n".join(filter(None, [run(command, folder) for command in transcript.commands])).split("\n\n")
        if kept := transcript.settings.get("paragraphs"):
            paragraphs = [paragraphs[int(number) - 1] for number in kept.split(",")]
        if picture := transcript.settings.get("picture"):
            photograph(folder / "probe-report/index.html", picture)
        return found.string[found.start() : found.start("output")] + "\n\n".join(paragraphs) + "\n```"

    text = (page := DOCS / f"{name}.md").read_text()
    for file, content in files_of(text).items():
        (folder / file).write_text(content)
    if name == "guides/gate":  # its ./checkpoint is the tutorial's
        (folder / "convert.py").write_text(files_of((DOCS / "tutorial.md").read_text())["convert.py"])
        run("python convert.py", folder)
    page.write_text(TRANSCRIPT.sub(with_new_output, text))


def example(folder: Path) -> None:
    run(f"pytest -m analogy --probe-report={folder}/report", DOCS.parent)
    photograph(shutil.copyfile(folder / "report/index.html", DOCS / "example-report.html"), "report.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, help="needed by guides/export, guides/fix and guides/probe")
    parser.add_argument("pages", nargs="*", default=PAGES, metavar="PAGE", help=", ".join(PAGES))
    arguments = parser.parse_args()
    for name in arguments.pages:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            if arguments.photos:
                shutil.copytree(arguments.photos, folder, dirs_exist_ok=True)
            if name == "example":
                example(folder)
            else:
                refresh(name, folder)


if __name__ == "__main__":
    main()
