"""A map on an encoder's vectors, and `SPEC+FIX`."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from latent_probes import ProbeError, evaluate, load
from latent_probes.encoders.fix_file import read_origin
from latent_probes.encoders.views import MappedEncoder
from latent_probes.options.columns import columns_from
from support import numbered, tiny
from support.project import ROOT, changes

OLD_FIX = ROOT / "tests/formats/fix-0.3.0.safetensors"
COUNTED = """
import numpy as np


def make():
    with open("log", "a") as log:
        print("loaded", file=log)

    def embed(images):
        with open("log", "a") as log:
            print(*["image"] * len(images), file=log)
        return np.array([np.asarray(image.resize((4, 4))).ravel() - 127.5 for image in images])

    return embed
"""


def fix(file, width, seed=0, **changed):
    rng = np.random.default_rng(seed)
    stored = {"mean": rng.normal(0, 0.05, width), "matrix": rng.normal(size=(width, 7))} | changed
    save_file({key: value.astype(np.float32) for key, value in stored.items() if value is not None}, file)
    return lambda x: (y := (x - stored["mean"]) @ stored["matrix"]) / np.linalg.norm(y, axis=1, keepdims=True)


def test_a_fix_maps_image_and_text_vectors_from_the_bases_cache(tmp_path, images):
    tiny.tokenizer(folder := tiny.save(tiny.build("clip"), tmp_path / "m"))
    base, mapped = load(folder), fix(tmp_path / "fix.safetensors", 24)
    vectors, texts = base.embed(images), base.embed_text(["a star"])
    fixed = load(f"{folder}+{tmp_path / 'fix.safetensors'}")
    np.testing.assert_allclose(fixed.embed(images), mapped(vectors), atol=1e-5)
    np.testing.assert_allclose(fixed.embed_text(["a star"]), mapped(texts), atol=1e-5)
    assert fixed.forward_passes == 0 and not fixed.base.engine.is_loaded
    assert np.array_equal(fixed.patches(images), base.patches(images))


def test_fixes_go_on_a_checkpoint_and_on_each_other(tmp_path, images, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.save(tiny.build("dinov2"), tmp_path / "m")
    torch.save({"teacher": (tuned := tiny.build("dinov2", 1)).state_dict()}, "c.pt")
    first, second = fix("a.safetensors", 32), fix("b", 7)
    expected = second(first(tiny.own_vectors("dinov2", tuned, images)))
    np.testing.assert_allclose(load("./m+c.pt#teacher+a.safetensors+b").embed(images), expected, atol=1e-4)


def test_each_fix_has_its_own_fingerprint_and_memory(tmp_path):
    encoders = [load("py:support.faulty:watched")]
    for seed in (0, 1):
        fix(tmp_path / "fix", 8, seed)
        encoders.append(load(f"py:support.faulty:watched+{tmp_path / 'fix'}"))
    assert len({encoder.fingerprint for encoder in encoders} - {None}) == 3
    assert [encoder.remember(lambda n=n: n, "search") for n, encoder in enumerate(encoders)] == [0, 1, 2]
    assert load(f"py:support.toys:thumbnails+{tmp_path / 'fix'}").fingerprint is None


@pytest.mark.parametrize(
    ("base", "width", "changed", "phrase"),
    [
        ("pixels", 24, {}, "vectors of 24 numbers, and pixels gives 3072"),
        ("pixels", 3072, {"mean": None}, "no usable fix"),
        ("pixels", 3072, {"mean": np.zeros(5)}, "no usable fix"),
        ("pixels", 3072, {"mean": np.full(3072, np.nan)}, "no usable fix"),
        ("pixels", 3072, {"text_mean": np.zeros(5)}, "no usable fix"),
        ("pixels", 3072, {"matrix": np.zeros((3072, 4))}, "zero vector"),
        ("var", 12, {}, "the stand-in's codes change"),
    ],
)
def test_a_fix_that_cannot_be_used(base, width, changed, phrase, tmp_path, images):
    fix(tmp_path / "fix", width, **changed)
    with pytest.raises(ProbeError, match=phrase):
        load(f"{base}+{tmp_path / 'fix'}").embed(images)


def test_the_fix_that_release_0_3_0_wrote_loads_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors = numbered.clusters(numbered.SAMPLE_LABELS, 0.8)
    vectors[:, :4] += 8 * np.random.RandomState(1).standard_normal((160, 4))
    np.save("noisy", vectors)
    models = {"plain": (plain := "py:support.numbered:table_noisy"), "fixed": f"{plain}+{OLD_FIX}"}
    fixed, origin = load(models["fixed"]), read_origin(OLD_FIX)
    np.testing.assert_allclose(
        fixed.embed([numbered.photo(0)])[0, :4], [0.31431, -0.11494, -0.12712, -0.16269], atol=1e-4
    )
    assert (origin.version, origin.probes, origin.shrink, origin.text) == ("0.3.0", ["photos.retrieval"], 10, None)
    assert fixed.describe().notes == []
    photos = numbered.rows(numbered.SAMPLE_LABELS, group=numbered.SAMPLE_GROUPS)
    results = evaluate(models, probes=["photos.retrieval"], photos=photos, cache=False, against="plain")
    before, after = (results.get("photos.retrieval", name) for name in models)
    assert before.score == pytest.approx(0.475) and after.score > 0.9 and after.fitted_queries == 160
    assert results.comparison[0].change == "unchanged"  # a gain on the photos that it was fitted on proves nothing


def test_any_function_can_be_a_map(images):
    signs = MappedEncoder(base := load("pixels"), np.sign, spec="pixels:binary", key="binary")
    np.testing.assert_allclose(signs.embed(images), tiny.unit(torch.tensor(base.embed(images)).sign()), atol=1e-6)


def test_a_sweep_can_be_of_bases_or_of_fixes(tmp_path):
    for step in (2, 10):
        (tmp_path / f"step-{step}").mkdir()
        fix(tmp_path / f"fix-{step}", 8)
    for pattern, specs in [
        ("step-*+fix-2", ["step-2+fix-2", "step-10+fix-2"]),
        ("vit+fix-*", ["vit+fix-2", "vit+fix-10"]),
    ]:
        assert [column.spec for column in columns_from([pattern], tmp_path)] == specs


def test_fixed_columns_share_one_load_and_each_pass_and_are_gated(project):
    project.write("counted.py", COUNTED)
    fix(project.path / "same", 48, mean=np.zeros(48), matrix=np.eye(48))
    fix(project.path / "grey", 48, mean=np.zeros(48), matrix=np.eye(16).repeat(3, axis=0))
    selection, base = ["-m", "hue", "--probe-trials=12", "--probe-search=0"], "--probe-model=py:counted:make"
    project.run(*selection, base).expect(0)
    alone, passes = (project.path / "log").read_text().split(), project.results()["encoders"]["make"]["forward_passes"]
    (project.path / "log").unlink()

    project.run(*selection, f"{base}+same", base, f"{base}+grey", "--probe-against=make").expect(1)
    assert (project.path / "log").read_text().split() == alone and alone.count("loaded") == 1
    results = project.results()
    assert changes(results) == {("hue.transfer", "make+same"): "unchanged", ("hue.transfer", "make+grey"): "regressed"}
    assert sum(info["forward_passes"] for info in results["encoders"].values()) == passes
    assert results["encoders"]["make+grey"]["anchors"] != results["encoders"]["make"]["anchors"]
