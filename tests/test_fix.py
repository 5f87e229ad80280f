"""`fix` finds a gain that is there, claims none that is not, and keeps what it fits on apart from what proves it."""

import os
import shlex

import numpy as np
import pytest
from safetensors.numpy import load_file

from latent_probes import Grid, Probe, ProbeError, evaluate, fix, load
from latent_probes.encoders.fix_file import read_origin
from latent_probes.fixing import proof
from latent_probes.measures import Invariance, Matching
from latent_probes.reports import terminal
from latent_probes.stimuli import Shape
from latent_probes.stimuli.images import pixel_digest
from support import fixable, numbered, photos, searchers, toys
from support.project import ROOT

SEARCH = {"probes": ["photos.retrieval"], "cache": False}
LABELS = np.arange(160) % 8
SPLIT = np.where(np.arange(160) // 8 % 2, "query", "gallery")
RUNS = int(os.environ.get("LATENT_PROBES_CASES", "100"))


def two_lines(file, vectors):
    stored = load_file(file)
    fixed = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) - stored["mean"]) @ stored["matrix"]
    return fixed / np.linalg.norm(fixed, axis=1, keepdims=True)


def mark(number):
    return pixel_digest(numbered.photo(number))[:16]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("v", fixable.swamped(LABELS))
    return "py:support.numbered:table_v"


def test_it_is_fitted_on_the_gallery_and_proved_on_the_queries(here):
    found = fix(here, photos=numbered.rows(LABELS, split=SPLIT), output="fix.safetensors", **SEARCH)
    asking, vectors = SPLIT == "query", np.load("v.npy")

    def recall(unit):
        return np.mean(LABELS[~asking][(unit[asking] @ unit[~asking].T).argmax(axis=1)] == LABELS[asking])

    plain, line = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), found.ledger[0]
    assert [line.before, line.after] == pytest.approx([recall(plain), recall(two_lines("fix.safetensors", vectors))])
    assert found.proven and line.after > line.before + 0.3 and not line.cross_validated
    assert set(read_origin(found.file).photos) == set(map(mark, np.flatnonzero(~asking)))
    images = [numbered.photo(number) for number in range(9)]
    np.testing.assert_allclose(
        load(f"{here}+fix.safetensors").embed(images), two_lines(found.file, vectors[:9]), atol=1e-5
    )
    assert "no new forward pass" in str(found) and "cross-validated" not in str(found)


def test_few_photos_are_cross_validated_with_groups_copies_and_changed_versions_on_one_side(here, monkeypatch):
    rows = numbered.rows(LABELS, group=np.arange(160) % 80)
    rows += [rows[0] | {"group": "8"}]  # a copy ties two groups together
    blind_to, held_out = proof.Proof._blind_to, []

    def watched(self, items):
        fix = blind_to(self, items)
        (seen,) = [key for key, known in self._maps.items() if known is fix]
        held_out.append({photo for item in items for photo in item.photos})
        assert held_out[-1].isdisjoint(photo for item in seen for photo in item.photos)
        return fix

    monkeypatch.setattr(proof.Proof, "_blind_to", watched)
    found = fix(here, photos=rows, probes=["photos.flip", "photos.retrieval"], changes="flip")
    for fold in held_out:
        assert all((mark(number) in fold) == (mark(number + 80) in fold) for number in range(80))
        assert (mark(0) in fold) == (mark(8) in fold)
    assert len(set().union(*held_out)) == 160 and [line.trials for line in found.ledger] == [79] * 4
    assert found.proven and "cross-validated. The saved map was then fitted on all of them" in str(found)


def test_a_later_run_says_which_queries_were_fitted_on_and_notes_other_weights(here):
    rows = numbered.rows(LABELS, split=SPLIT)
    fix(here, photos=rows, output="fix.safetensors", **SEARCH)
    models = {"plain": here, "fixed": f"{here}+fix.safetensors"}
    fair, flattered = (evaluate(models, photos=some, **SEARCH) for some in (rows, numbered.rows(LABELS)))
    assert fair.ranking[0].better == "fixed" and "fitted on" not in " ".join(terminal.render(fair, 999))
    assert flattered.ranking == [] and "was fitted on 80 of the photos" in " ".join(terminal.render(flattered, 999))
    np.save("w", fixable.swamped(LABELS, seed=1)), np.save("narrow", np.load("v.npy")[:, :8])
    assert "fitted on other weights" in load("py:support.numbered:table_w+fix.safetensors").describe().notes[0]
    with pytest.raises(ProbeError, match="a fix for vectors of 24 numbers"):
        load("py:support.numbered:table_narrow+fix.safetensors").embed([Shape().draw()])


def test_a_confounder_and_a_changed_query_can_be_fixed():
    rows = searchers.rows(16)
    found = fix(searchers.follows_tint(), photos=rows, by="site", probes=["confounder.site"])
    assert found.proven and found.ledger[0].after > 0.9 > 0.6 > found.ledger[0].before
    assert [(line.probe, line.fitted) for line in found.ledger[1:]] == [("photos.retrieval", False)] * 2
    split = [row | {"split": ["query", "gallery"][i // 2 % 2]} for i, row in enumerate(rows)]
    found = fix(fixable.thrown_by_the_dark(), photos=split, changes="dark", probes=["photos.dark"])
    assert found.proven and found.ledger[0].after > 0.9 and len(found.origin.photos) == 48


@pytest.mark.parametrize("probe", ["dim.retrieval", "dim.invariance"])
def test_pairs_can_be_fixed(tmp_path, probe):
    for number in range(40):
        for side, gain in [("before", 1), ("after", 0.5)]:
            photos.photo(tmp_path / side / f"{number}.png", number, gain=gain)
    found = fix(fixable.thrown_by_the_dark(), pairs={"dim": tmp_path}, probes=[probe])
    assert found.proven and found.ledger[0].cross_validated and found.ledger[0].after > 0.7


def test_a_drawn_probe_is_fitted_on_trials_that_no_run_uses_and_its_cost_is_given():
    seen = []

    def trial(rng):
        seen.append(grid := fixable.resized(rng))
        return grid

    own = Probe("size.invariance", trial=trial, measure=Invariance())
    found = fix(fixable.minds_size(), probes=[own], also=["text.count", "clusters.by_class"], trials=16)
    proved, fitted = seen[:16], seen[16:]
    assert proved == own.sample(0, 16) and not set(fitted) & {
        grid for seed in range(9) for grid in own.sample(seed, 48)
    }
    assert (found.ledger[0].probe, found.ledger[0].outcome) == ("size.invariance", "gain")
    assert found.ledger[0].before == evaluate(fixable.minds_size(), probes=[own], trials=16).results[0].score
    assert found.ledger[1].probe == "clusters.by_class" and "text.count is not measured" in found.notes[0]
    assert "says nothing about photos. Give --probe-photos" in str(found) and found.origin.photos == []


def test_a_twin_is_given_beside_its_drawing_and_can_be_fixed_itself():
    rows, twin = searchers.rows(10), "lighting.transfer_on_photos"
    drawn = fix(fixable.minds_size(), probes=["spatial.invariance"], photos=rows, trials=8, photo_trials=8)
    assert {line.probe for line in drawn.ledger if not line.fitted} == {
        "spatial.invariance_on_photos",
        "photos.retrieval",
    }
    found = fix(fixable.barely_sees_the_dark(), probes=[twin], photos=rows)
    assert found.proven and found.ledger[0].cross_validated and found.ledger[-1].cross_validated
    assert set(found.origin.photos) == {pixel_digest(row["image"])[:16] for row in rows}


def test_trials_that_repeat_their_images_are_not_fitted_and_proved_on_alike():
    few = [Shape(kind, size=size) for kind in ("star", "cross", "square") for size in (60, 120)]
    own = Probe("few.images", trial=lambda rng: Grid([rng.pick(few, 2), rng.pick(few, 2)]), measure=Matching())
    with pytest.raises(ProbeError, match="independent trials to prove a fix on"):
        fix(toys.thumbnails(), probes=[own])


def writes_a_file_on_shuffled_labels(seed):
    rng = np.random.RandomState(seed)
    labels = rng.choice(4, 80, p=[[0.25] * 4, [0.7, 0.1, 0.1, 0.1]][seed % 2])
    columns = {"split": SPLIT[:80]} if seed % 4 > 1 else {}
    model = numbered.looking_up(fixable.swamped(labels, seed))
    return fix(model, photos=numbered.rows(rng.permutation(labels), **columns), **SEARCH).proven


def writes_a_file_when_colour_blind(seed):
    return fix(fixable.colour_blind(), probes=["hue.transfer"], seed=seed, trials=24, cache=False).proven


def covers_the_gain_on_fresh_queries(seed):
    """The truth is the exported map's gain for 2,000 new queries of the same photos."""
    labels, fresh = np.arange(2096) % 6, slice(96, None)
    vectors, split = fixable.swamped(labels, seed, noise=1.0), np.where(np.arange(96) // 6 % 2, "query", "gallery")
    columns, searched = ({"split": split}, np.flatnonzero(split == "gallery")) if seed % 2 else ({}, np.arange(96))
    found = fix(numbered.looking_up(vectors), photos=numbered.rows(labels[:96], **columns), **SEARCH)
    plain = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    fixed = (plain - found.mean) @ found.matrix

    def recall(rows):
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return np.mean(labels[searched][(rows[fresh] @ rows[searched].T).argmax(axis=1)] == labels[fresh])

    return found.ledger[0].interval[0] <= recall(fixed) - recall(plain) <= found.ledger[0].interval[1]


def test_no_gain_is_claimed_where_there_is_none():
    assert not any(map(writes_a_file_on_shuffled_labels, range(4))) and not writes_a_file_when_colour_blind(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("happens", "least", "most"),
    [
        (writes_a_file_on_shuffled_labels, 0, 0.05),
        (writes_a_file_when_colour_blind, 0, 0.05),
        (covers_the_gain_on_fresh_queries, 0.9, 1),
    ],
)
def test_over_many_seeds(happens, least, most):
    share = np.mean([happens(seed) for seed in range(RUNS)])
    print(f"{happens.__name__}: {share:.3f} of {RUNS}")
    assert least <= share <= most


def test_a_rise_to_the_level_of_a_guess_is_no_gain():
    """It sees only where the object is, and some noise. Shrinking that away leaves a coin toss."""
    found = fix(fixable.sees_only_the_place(), probes=["spatial.invariance"])
    assert found.ledger[0].outcome == "guess" and not found.proven
    with pytest.raises(ProbeError, match="no proven gain"):
        found.save("never.safetensors")


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [
        ("pixels", {"probes": ["heatmap.confined"]}, "Confinement, offers nothing to fit on"),
        ("pixels", {"probes": ["photos.zero_shot"], "photos": numbered.rows(LABELS)}, "offers nothing to fit on"),
        ("pixels", {"probes": ["hue.transfre"]}, "Did you mean 'hue.transfer'"),
        ("pixels", {"probes": []}, "No probe was named"),
        ("pixels", {"probes": ["hue.transfer"], "against": "x"}, "no option 'against'"),
        (
            "pixels",
            {"probes": ["hue.transfer"], "output": ROOT / "README.md"},
            "is not a fix, so it is not overwritten",
        ),
        ("pixels", {**SEARCH, "photos": numbered.rows([0, 0, 1, 1])}, "it takes 8"),
        ("var", {"probes": ["hue.transfer"]}, "is a tokenizer"),
    ],
)
def test_what_cannot_be_fixed_is_refused_with_the_reason(model, options, phrase):
    with pytest.raises(ProbeError, match=phrase):
        fix(model, **options)


OWN = """
import pytest
from latent_probes import Probe
from latent_probes.measures import Invariance
from support.fixable import resized

SIZE = Probe("size.invariance", trial=resized, measure=Invariance())

@pytest.mark.probe(SIZE)
def test_size(encoder, probe):
    probe.assert_passes(encoder)

@pytest.mark.probe("inline.size")
def test_inline(encoder, probe):
    probe.invariance(encoder, resized)
"""


def test_a_failing_cell_gives_the_command_that_fixes_it(project):
    project.write("test_size.py", OWN)
    model = "--probe-model=py:support.fixable:minds_size"
    output = project.run("-m", "size", model).expect(0, "A linear map may fix size.invariance").output
    (command,) = [line for line in output.splitlines() if "latent-probes fix" in line]
    assert command.strip() in (project.path / "probe-report/index.html").read_text()
    cheap = ["--probe-trials=12", "-m", "spatial"]
    project.cli(*shlex.split(command)[1:], *cheap).expect(0, "The fix improves size.invariance", "elsewhere: spatial")
    project.run("-m", "size", f"{model}+fix.safetensors", "--probe-require=size.invariance").expect(0)

    before = (project.path / "fix.safetensors").read_bytes()
    again = ["--probe-model=py:support.toys:noise", "-o", "fix.safetensors", "--probe-trials=12"]
    project.cli("fix", "size.invariance", *again).expect(1, "No fix is written", "another encoder", "left as it is")
    project.cli("fix", "inline.size", *again).expect(2, "Make it a Probe value")
    assert (project.path / "fix.safetensors").read_bytes() == before
