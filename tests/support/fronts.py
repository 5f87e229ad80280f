"""`python -m support.fronts FIRST LAST` runs seeded cases in pytest, `compare` and `evaluate`, and prints the verdicts.

A trial of these probes is one tiny picture that spells out its probe and its difficulty, and a checkpoint reads that
and gives whatever margin the case wants. So a regression can be planted on exactly one probe.
"""

import gc
import io
import json
import os
import random
import sys
import zlib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from latent_probes import Probe, ProbeError, evaluate, read_results
from latent_probes.cli import main
from latent_probes.measures import Margin
from support.serving import Server

WORDS = ("apple", "birch", "cedar", "daisy")
#: This probe's margins are all but zero, as differences of cosines often are, so only its score shows a loss.
FAINT = "daisy"
PLANTS = ("drop", "some", "lost", "error")
TEST = """
import pytest
from support.fronts import PROBES

{decorator}
@pytest.mark.probe(PROBES["{word}"])
def test_{word}(encoder, probe):
    probe.assert_passes(encoder)
"""


def _probe(word):
    def trial(rng):
        return [Image.new("RGB", (2, rng.integer(1, 9)), (WORDS.index(word), rng.integer(0, 255), rng.integer(0, 255)))]

    return Probe(f"{word}.kept", trial=trial, measure=Margin(lambda vectors: float(vectors[0, 0])))


PROBES = {word: _probe(word) for word in WORDS}


def checkpoint(plants=None, noise=0):
    def vector(image):
        if image.width > 2:  # an anchor
            return np.asarray(image, float).mean(axis=(0, 1)) - 127
        index, ease, luck = image.getpixel((0, 0))
        plant = (plants or {}).get(WORDS[index])
        if plant == "error":
            return np.full(3, np.nan)
        margin = 0.1 + ease / 600 + np.random.default_rng([noise, zlib.crc32(image.tobytes())]).normal(0, 0.015)
        margin -= 0.7 * (plant == "drop" or (plant == "some" and luck < 170))
        margin /= 100 if WORDS[index] == FAINT else 1
        return [margin, np.sqrt(1 - margin**2), 0]

    return lambda images: np.array([vector(image) for image in images])


def current():
    return checkpoint(**json.loads(Path("checkpoint.json").read_text()))


def _selection(rng, files):
    """pytest's arguments, and the probes that they include."""
    some = rng.sample(WORDS, rng.randint(1, 3))
    rest = [word for word in WORDS if word not in some]
    on_disk = [word for word in some if Path(files[word]).exists()]
    return rng.choice(
        [
            ([], WORDS),
            (["-m", " or ".join(some)], some),
            (["-m", f"not ({' or '.join(rest)})"], some),
            (["-k", " or ".join(f"test_{word}" for word in some)], some),
            ([f"--ignore={files[word]}" for word in rest], some),
            ([files[word] for word in on_disk], on_disk or WORDS),
        ]
    )


def _shipped(seed, server):
    """The checkpoint as it is gated: itself, behind a server, under a fix that changes nothing, or compressed too."""
    plain, server.embed = "py:support.fronts:current", current()
    save_file({"mean": np.zeros(3, "float32"), "matrix": np.eye(3, dtype="float32")}, "fix.safetensors")
    forms = [(plain, {}), (server.spec, {}), (f"{plain}+fix.safetensors", {}), (plain, {"compress": "int8,binary"})]
    return forms[seed % len(forms)]


def _evaluate(spec, chosen, plants, options):
    probes = [f"{word}.kept" if plants.get(word) == "lost" else PROBES[word] for word in chosen]
    try:
        return evaluate(spec, probes=probes, baseline="base.json", **options).passed
    except ProbeError:
        return False


def case(seed, server):
    rng, files = random.Random(seed), {word: f"test_{word}_{seed}.py" for word in WORDS}
    for word, file in files.items():
        Path(file).write_text(TEST.format(word=word, decorator=rng.choice(["", "", "@pytest.mark.xfail"])))
    Path("checkpoint.json").write_text("{}")
    Path("pytest.ini").write_text("[pytest]\nprobe_model = model=py:support.fronts:current\n")
    trials = rng.choice([12, 24, 48])
    assert pytest.main([f"--probe-trials={trials}"]) == main(["accept", "probe-report/results.json", "base.json"]) == 0

    plants = {word: rng.choice(PLANTS) for word in rng.sample(WORDS, rng.choice([0, 1, 1, 2]))}
    Path("checkpoint.json").write_text(json.dumps({"plants": plants, "noise": seed + 1}))
    for word in (word for word, plant in plants.items() if plant == "lost"):
        Path(files[word]).unlink()
    options = rng.choice([{}, {"tolerance": 0.05}, {"direction": "steady"}, {"drift": 0.9}])
    flags = [f"--probe-{name}={value}" for name, value in options.items()]
    arguments, chosen = _selection(rng, files)
    spec, columns = _shipped(seed, server)
    arguments += [f"--probe-model=model={spec}", *(f"--probe-{name}={value}" for name, value in columns.items())]

    rerun = rng.choice([[], ["--reruns=2"]])
    status = pytest.main([*arguments, *flags, *rerun, "--probe-baseline=base.json", "--probe-report=gated"])
    pytest.main([*arguments, f"--probe-trials={trials}", "--probe-report=plain"])
    return {
        "case": f"seed {seed}: {plants} {arguments} {flags} {rerun}, {trials} trials",
        "planted": any(word in plants for word in chosen),
        "passed": {
            "pytest": status == 0,
            "results.json": read_results("gated/results.json").passed,
            "summary.md": "The gate passes" in Path("gated/summary.md").read_text(),
            "compare": main(["compare", "base.json", "plain/results.json", *flags]) == 0,
            "evaluate": _evaluate(spec, chosen, plants, options | columns),
        },
    }


if __name__ == "__main__":
    top = Path.cwd()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        gc.freeze()  # pytest collects garbage after every run
        (top / str(seed)).mkdir()
        os.chdir(top / str(seed))
        with Server(None) as server, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            answers = case(seed, server)
        print(json.dumps(answers))
