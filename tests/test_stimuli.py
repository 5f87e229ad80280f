import io
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from latent_probes import ProbeError
from latent_probes.encoders.cache import digest
from latent_probes.probe import built_in_probes
from latent_probes.runner.catalogue import RESERVED
from latent_probes.stimuli import cifar as loader
from latent_probes.stimuli import study
from latent_probes.stimuli.images import pixel_digest
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from latent_probes.stimuli.trials import grid_from_json, grid_to_json

BUILT_IN = built_in_probes()
LATER = ["texture.shape", "word.invariance", "rotation.invariance", "binding.colour"]
LATER += ["text.colour", "text.count", "text.binding", "text.position"]
SCENES = study.COLOUR.pool + study.COUNTING.pool + study.LIGHTING.pool


def ink_of(scene):
    bands = zip(scene.draw().split(), scene.background, strict=True)
    return np.logical_or.reduce([np.asarray(band) != level for band, level in bands])


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_the_studys_stimuli_pixel_for_pixel(scene, reference):
    expected = Image.open(reference / "study/stimuli" / f"{scene.name.replace(' ', '-')}.png").convert("RGB")
    assert np.array_equal(scene.draw(), expected)


def test_the_sample_changes_only_with_its_version():
    first = [BUILT_IN[name] for name in RESERVED if name in BUILT_IN]
    pixels = [[pixel_digest(s.draw()) for t in probe.sample(0, 3) for s in t.stimuli] for probe in first]
    assert (SAMPLER_VERSION, digest(pixels)) == (1, "ccabed9fe15d40142ee4586459bbbb92")


def test_so_do_the_later_probes_samples():
    trials = [trial for name in LATER for trial in BUILT_IN[name].sample(0, 3)]
    drawn = [([pixel_digest(s.draw()) for s in t.stimuli], getattr(t, "wordings", None)) for t in trials]
    assert (SAMPLER_VERSION, digest(drawn)) == (1, "0d29e5a37bbba5867192d3cc6f3fa206")


@pytest.mark.parametrize("name", LATER)
def test_their_drawings_stay_inside_the_crop(name):
    for scene in (scene for trial in BUILT_IN[name].sample(0, 48) for scene in trial.stimuli):
        ink = ink_of(scene)
        assert ink[14:-14, 14:-14].sum() == ink.sum() > 0


@pytest.mark.parametrize("probe", BUILT_IN.values(), ids=BUILT_IN)
def test_trials_differ_and_hold_no_image_twice(probe):
    trials = probe.sample(0, 48)
    assert len(set(trials)) == 48
    assert all(len({pixel_digest(s.draw()) for s in trial.stimuli}) == len(trial.stimuli) for trial in trials)


@pytest.mark.parametrize("name", ["counting.transfer", "counting.equal_area"])
def test_dots_never_touch_or_leave_the_crop(name):
    for scene in (scene for trial in BUILT_IN[name].sample(0, 48) for scene in trial.stimuli):
        ink = ink_of(scene)
        assert ndimage.label(ink)[1] == len(scene.dots) and ink[14:-14, 14:-14].sum() == ink.sum()


@pytest.mark.parametrize("name", ["hue.transfer", "counting.equal_area", "lighting.transfer", *LATER[:4]])
def test_a_grid_survives_being_saved(name):
    (grid,) = BUILT_IN[name].sample(0, 1)
    assert grid_from_json(grid_to_json(grid)) == grid


def test_cifar_is_read_from_the_hubs_parquet_layout(cifar, tmp_path):
    import pyarrow
    import pyarrow.parquet

    names = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    photos, rows = loader.study_photos(cifar), []
    for name, images in photos.items():
        for image in [images[0].rotate(90), *images]:
            image.save(file := io.BytesIO(), "PNG")
            rows.append({"img": {"bytes": file.getvalue(), "path": None}, "label": names.index(name)})
    (parquet := tmp_path / loader.PARQUET).parent.mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), parquet)
    for source in (parquet, tmp_path):
        read = loader.study_photos(source)
        assert all(np.array_equal(read[name], photos[name]) for name in photos)


def test_a_recompressed_cifar_is_refused(cifar, tmp_path):
    for name, images in loader.study_photos(cifar).items():
        (tmp_path / name).mkdir()
        for i, image in enumerate(images):
            image.save(tmp_path / name / f"{i}.{'jpg' if (name, i) == ('cat', 0) else 'png'}")
    with pytest.raises(ProbeError, match=r"1 of cat.*JPEG"):
        loader.study_photos(tmp_path)


def test_another_file_is_no_cifar(tmp_path):
    with pytest.raises(ProbeError, match="is not CIFAR-10's test parquet"):
        loader.study_photos(shutil.copyfile(__file__, tmp_path / "x.parquet"))
