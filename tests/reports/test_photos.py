"""What a report says of the user's photos is what their figures show."""

import shlex

import numpy as np
import pytest
from PIL import Image

from latent_probes import evaluate, read_results
from latent_probes.reports import html, summary
from latent_probes.results.baseline import accept
from support import numbered
from support.numbered import clusters, looking_up, truth

LABELS = np.repeat(np.arange(18), 10)
IS_QUERY = np.tile(np.arange(10) >= 6, 18)
SPLIT = numbered.rows(LABELS, split=np.where(IS_QUERY, "query", "gallery"))


def opening_text(results):
    opening = summary.opening(results)
    return " ".join([opening.headline, *opening.sentences])


def with_dark(clean, dark):
    """A model with these vectors for the photos as they are, and those for the photos at half their brightness."""

    def vector(image):
        if image.size != (8, 8):
            return looking_up(clean)([image])[0]
        number, _, blue = image.getpixel((0, 0))
        return clean[number // 2] if blue > 150 else dark[number]

    return lambda images: np.array([vector(image) for image in images])


def darkened(models, count=120, **options):
    rows = [{"image": Image.new("RGB", (8, 8), (2 * i, 0, 200)), "label": f"c{i % 12}"} for i in range(count)]
    return evaluate(models, photos=rows, changes="dark=0.5", cache=False, **options)


@pytest.mark.parametrize(("dark_noise", "verdict"), [(1.6, "pass"), (9, "fail")])
def test_a_changed_query_is_judged_by_its_loss_and_no_figure_of_the_users_is_a_cannot(dark_noise, verdict):
    labels = np.arange(120) % 12
    model = with_dark(clean := clusters(labels, 1.6), clusters(labels, dark_noise))
    results = darkened(model, probes=["photos.retrieval", "photos.dark"], require="photos.dark")
    plain, recall = results.get("photos.retrieval"), truth(clean, labels)[0].mean()
    assert recall < 0.7 and results.get("photos.dark").verdict == verdict and results.passed == (verdict == "pass")
    assert f"{recall:.2f} ({plain.interval[0]:.2f} to {plain.interval[1]:.2f})" in opening_text(results)
    assert "cannot reliably" not in html.render(results, {})


def test_a_model_at_chance_does_not_pass_for_having_nothing_to_lose():
    noise = clusters(np.arange(120), 0)
    assert darkened(with_dark(noise, noise), probes=["photos.dark"]).results[0].verdict == "inconclusive"


def test_a_difference_on_one_probe_is_named_though_none_leads_overall():
    """Of 72 changed queries, the first model alone finds 23 and the second alone 7."""
    clean, index = clusters(np.arange(72) % 12, 0.1), np.arange(72)
    found = {"a": index < 32, "b": (index >= 23) & (index < 39)}
    models = {
        name: with_dark(clean, np.where(hit[:, None], clean, np.roll(clean, 1, 0))) for name, hit in found.items()
    }
    results = darkened(models, 72, probes=["photos.retrieval", "photos.dark", "photos.by_class"])
    assert [(lead.probe, lead.better) for lead in results.ranking + results.probe_leads] == [("photos.dark", "a")]
    assert "photos.dark" in opening_text(results) and "told apart" not in opening_text(results)


@pytest.fixture(scope="module")
def memoriser():
    """It orders the gallery for each query as the other does, and has learnt the labels of the gallery's photos."""
    vectors = clusters(LABELS, 1.6)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    learnt = np.eye(18)[LABELS] * ~IS_QUERY[:, None]
    return {"old": looking_up(np.hstack([vectors, 0 * learnt])), "new": looking_up(np.hstack([vectors, learnt]))}


def test_small_trials_use_only_the_queries_of_a_split(memoriser):
    results = evaluate(memoriser, photos=SPLIT, probes=["photos.by_class"])
    assert results.results[0].score == results.results[1].score and not results.ranking + results.probe_leads


def test_an_earlier_baselines_trials_of_the_gallery_still_gate_and_give_no_credit(memoriser):
    asked = {"probes": ["photos.by_class"], "cache": False}
    baseline = accept(evaluate(memoriser["old"], photos=numbered.rows(LABELS), **asked), None).baseline
    results = evaluate(
        memoriser | {"bad": looking_up(clusters(LABELS, 9, 50))}, photos=SPLIT, baseline=baseline, **asked
    )
    assert results.get("photos.by_class", "new").score > baseline.results[0].score + 0.1
    assert [c.word for c in results.comparison] == ["unchanged", "unchanged", "regressed"] and not results.ranking


@pytest.mark.parametrize(
    ("arguments", "runs"),
    [
        (["-m", "photos"], False),
        (["-k", "by_class and photos"], True),
        (["-m", "photos", "--probe-require=photos.by_class=0"], True),
    ],
)
def test_small_trials_run_only_when_named(project, arguments, runs):
    np.save(project.path / "m", clusters(LABELS, 1))
    project.run(
        *arguments, f"--probe-photos={numbered.saved(project.path / 'data', LABELS)}", numbered.model("m")
    ).expect(0)
    assert bool(read_results(project.path / "probe-report/results.json").get("photos.by_class")) == runs


@pytest.mark.integration
def test_where_the_run_cannot_tell_whether_to_reindex_it_gives_a_command_that_does(project):
    project.write(
        "turned.py",
        "import numpy as np\nfrom support.numbered import table_m\n\n\n"
        "def make():\n    return lambda images: (v := table_m()(images)) + 0.2 * np.roll(v, 1, axis=1)\n",
    )
    np.save(project.path / "m", clusters(LABELS, 0.3))
    run = ["-m", "photos", f"--probe-photos={numbered.saved(project.path / 'data', LABELS)}"]
    project.run(*run, numbered.model("m"), "--probe-save-baseline=base.json").expect(0)
    outcome = project.run(*run, "--probe-model=py:turned:make", "--probe-baseline=base.json").expect(0)
    results = read_results(project.path / "probe-report/results.json")
    assert 0.9 < results.drift[0].cosine < 0.99 and results.reindexing[0].needed is None
    assert "re-index:" not in outcome.text and "PATH" in summary.opening(results).next_step.line
    command = next(line for line in outcome.output.splitlines() if "-k photos.old_gallery" in line)
    project.cli(*shlex.split(command)[1:]).expect(0, "The old index can stay")
