"""`texture.cue_conflict`, on made-up images whose left half is the shape and whose right half is the texture."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.data.cue_conflicts import CLASSES, class_of, conflict_grids
from latent_probes.reports import terminal
from support.project import toy, verdicts

PROBE = "texture.cue_conflict"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("conflicts"), np.random.default_rng(0)
    for shape, number, texture, kind in product(range(16), range(1, 11), range(16), range(1, 4)):
        if rng.random() < 0.17:
            (root / CLASSES[shape]).mkdir(exist_ok=True)
            pixels = np.array([[[shape, number, 0], [texture, kind, 0]]], np.uint8)
            Image.fromarray(pixels).save(
                root / CLASSES[shape] / f"{CLASSES[shape]}{number}-{CLASSES[texture]}{kind}.png"
            )
    return root


def weighing(weight_of_shape):
    def embed(images):
        classes = np.array([np.asarray(image.resize((2, 1)))[0, :, 0] % 16 for image in images])
        weights = np.array([[weight_of_shape(shape)] for shape in classes[:, 0]])
        return np.eye(16)[classes[:, 0]] * weights + np.eye(16)[classes[:, 1]] * (1 - weights)

    return embed


def by_shape():
    return weighing(lambda shape: 0.8)


class Naming:
    """With a text tower. `named` gives the class whose vector a class's caption gets."""

    def __init__(self, embed, named=lambda index: index):
        self.embed, self.named = embed, named

    def embed_text(self, texts):
        return np.eye(16)[[self.named(CLASSES.index(text.split()[-1][:-1])) for text in texts]]


def measured(model, folder, **options):
    return evaluate(model, probes=[PROBE], cue_conflict=folder, cache="off", **options)


def test_the_sample_is_balanced_and_no_source_is_in_two_trials(folder):
    grids = conflict_grids(folder, 0)
    images = [image for grid in grids for image in grid.stimuli]
    assert len(grids) == 24 and all(class_of(image.shape) != class_of(image.texture) for image in images)
    assert set(Counter(image.shape for image in images).values()) == {2}
    assert len({image.texture for image in images}) == 48
    shapes = Counter(class_of(image.shape) for image in images)
    assert len(shapes) == 16 and max(shapes.values()) - min(shapes.values()) <= 6
    assert grids == conflict_grids(folder, 0) != conflict_grids(folder, 1)


def test_a_toy_that_goes_by_shape_passes_and_one_that_goes_by_texture_fails_the_gate(folder):
    results = measured({"shape": by_shape(), "texture": weighing(lambda shape: 0.2)}, folder, against="shape")
    assert [(r.verdict, len(r.figures), r.twin_of) for r in results.results] == [
        ("pass", 1, "texture.shape"),
        ("fail", 1, "texture.shape"),
    ]
    assert [row.change for row in results.comparison] == ["regressed"]
    assert results.results[0].grows_with is None and not results.pictures


def test_shape_bias_counts_only_the_decisions_for_the_shape_or_the_texture(folder):
    """Classes 0 to 7 are seen by their shape. The captions of classes from 4 on are mixed up."""
    named = [0, 1, 2, 3, *range(5, 16), 4]
    results = measured(Naming(weighing(lambda shape: 0.8 if shape < 8 else 0.2), named.__getitem__), folder)
    votes = Counter()
    for image in (image for grid in conflict_grids(folder, 0) for image in grid.stimuli):
        shape, texture = (CLASSES.index(class_of(source)) for source in (image.shape, image.texture))
        decision = named.index(shape if shape < 8 else texture)
        votes.update(shape=decision == shape, texture=decision == texture)
    bias = results.results[0].figure("shape_bias")
    assert 0 < votes.total() < 72 and bias.value == pytest.approx(votes["shape"] / votes.total(), abs=1e-5)
    assert any(trial.figures["shape_bias"][1] == 0 for trial in results.results[0].trials)
    assert f"shape bias {bias.value:.2f}" in " ".join(terminal.render(results, 200))


def test_a_wrong_folder_is_refused_with_the_remedy(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "cat.png")
    for path, cause in [(tmp_path / "none", "is not a folder"), (tmp_path, "holds no image with a name such as")]:
        with pytest.raises(ProbeError, match=f"{cause}.*style-transfer-preprocessed-512"):
            measured("pixels", path)
    Image.new("RGB", (8, 8)).save(tmp_path / "cat1-dog2.png")
    with pytest.raises(ProbeError, match="no two shapes"):
        measured("pixels", tmp_path)


def test_the_flag_adds_its_row(project, folder):
    options = ["-m", "texture", "--probe-search=0", "--probe-trials=2", "--probe-photo-trials=2"]
    project.run(toy("thumbnails"), *options, f"--probe-cue-conflict={folder}").expect(0)
    assert {row for row, _ in verdicts(project.results())} == {"texture.shape", PROBE}
