"""The scan in whole runs: its report, its commands, gates, merged jobs and training."""

import csv
import json
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

from latent_probes import evaluate, read_results
from latent_probes.gate.merge import merge_and_judge
from latent_probes.reports import markdown, terminal
from latent_probes.reports.summary import opening
from latent_probes.runner.scan import ScanJob
from latent_probes.stimuli import images
from latent_probes.training import ProbeMonitor
from support import numbered
from support.planted import found, world

SEARCH = {"probes": ["photos.retrieval"], "copies": "exact"}
MODEL = "py:support.planted:sees_exposure"
MODELS = ["sees_exposure", "ignores_exposure"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Twelve patterns under noise. A third of the photos are dark, and all have EXIF that must stay private."""
    root, rng, exif = tmp_path_factory.mktemp("photos"), np.random.RandomState(0), Image.Exif()
    exif.update({ExifTags.Base.Artist: "secret", ExifTags.Base.Model: "Cam 1"})
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
    patterns = rng.normal(0, 18, (12, 8, 8))
    for number in range(120):
        pixels = (128 + patterns[number % 12] + rng.normal(0, 22, (8, 8))) * (0.4 if rng.uniform() < 1 / 3 else 1)
        (root / f"c{number % 12}").mkdir(exist_ok=True)
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((32, 32), Image.Resampling.NEAREST)
        image.save(root / f"c{number % 12}/secret{number}.jpg", exif=exif, quality=95)
    return root


def opening_text(results):
    summary = opening(results)
    return " ".join([summary.headline, *summary.sentences])


def test_an_attribute_is_named_and_nothing_private_is_reported(folder, tmp_path):
    results = evaluate(MODEL, photos=folder, **SEARCH)
    assert found(results) == [("distraction", "brightness")] and "brightness" in opening_text(results)
    assert [step.flag for step in results.scan[0].steps] == ["--probe-changes dark", "--probe-by brightness"]
    report = results.save(tmp_path / "report").parent
    assert not any(b"secret" in file.read_bytes() for file in report.rglob("*.*")) and not results.pictures
    assert "--probe-show-photos" in (report / "index.html").read_text()
    stored = json.loads((report / "results.json").read_text())
    assert {"encoder", "kind", "name", "cost", "interval"} <= stored["scan"][0].keys()
    recalls = [
        float(row["recall@1"]) for row in csv.DictReader((report / "worst-classes.csv").read_text().splitlines())
    ]
    assert len(recalls) == 12 and recalls == sorted(recalls) and (report / "confused-pairs.csv").exists()


def test_each_photo_is_decoded_once_with_its_strips_and_not_at_all_when_cached(folder, monkeypatch, tmp_path):
    decoded, real = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda *file: decoded.append(file) or real(*file))
    options = {"photos": folder, "cache": tmp_path / "cache"} | SEARCH
    cold = evaluate(MODEL, **options)
    assert len(decoded) == 120
    assert evaluate(MODEL, **options).scan == cold.scan and len(decoded) == 120
    shown = evaluate(MODEL, show_photos=True, **options)
    assert all(panel.picture in shown.pictures for end in shown.scan[0].ends for panel in end.panels)


def test_photos_in_parquet_give_the_same_finding_and_attributes(folder, tmp_path):
    files = sorted(folder.glob("*/*"))
    columns = {"image": [file.read_bytes() for file in files], "label": [file.parent.name for file in files]}
    pq.write_table(pa.table(columns | {"embedding": [[0.0, 1.0]] * len(files)}), tmp_path / "photos.parquet")
    results = evaluate(MODEL, photos=tmp_path / "photos.parquet", by=["camera"], **SEARCH)
    assert found(results) == [("distraction", "brightness")]
    assert list(results.get("photos.retrieval").slices["camera"]) == ["Cam 1"]


def test_a_weak_spot_shows_no_value_of_its_column():
    photos = world(0, classes=10, photos=150)
    photos.plant((photos.columns["site"] == "secret-west")[:, None] * photos.rng.standard_normal((150, 64)), 0.2)
    results = photos.evaluate(show_photos=True)
    assert found(results) == [("weak", "site")] and "secret" not in results.model_dump_json()
    assert photos.columns["site"][int(results.scan[0].weak.which.split()[-1])] == "secret-west"


def test_a_baseline_holds_no_scan_and_gates_an_attribute_after_a_photo_is_lost(folder, tmp_path):
    rows = [{"path": str(file), "label": file.parent.name} for file in sorted(folder.glob("*/*"))]
    options = {"by": ["brightness"], "save_baseline": tmp_path / "baseline.json"} | SEARCH
    first = evaluate(MODEL, photos=rows, **options)
    assert first.scan[0].steps[-1].purpose == "fix" and len(first.get("photos.retrieval").slices["brightness"]) > 1
    baseline = read_results(options.pop("save_baseline"))
    assert not (baseline.scan or baseline.scans)
    later = evaluate(MODEL, photos=rows[1:], baseline=baseline, **options)
    assert later.passed and later.scan and later.comparison[0].change == "unchanged"


def test_the_findings_of_merged_jobs_stand_side_by_side(folder):
    follows, ignores = (evaluate(f"py:support.planted:{name}", photos=folder, **SEARCH) for name in MODELS)
    merged = merge_and_judge({"a": follows, "b": ignores, "again": follows})
    assert merged.scan == follows.scan and len(merged.scans) == 2
    (row,) = (line for line in markdown.render(merged).splitlines() if line.startswith("| Follows brightness"))
    assert row.split(" | ")[2] == "none" and "found no distraction" in " ".join(terminal.render(merged, 200))


def test_without_labels_the_report_says_so():
    rows = [{"image": numbered.photo(number)} for number in range(8)]
    model = numbered.looking_up(np.random.RandomState(0).standard_normal((256 * 256, 4)))
    results = evaluate(model, photos=rows, changes="flip", probes=["photos.retrieval", "photos.flip"], copies="exact")
    assert results.scan == [] and "The scan did not run: your photos have no labels." in markdown.render(results)


def test_training_scans_its_first_and_last_step_only(monkeypatch):
    scanned, real = [], ScanJob.run
    monkeypatch.setattr(ScanJob, "run", lambda job: scanned.append(job.encoder) or real(job))
    photos = world(1, classes=10, photos=100)
    effect, monitor = photos.along(photos.third()), ProbeMonitor(None, photos=photos.rows(), **SEARCH)
    for step in range(3):
        monitor.measure(numbered.looking_up(photos.vectors + step * effect), step)
    monitor.finish()
    monitor.finish()
    saved = read_results("probe-report/results.json")
    assert scanned == [scan.encoder for scan in saved.scans] == ["step-0", "step-2"]
    assert [finding.encoder for finding in saved.scan] == ["step-2"]


@pytest.mark.integration
def test_under_xdist_with_a_gate_each_encoder_is_scanned_once_and_the_commands_run(project, folder):
    models = [f"--probe-model={name}={MODEL}" for name in ("old", "new")]
    options = ["-m", "photos", f"--probe-photos={folder}", "--probe-show-photos", "--probe-against=old"]
    project.run(*models, *options, "-n", "2").expect(0)
    results = read_results(project.path / "probe-report/results.json")
    assert [scan.encoder for scan in results.scans] == ["old", "new"]
    assert found(results) == [("distraction", "brightness")] * 2
    for step, probe in zip(results.scan[0].steps, ["photos.dark", "confounder.brightness"], strict=True):
        project.cli(*shlex.split(step.command)[1:]).expect(0)
        assert read_results(project.path / "probe-report/results.json").get(probe)
