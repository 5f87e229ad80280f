"""What the scan finds in vectors whose causes are known."""

import numpy as np
import pytest

from latent_probes import evaluate
from latent_probes.numerics.retrieval import AnswerKey
from latent_probes.scan import findings, search
from latent_probes.scan.contributions import answer_contributions
from latent_probes.scan.variables import column_variables
from support import numbered
from support.planted import found, world


@pytest.mark.parametrize("shape", [{}, {"classes": 3, "noise": 2.5}, {"classes": 6, "group_size": 3, "noise": 1.8}])
def test_a_planted_column_is_one_finding_at_about_its_cost(shape):
    photos = world(0, **shape)
    third = photos.third()
    photos.columns |= {"noisy_copy": third + photos.rng.normal(0, 0.3, 300), "scanner": third, "same": third * 7}
    results = photos.plant(photos.along(third), 0.08).evaluate()
    assert found(results) == [("distraction", "scanner")] and "same" in results.scan[0].alike
    assert results.scan[0].cost == pytest.approx(0.08, abs=0.025) and results.passed
    assert results.scan[0].interval[0] < results.scan[0].cost < results.scan[0].interval[1]


def test_the_simulations_shortcut_finds_what_a_run_does():
    photos = world(0, classes=15, photos=150, group_size=2)
    photos.columns["cause"] = third = photos.third()
    photos.plant(third[:, None] * photos.rng.standard_normal((150, 64)), 0.15)
    assert photos.mean_ap() == pytest.approx(numbered.truth(photos.vectors, photos.labels, photos.groups)[1].mean())
    (direct,), (of_run,) = photos.findings(), photos.evaluate().scan
    assert (direct.name, direct.cost) == (of_run.name, pytest.approx(of_run.cost, abs=1e-3))


def test_the_cost_is_the_gain_from_projecting_the_cause_out():
    photos = world(1)
    clean, third = photos.mean_ap(), photos.third()
    photos.vectors = np.column_stack([photos.vectors, 12 * third])
    (finding,) = photos.evaluate().scan
    assert finding.name is None and finding.cost == pytest.approx(clean - photos.mean_ap(), abs=0.015)
    low, high = ([int(panel.label.split()[-1]) for panel in end.panels] for end in finding.ends)
    assert len(low) == 6 and all(third[a] != third[b] for a, b in zip(low, high, strict=True))
    assert [panel.role for panel in finding.ends[0].panels] == [panel.role for panel in finding.ends[1].panels]


def test_a_column_that_only_goes_with_a_direction_does_not_name_it():
    photos = world(2)
    cause = photos.rng.standard_normal(300)
    photos.columns["loosely"] = cause + photos.rng.normal(0, 1.7, 300)
    assert found(photos.plant(photos.along(cause), 0.1).evaluate()) == [("distraction", None)]


def test_two_causes_are_two_findings_and_the_costlier_comes_first():
    photos = world(3)
    dose, maker = photos.rng.standard_normal(300), photos.rng.randint(4, size=300)
    photos.columns |= {"dose": [f"{value:.4f}".replace(".", ",") for value in dose], "maker": maker}
    photos.plant(photos.along(dose), 0.05).plant(photos.rng.standard_normal((4, 64))[maker], 0.2)
    results = photos.evaluate()
    assert found(results) == [("distraction", "maker"), ("distraction", "dose")]
    assert [[step.purpose for step in finding.steps] for finding in results.scan] == [["gate"], ["fix"]]


def test_a_weak_spot_has_the_figures_of_a_plain_comparison_within_classes():
    photos = world(4, classes=15)
    level = photos.rng.uniform(size=300)
    lowest = ((photos.labels[:, None] == photos.labels) & (level < level[:, None])).sum(axis=1) < 5
    photos.columns |= {"level": level, "about_level": level + photos.rng.normal(0, 0.2, 300)}
    clean = photos.mean_ap()
    photos.plant(lowest[:, None] * photos.rng.standard_normal((300, 64)), 0.15)
    results, precisions = photos.evaluate(), numbered.truth(photos.vectors, photos.labels)[1]
    assert found(results) == [("weak", "level")]
    weak, cost = results.scan[0].weak, results.scan[0].cost
    assert (weak.map, weak.rest) == pytest.approx((precisions[lowest].mean(), precisions[~lowest].mean()), abs=1e-3)
    assert cost == pytest.approx(clean - precisions.mean(), abs=0.02)


def test_a_photos_contribution_as_an_answer_is_what_the_queries_lose_without_it():
    labels, groups = np.arange(36) % 3, np.arange(36) // 2
    vectors = numbered.clusters(labels, 2, width=8)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    def total_precision(gallery):
        total = 0
        for query in range(20):
            searched = gallery[groups[gallery] != groups[query]]
            ranks = 1 + np.flatnonzero(
                labels[searched[np.argsort(-vectors[searched] @ vectors[query])]] == labels[query]
            )
            total += np.mean(np.arange(1, len(ranks) + 1) / ranks)
        return total

    every = np.arange(36)
    expected = [total_precision(every) - total_precision(np.delete(every, photo)) for photo in every]
    key = AnswerKey(labels[:20], labels, groups[:20], groups)
    assert answer_contributions(vectors[:20], vectors, key) == pytest.approx(expected)


def test_a_weak_spots_cost_counts_the_answers_that_the_sample_leaves_out(monkeypatch):
    monkeypatch.setattr(search, "MAX_SAMPLE", 450)
    photos, is_query = world(13, classes=15, photos=900), np.arange(900) < 150
    photos.columns = {"cause": (third := photos.third()), "split": np.where(is_query, "query", "gallery")}
    before = photos.evaluate().scans[0].classes
    photos.vectors += 2 * third[:, None] * photos.rng.standard_normal((900, 64))
    results = photos.evaluate()
    loss = np.mean([row.map for row in before]) - np.mean([row.map for row in results.scans[0].classes])
    assert found(results) == [("weak", "cause")] and results.scan[0].cost == pytest.approx(loss, rel=0.25)


def test_photos_that_are_only_further_from_their_class_are_no_weak_spot():
    photos = world(14, noise=0.3)
    photos.columns["cause"] = third = photos.third()
    photos.vectors += 0.3 * third[:, None] * photos.rng.standard_normal((300, 64))
    assert photos.mean_ap() > 0.999 and photos.evaluate().scan == []


def test_with_few_queries_in_a_class_the_gallerys_photos_help_to_find_a_weak_spot():
    photos = world(12, classes=40, photos=480)
    photos.columns |= {"cause": (third := photos.third()), "split": np.where(photos.groups < 120, "query", "gallery")}
    results = photos.plant(third[:, None] * photos.rng.standard_normal((480, 64)), 0.1).evaluate()
    assert found(results) == [("weak", "cause")] and results.get("photos.retrieval").gallery.queries == 120


def test_what_the_class_determines_is_no_finding_and_ids_are_passed_over():
    photos = world(5)
    precisions = numbered.truth(photos.vectors, photos.labels)[1]
    assert np.corrcoef(precisions, photos.columns["measured_hardness"])[0, 1] < -0.5  # a naive test would find it
    results = photos.evaluate()
    assert results.scan == [] and results.scans[0].passed_over == ["id", "uuid"]
    assert {"site", "measured_hardness", "brightness"} <= set(results.scans[0].tested)


def test_a_column_that_is_probably_a_group_gives_recall_with_and_without_it():
    photos = world(6, classes=5, group_size=5, noise=3)
    lesions, photos.groups = photos.groups, np.arange(300)
    photos.columns |= {"lesion": lesions, "class_number": photos.labels}
    results = photos.evaluate()
    (finding,) = results.scan
    assert {finding.name, *finding.alike} == {"lesion", "age"}
    hits = [numbered.truth(photos.vectors, photos.labels, groups)[0].mean() for groups in (None, lesions)]
    assert [finding.group.recall, finding.group.recall_without] == pytest.approx(hits, abs=1e-3)
    assert finding.name == "lesion" and finding.steps[0].flag == "--probe-column group=lesion"


@pytest.mark.parametrize("obstacle", ["a blank cell", "other groups"])
def test_no_flag_is_offered_for_a_column_that_cannot_be_the_group(obstacle):
    photos = world(6, classes=5, group_size=5, noise=3)
    lesions, photos.groups = [f"lesion-{group}" for group in photos.groups], np.arange(300)
    if obstacle == "a blank cell":
        lesions[7] = ""
    else:
        other = next(row for row in range(300) if photos.labels[row] == photos.labels[0] and lesions[row] != lesions[0])
        photos.groups[other] = 0
    photos.columns = {"lesion": lesions}
    (finding,) = photos.evaluate().scan
    assert finding.group and [(step.purpose, step.flag) for step in finding.steps] == [("group", "")]


def test_a_group_that_costs_nothing_is_no_finding():
    photos = world(6, classes=5, group_size=5, noise=0.3)
    photos.columns, photos.groups = {"lesion": photos.groups}, np.arange(300)
    assert photos.evaluate().scan == []


def test_a_column_within_classes_that_neighbours_share_by_chance_is_no_group():
    photos = world(7)
    photos.columns["batch"] = [f"{label}-{photos.rng.uniform() < 0.8}" for label in photos.labels]
    assert photos.evaluate().scan == []


@pytest.mark.parametrize(
    ("shape", "needs"), [({"photos": 24}, "queries,"), ({"photos": 60, "group_size": 6}, "groups,")]
)
def test_too_few_photos_or_groups_are_said_and_the_classes_are_still_listed(shape, needs):
    (summary,) = world(8, classes=3, **shape).evaluate().scans
    assert needs in summary.skipped and len(summary.classes) == 3


def test_the_worst_classes_and_pairs_match_a_plain_count():
    photos = world(9, classes=10, photos=100, noise=2.2)
    (summary,), (hits, precisions) = photos.evaluate().scans, numbered.truth(photos.vectors, photos.labels)
    expected = sorted((hits[photos.labels == c].mean(), precisions[photos.labels == c].mean(), c) for c in range(10))
    assert [row.label for row in summary.classes] == [f"c{label}" for _, _, label in expected]
    unit = photos.vectors / np.linalg.norm(photos.vectors, axis=1, keepdims=True)
    counts = np.zeros((10, 10), int)
    np.add.at(counts, (photos.labels, photos.labels[(unit @ unit.T - 2 * np.eye(100)).argmax(axis=1)]), 1)
    both_ways = np.triu(counts + counts.T, 1)
    assert [pair.misses for pair in summary.confused] == sorted(both_ways[both_ways > 0], reverse=True)
    assert all(both_ways[int(a[1]), int(b[1])] == pair.misses for pair in summary.confused for a, b in [pair.labels])


def test_the_order_of_the_rows_changes_no_finding():
    photos = world(10, photos=150, classes=15)
    photos.plant(photos.along(photos.third()), 0.15)
    forward, backward = (photos.evaluate(photos=photos.rows()[::step]).scan for step in (1, -1))
    assert len(forward) == len(backward) == 1 and forward[0].cost == pytest.approx(backward[0].cost, abs=2e-3)


@pytest.mark.parametrize(("width", "noise"), [(2, 0.3), (3, 0), (600, 1)])
def test_odd_vectors_and_cells_are_scanned(width, noise):
    labels = np.arange(48) % 4
    odd = {"huge": [1e308, -1e308, "inf", "", *np.linspace(0, 1, 44)], "blank": [""] * 48, "one": [1] * 48}
    model = numbered.looking_up(numbered.clusters(labels, noise, width))
    results = evaluate(model, photos=numbered.rows(labels, **odd), probes=["photos.retrieval"], copies="exact")
    assert results.scans[0].skipped == "" and results.scans[0].passed_over == ["blank", "one"]


def test_an_error_in_the_scan_is_said_without_its_message_and_fails_nothing(monkeypatch):
    monkeypatch.setattr(findings, "find_distractions", lambda *_: int("secret"))
    results = world(11, classes=4, photos=40).evaluate()
    assert results.passed and "ValueError" in results.scans[0].skipped and results.scans[0].classes
    assert "secret" not in results.model_dump_json()


@pytest.mark.parametrize(
    ("cells", "readings"),
    [
        (range(100), []),
        ([f"img{number}.png" for number in range(100)], []),
        (np.linspace(0, 1, 100), [True]),
        ([1, 2, "NA", ""] * 25, [False]),
        (list(range(20)) * 5, [True, False]),
    ],
)
def test_a_column_is_read_as_numbers_as_categories_or_not_at_all(cells, readings):
    assert [variable.is_numeric for variable in column_variables("x", list(map(str, cells)))] == readings
