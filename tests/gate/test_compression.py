"""`--probe-compress`, against plain NumPy."""

import numpy as np
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.encoders.views import compressed
from latent_probes.reports import markdown
from support import plain_search, searchers, toys
from support.project import QUICK, toy

WEIGHTS = np.random.default_rng(0).normal(size=(192, 256))
FORMS = [128, "int8", "binary"]


def projected(images):
    return np.array([np.asarray(image.resize((8, 8))).ravel() - 127.5 for image in images]) @ WEIGHTS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Classes that overlap, so that no form finds them all."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(1)
    for label, look in enumerate(rng.normal(0, 14, (8, 8, 8, 3))):
        for number, split in enumerate(["gallery", "query"] * 4):
            (file := root / split / f"c{label}/{number}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.clip(128 + look + rng.normal(0, 30, look.shape), 0, 255).astype("u1")).save(file)
    return root


@pytest.fixture(scope="module")
def asked(folder):
    return {"name": "m", "photos": folder, "probes": ["photos.retrieval"]}


@pytest.fixture(scope="module")
def results(asked):
    return evaluate(projected, compress=FORMS, **asked)


@pytest.mark.parametrize("ending", plain_search.FORMS)
def test_each_form_equals_plain_numpy(ending, folder, results):
    files = [sorted(folder.glob(f"{split}/*/*.png")) for split in ("query", "gallery")]
    vectors = [plain_search.FORMS[ending](projected(map(Image.open, some))) for some in files]
    labels = [np.array([file.parent.name for file in some]) for some in files]
    expected, luck = plain_search.mean_precision(*vectors, *labels)
    assert 0.3 < expected < 0.95
    assert results.metrics(f"m{ending}")["photos.retrieval/map"] == pytest.approx(expected, abs=1e-4 + 3 * luck)


def test_ties_between_signs_fall_either_way_and_no_other_order_changes():
    vectors = np.random.default_rng(0).normal(size=(200, 32))
    agreeing = (np.sign(vectors) @ np.sign(vectors).T)[0]
    stored = plain_search.unit(compressed(vectors, "binary"))
    order = np.argsort(-stored @ stored[0])
    assert (np.diff(agreeing[order]) <= 0).all()
    assert len(set(agreeing)) < 20 and len(set((stored @ stored[0]).round(6))) > 190


def test_the_forms_share_the_forward_passes(results, asked):
    passes = sum(info.forward_passes for info in results.encoders.values())
    assert passes == evaluate(projected, **asked).encoders["m"].forward_passes


def test_the_smallest_within_the_tolerances_is_named(results, asked):
    rows = [(row.encoder, row.bytes, row.within, row.smallest) for row in results.compression]
    assert rows == [("m:128", 512, False, False), ("m:int8", 256, True, True), ("m:binary", 32, False, False)]
    assert results.passed and "at 256 bytes a vector instead of 1,024" in markdown.render(results)
    lenient = evaluate(projected, compress=FORMS, tolerance=0.9, **asked)
    assert [row.encoder for row in lenient.compression if row.smallest] == ["m:binary"]


def test_they_fail_no_gate_and_join_no_baseline(results, asked):
    gated = evaluate(projected, compress=[1, 999], baseline=results, require={"photos.retrieval": 0.3}, **asked)
    assert gated.passed and [comparison.encoder for comparison in gated.comparison] == ["m"]
    assert gated.get("photos.retrieval", "m:1").score < 0.3
    assert "only 256 dimensions" in gated.encoders["m:999"].reason


def test_signs_that_are_all_alike_do_not_fail_the_run(asked):
    results = evaluate(lambda images: np.abs(projected(images)), compress="binary", **asked)
    assert results.passed and [row.within for row in results.compression] == [False]


def test_a_bias_that_changes_is_named_and_the_command_passes(project):
    """The first three numbers are the colour, so the shape is lost."""
    flags = [toy("colour_and_shape", "m"), "--probe-compress=3,int8", "--probe-require=analogy.colour"]
    project.run(*QUICK, *flags).expect(0, "within the tolerances is m:int8")
    cut, _ = project.results()["compression"]
    assert not cut["within"] and {shift["probe"] for shift in cut["shifts"]} == {"analogy.colour"}
    assert 'id="compression"' in project.report_text()


@pytest.mark.parametrize("form", ["0", "int4", "1.5"])
def test_an_unknown_form_is_refused(form):
    with pytest.raises(ProbeError, match="int8, binary or a number of dimensions"):
        evaluate(toys.thumbnails(), compress=form)


@pytest.mark.parametrize("word", ["u1", "i1", "u2", "i4", "u8"])
def test_packed_bits_are_never_silently_scored_as_numbers(word, asked):
    with pytest.raises(ProbeError, match="unpackbits"):
        evaluate(lambda images: np.packbits(projected(images) > 0, axis=1).view(word), **asked)


def test_signs_are_not_taken_for_packed_bits(asked, results):
    assert not evaluate(lambda images: np.sign(projected(images)), **asked).run.notes and not results.run.notes


def test_a_form_that_keeps_the_score_and_shifts_the_share_is_outside():
    """As signs, the three numbers of the colour weigh little beside the 144 of the shape."""
    results = evaluate(toys.colour_and_shape(), probes=["analogy.colour"], compress="binary", search=0)
    (row,) = results.compression
    assert row.within is False and "share" in [shift.change.name for shift in row.shifts]


def test_a_size_that_rests_on_few_photos_says_so(asked):
    def warned(**options):
        return "too few to rule out" in markdown.render(evaluate(projected, compress=["int8"], **options))

    assert warned(**asked) and not warned(photos=searchers.rows(81), probes=["photos.retrieval"])
