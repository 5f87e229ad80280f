"""A command replaces only files that it wrote, and none that it reads."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from latent_probes import ProbeError, evaluate, fix, load, read_results
from latent_probes.cli import main
from latent_probes.fixing.result import require_replaceable
from latent_probes.stimuli.study import ANCHORS
from latent_probes.training import ProbeMonitor
from support.project import QUICK, ROOT

FEW = {"probes": ["analogy.colour"], "trials": 2, "search": 0}
RECORD = Path("report/.latent-probes.json")
FAILING = "py:support.toys:shape_only"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("latent_probes.reports.figures._png", lambda block: np.frombuffer(b"an image", "u1"))


@pytest.fixture(scope="module")
def results():
    """Two encoders, so that the report has a figure."""
    return evaluate({"pixels": "pixels", "other": FAILING}, cache=False, **FEW)


@pytest.fixture(scope="module")
def without_figures():
    return evaluate("pixels", cache=False, **FEW | {"seed": 1})


def snapshot():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file() and "cache" not in file.parts}


@pytest.mark.parametrize("earlier", ["no report", "a report", "a report without its record"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("figures/heatmap.png", "mine"),
        ("figures/profiles.png", "mine"),
        ("summary.md", "# Week 12\n\nWe tried latent-probes."),
        ("index.html", "<a href='probes/'>The latent-probes report</a>"),
        ("results.json", '{"schema": 1, "accuracy": 0.91}'),
        ("matrix.csv", "kind,probe\nmine,1"),
    ],
)
def test_a_report_leaves_the_users_files(results, earlier, name, text):
    if earlier != "no report":
        results.save("report")
    if "without" in earlier:
        RECORD.unlink()
    (file := Path("report", name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    before = snapshot()
    with pytest.raises(ProbeError, match=f"{file.name} was not written by a report"):
        results.save("report")
    assert snapshot() == before


def add_conclusions(name):
    with Path("report", name).open("ab") as file:
        file.write(b"My conclusions.")


@pytest.mark.parametrize("has_record", [True, False], ids=["with its record", "as a CI artifact"])
@pytest.mark.parametrize("name", ["summary.md", "index.html", "matrix.csv", "benchmark.json", "figures/profiles.png"])
def test_a_file_that_the_user_added_to_is_refused(results, name, has_record):
    results.save("report")
    if not has_record:
        RECORD.unlink()
    add_conclusions(name)
    before = snapshot()
    with pytest.raises(ProbeError, match="has been edited"):
        results.save("report")
    assert snapshot() == before


def as_an_earlier_release_left_it(results):
    results.save("report")
    for file in (RECORD, Path("report/benchmark.json")):
        file.unlink()
    page = Path("report/index.html")
    page.write_bytes(page.read_bytes().rpartition(b"<!--")[0])


@pytest.mark.parametrize("name", ["summary.md", "index.html", "matrix.csv", "results.json"])
def test_a_report_with_no_record_at_all_is_replaced_and_backed_up_once(results, without_figures, name, capsys):
    as_an_earlier_release_left_it(results)
    add_conclusions(name)
    edited = Path("report", name).read_bytes()
    Path(f"report/.{name}.bak").write_text("an earlier backup")
    without_figures.save("report")
    assert Path(f"report/.{name}-2.bak").read_bytes() == edited and f".{name}-2.bak" in capsys.readouterr().err
    assert Path(f"report/.{name}.bak").read_text() == "an earlier backup"
    assert not Path("report/figures/profiles.png").exists()
    files = snapshot().keys()
    without_figures.save("report")
    assert snapshot().keys() == files


@pytest.mark.parametrize("record", ["kept", "dropped", "of another report", "damaged"])
def test_a_report_folder_is_reused_and_loses_its_stale_figures(results, without_figures, record):
    without_figures.save("other")
    results.save("report")
    assert Path("report/figures/profiles.png").exists()
    Path("report/junit.xml").write_text("not ours")
    if record != "kept":
        RECORD.unlink()
    if record == "of another report":
        shutil.copy("other/.latent-probes.json", RECORD)
    if record == "damaged":
        RECORD.write_text("{")
    without_figures.save("report")
    assert not list(Path("report/figures").iterdir()) and Path("report/junit.xml").exists()
    assert not list(Path("report").glob(".*.bak"))


@pytest.mark.parametrize("sample", ["1-results.json", "1-0.2.0-results.json", "1-0.3.0-results.json"])
def test_an_earlier_releases_results_are_replaced_but_no_baseline(results, sample):
    Path("report").mkdir()
    shutil.copy(ROOT / "tests/formats" / sample, "report/results.json")
    results.save("report")
    shutil.copy(ROOT / "tests/formats" / sample.replace("results", "baseline"), "report/results.json")
    with pytest.raises(ProbeError, match="would be overwritten"):
        results.save("report")


def test_rendering_a_baseline_in_place_does_not_make_it_the_reports_own(results):
    Path("report").mkdir()
    shutil.copy(ROOT / "tests/formats/1-baseline.json", "report/results.json")
    assert main(["report", "report", "-o", "report"]) == 0
    with pytest.raises(ProbeError, match="would be overwritten"):
        results.save("report")


def test_no_front_writes_its_report_over_its_baseline(results):
    results.save("report")
    Path("link.json").symlink_to("report/results.json")
    before = snapshot()
    with pytest.raises(ProbeError, match="is the baseline"):
        evaluate("pixels", baseline="link.json", **FEW).save("report")
    with pytest.raises(ProbeError, match="is the baseline"):
        ProbeMonitor(None, baseline="link.json", report="report")
    assert snapshot() == before


@pytest.mark.parametrize("more", [[], ["--replace"]])
@pytest.mark.parametrize(
    "files",
    [["base.json", "report/results.json"], ["report/results.json", "./report/results.json"], ["base.json", "mine.csv"]],
    ids=["swapped", "the same", "another file"],
)
def test_accept_writes_only_to_a_baseline(results, files, more):
    results.save("report")
    Path("mine.csv").write_text("path,label")
    assert main(["accept", "report/results.json", "base.json"]) == 0
    before = snapshot()
    assert main(["accept", *files, *more]) == 2 and snapshot() == before


def test_a_damaged_baseline_can_be_replaced(results):
    results.save("report")
    Path("base.json").write_bytes((ROOT / "tests/formats/1-baseline.json").read_bytes()[:500])
    assert [main(["accept", "report/results.json", "base.json", *more]) for more in ([], ["--replace"])] == [2, 0]


def test_a_saved_baseline_may_be_the_runs_own_but_no_other_input(results):
    evaluate("pixels", save_baseline="base.json", **FEW)
    evaluate("pixels", baseline="base.json", save_baseline="base.json", **FEW)
    results.save("report")
    before = snapshot()
    with pytest.raises(ProbeError, match="not a baseline"):
        evaluate("pixels", save_baseline="report/results.json", **FEW)
    with pytest.raises(ProbeError, match="part of the model"):
        evaluate(f"{FAILING}(calibration='base.json')", save_baseline="base.json", **FEW)
    with pytest.raises(ProbeError, match=r"own summary\.md"):
        evaluate("pixels", save_baseline="probe-report/summary.md", **FEW)
    assert snapshot() == before and read_results("base.json").results


def identity_map(file):
    size = load(FAILING).embed([ANCHORS[0].draw()]).shape[1]
    save_file({"mean": np.zeros(size, "float32"), "matrix": np.eye(size, dtype="float32")}, file)


@pytest.mark.parametrize("given", [str, load], ids=["SPEC", "encoder"])
def test_a_fix_never_replaces_one_that_the_model_has(given):
    for name in ("fix.safetensors", "fix-2.safetensors"):
        identity_map(name)
    with pytest.raises(ProbeError, match=r"part of the model.*fix-3\.safetensors"):
        fix(given(f"{FAILING}+fix.safetensors+fix-2.safetensors"), probes=["analogy.colour"], output="fix.safetensors")


def test_a_fix_replaces_an_earlier_fix_but_no_map_of_the_users():
    require_replaceable(ROOT / "tests/formats/fix-0.3.0.safetensors", {})
    identity_map("mine.safetensors")
    with pytest.raises(ProbeError, match="not overwritten"):
        require_replaceable(Path("mine.safetensors"), {})


def test_the_suggested_fix_has_a_free_name(project):
    identity_map(project.path / "fix.safetensors")
    project.run(*QUICK, "--probe-trials=4", f"--probe-model={FAILING}+fix.safetensors").expect(0)
    assert shlex.split(project.results()["results"][0]["fix"])[-2:] == ["-o", "fix-2.safetensors"]
