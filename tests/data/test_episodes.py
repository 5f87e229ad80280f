"""The small trials of `photos.by_class`."""

from dataclasses import replace

import pytest

from latent_probes import evaluate
from latent_probes.data.dataset import shuffled
from latent_probes.data.episodes import cut_episodes
from latent_probes.data.reading import read_dataset
from support import numbered, photos, toys
from support.layouts import (
    episodes_of,
    fill,
    gallery_of,
    notes_of,
)


@pytest.mark.parametrize("rare", [1, 2, 9])
def test_a_rare_class_starves_no_other_and_is_named(tmp_path, rare):
    cut = episodes_of(fill(tmp_path, a=30, b=30, c=30, rare=rare), count=12)
    assert len(cut.trials) == 12 and "'rare'" in notes_of(cut)
    assert len(gallery_of(tmp_path).queries) == 90 + (rare if rare > 1 else 0)


def test_classes_of_about_one_size_give_full_episodes_only(tmp_path):
    assert [len(trial.labels) for trial in episodes_of(fill(tmp_path, a=6, b=6, c=8, d=8)).trials] == [8] * 3


def test_a_group_is_never_its_own_neighbour_nor_in_two_trials(tmp_path):
    """Each patient's two photos are all but equal, and the labels mean nothing."""
    rows = ["path,label,patient"]
    for patient in range(96):
        for shot, gain in enumerate([1, 0.99]):
            photos.photo(tmp_path / f"{patient}-{shot}.png", patient, gain=gain)
            rows.append(f"{patient}-{shot}.png,{'ab'[patient % 2]},{patient}")
    (tmp_path / "photos.csv").write_text("\n".join(rows))
    groups = [group for episode in episodes_of(tmp_path / "photos.csv").trials for group in episode.groups]
    assert len(groups) == len(set(groups)) == 96
    (result,) = evaluate(toys.thumbnails(), probes=["photos.by_class"], photos=tmp_path / "photos.csv").results
    assert result.verdict == "fail"


def test_classes_whose_names_differ_only_in_case_keep_the_seeded_order():
    """Such folders tie in the episode's shuffle, and the order of a set, which varies by process, must not decide."""
    dataset = read_dataset([(numbered.photo(n), n % 4) for n in range(8)])
    records = [replace(record, label=["cat", "Cat", "CAT", "cAt"][int(record.label)]) for record in dataset.records]
    for seed in range(3):
        (episode,) = cut_episodes(replace(dataset, records=records), count=1, seed=seed).trials
        assert list(episode.labels[::2]) == list(dict.fromkeys(record.label for record in shuffled(records, seed)))
