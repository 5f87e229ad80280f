"""The embedding cache: what its keys cover, and right results when it is damaged, full, shared or read-only."""

import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate, load
from latent_probes.encoders.cache import Cache
from latent_probes.probe import built_in_probes
from support import tiny, toys
from support.project import QUICK, Project, cells, faulty
from support.running import run_here

WATCHED = (*QUICK, "--probe-trials=12", faulty("watched"))


def passes(project, folder="probe-report"):
    return sum(info["forward_passes"] for info in project.results(folder)["encoders"].values())


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("expected"))
    project.run(*WATCHED, "--probe-cache=off").expect(0)
    assert not (project.path / ".cache").exists()
    return cells(project.results())


def watched(cache):
    return evaluate("py:support.faulty:watched", probes=["analogy.colour"], trials=12, search=0, cache=cache)


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    """A cache's folder, and the results of the run that filled it."""
    folder = tmp_path_factory.mktemp("filled")
    return folder, watched(folder)


@pytest.mark.integration
def test_a_second_run_needs_no_forward_pass_and_no_torch(project):
    arguments = [
        "run",
        "-m",
        "analogy",
        "--probe-trials=12",
        f"--probe-model={tiny.save(tiny.build('vit'), project.path / 'm')}",
    ]
    run_here(project, *arguments[1:], "--probe-device=cpu", "--probe-cache=.cache").expect(0)
    first = project.results()
    assert 48 < passes(project) <= 100
    assert not {"torch", "transformers", "sklearn", "hypothesis"} & project.imported(*arguments, "--probe-device=cpu")
    assert passes(project) == 0 and project.results()["results"] == first["results"]


def test_the_studys_probes_stay_within_650_forward_passes_at_12_trials_whatever_the_searches_do():
    later = ("texture.", "word.", "binding.", "rotation.", "text.")
    probes = [probe for name, probe in built_in_probes().items() if not name.startswith(later)]
    study_images = 13 + 12 + 30
    searches = 40 * sum(probe.search is not None for probe in probes)
    results = evaluate(toys.local_patches(), probes=probes, trials=12, search=0)
    sampled = results.encoders["model"].forward_passes - 4  # the anchors are the study's
    assert sampled + study_images + searches <= 650


def test_the_key_covers_the_readout_and_the_preprocessing(tmp_path, images):
    folder = tiny.save(tiny.build("dinov2"), tmp_path / "m")
    usual = load(folder).embed(images)
    assert not np.allclose(load(folder, readout="mean").embed(images), usual)
    processor = tiny.processor()
    processor.image_mean = [0, 0, 0]
    processor.save_pretrained(folder)
    assert not np.allclose(load(folder).embed(images), usual)


def test_python_models_are_kept_across_runs_only_with_a_fingerprint(images):
    for spec, kept in [("py:support.toys:thumbnails", False), ("py:support.faulty:watched", True)]:
        load(spec).embed(images)
        second = load(spec)
        second.embed(images)
        assert (second.forward_passes == 0) == kept


def test_a_remembered_search_is_for_one_seed_and_budget_only():
    for options in [{"search": 8}, {"search": 20}, {"search": 20, "seed": 1}, {"search": 8}]:
        options |= {"probes": ["spatial.invariance"], "trials": 1}
        cached, fresh = (evaluate("py:support.faulty:watched", cache=cache, **options) for cache in (None, False))
        assert cached.searches == fresh.searches


def test_non_finite_output_is_never_cached(images):
    many = [images[0].rotate(angle) for angle in range(1, 9)]
    for _ in range(2):
        with pytest.raises(ProbeError, match="non-finite"):
            load("py:support.faulty:nan_later").embed([*many, *images, *(image.rotate(90) for image in many)])


def test_one_models_weights_are_held_at_a_time(project):
    project.write(
        "heavy.py",
        "import weakref\nfrom support.faulty import Watched\nalive = weakref.WeakSet()\n"
        "def make():\n    assert not alive\n    alive.add(model := Watched())\n    return model\n",
    )
    project.run(*QUICK, *(f"--probe-model={name}=py:heavy:make" for name in "abc")).expect(0, "3 passed")


@pytest.mark.integration
def test_four_processes_share_one_cache(project, expected):
    with ThreadPoolExecutor(4) as pool:
        for run in pool.map(lambda i: project.run(*WATCHED, f"--probe-report={i}", "--probe-batch-size=1"), range(4)):
            run.expect(0)
    assert all(cells(project.results(str(i))) == expected for i in range(4))
    project.run(*WATCHED).expect(0)
    assert passes(project) == 0


def scramble(file):
    data = np.frombuffer(file.read_bytes(), np.uint8).copy()
    data[np.random.default_rng(0).integers(100, len(data), 300)] ^= 0x41
    file.write_bytes(data.tobytes())


def swap_entries(file):
    with sqlite3.connect(file) as db:
        db.execute("UPDATE arrays SET (checksum, data) = (SELECT checksum, data FROM arrays LIMIT 1)")
    db.close()


@pytest.mark.parametrize(
    "damage",
    [scramble, swap_entries, lambda f: f.write_text("junk" * 99), lambda f: f.write_bytes(f.read_bytes()[:20000])],
    ids=["scrambled", "swapped", "junk", "truncated"],
)
def test_a_corrupt_cache_gives_right_results(filled_cache, damage, tmp_path):
    folder, expected = filled_cache
    copy = shutil.copytree(folder, tmp_path / "copy")
    damage(next(copy.iterdir()))
    results = watched(copy)
    assert results.results == expected.results
    assert sum(info.forward_passes for info in results.encoders.values()) > 0


def test_any_damage_to_the_file_is_a_miss_and_never_a_wrong_value(tmp_path):
    entries = {f"key {i}": np.full(20, i) for i in range(60)}
    (cache := Cache(tmp_path)).put(entries)
    cache.close()
    whole, misses = cache.file.read_bytes(), 0
    for seed in range(200):
        data = bytearray(whole)
        for place, value in np.random.default_rng(seed).integers(0, [len(data), 256], (20, 2)).tolist():
            data[place] = value
        cache.clear()
        cache.file.write_bytes(data)
        cache = Cache(tmp_path)
        for key, value in entries.items():
            misses += (found := cache.get(key)) is None
            assert found is None or np.array_equal(found, value)
        cache.close()
    assert misses


@pytest.mark.integration
def test_a_cache_that_cannot_be_written_gives_right_results_and_says_so(project, expected):
    project.write("file", "")
    project.run(*WATCHED, "--probe-cache=file/cache").expect(0, "cache cannot be written")
    assert cells(project.results()) == expected


def test_a_read_only_cache_still_answers(tmp_path, monkeypatch):
    Cache(tmp_path).put({"old": np.ones(3)})
    connect = sqlite3.connect  # file modes would not stop root
    monkeypatch.setattr(sqlite3, "connect", lambda file, **more: connect(f"file:{file}?mode=ro", uri=True, **more))
    (cache := Cache(tmp_path)).put({"new": np.zeros(3)})
    assert (cache.get("old").sum(), cache.get("new").sum()) == (3, 0) and "cannot be written" in cache.trouble


def file_size_limit(size):
    """No file can grow past this, as on a full disk."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.integration
def test_a_full_disk_gives_right_results_or_a_clear_error(project, expected):
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.run(*WATCHED, **file_size_limit(40_000)).expect(0, "cache cannot be written")
    assert cells(project.results()) == expected
    before = project.results()
    project.run(*WATCHED, **file_size_limit(3_000)).expect(1, "Cannot write", "Free some space", "pass 1.00")
    assert project.results() == before


def test_the_least_recently_used_entries_leave_at_the_limit(tmp_path):
    cache = Cache(tmp_path, limit=10**6)
    for i in range(40):
        cache.put({str(i): np.full(10_000, i)})
        assert cache.get("0") is not None and cache.usage()[1] <= 10**6
    assert cache.has("39") and not cache.has("1")


def test_the_cache_command_shows_and_clears_only_its_own(project):
    cache = Cache(project.path / ".cache")
    cache.put({str(number): np.ones(3) for number in range(60)})
    cache.close()
    mine = project.write(".cache/mine.txt", "mine")
    project.cli("cache", "--probe-cache-limit=2GB").expect(0, "60 entries", "of at most 2000 MB")
    project.cli("cache", "clear").expect(0, "Removed 60 entries")
    assert list(mine.parent.iterdir()) == [mine]


def test_a_new_cache_folder_is_private(tmp_path):
    Cache(tmp_path / "new").put({"key": np.zeros(1)})
    assert (tmp_path / "new").stat().st_mode & 0o077 == 0
