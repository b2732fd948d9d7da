import json
from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError
from regimes import labelled

from tercet.models.regimes import Labeller, fit_classifier
from tercet.models.regimes.novelty import flatten_probabilities
from tercet.models.regimes.sampling import blocked_folds, sample_windows
from tercet.models.regimes.windows import RaggedWindows
from tercet.schemas.errors import TercetError
from tercet.schemas.library.regimes import Classifier
from tercet.schemas.settings import Regimes

MEMBERS = ("hmm", "entropy", "dtw", "convolutions")


@cache
def alone(member):
    return fit_classifier(*labelled.windows(30, channels=2, lengths=(16, 25)), Regimes(regime_members=member))


@cache
def waves():
    return fit_classifier(*labelled.windows(60))


def right_and_stated(classifier, windows, labels):
    said = Labeller(classifier).probabilities(windows)
    assert said.sum(axis=1) == pytest.approx(1)
    return np.mean(np.array(classifier.labels)[said.argmax(axis=1)] == labels), said.max(axis=1).mean()


@pytest.mark.parametrize("member", MEMBERS)
def test_each_member_works_alone_and_whatever_the_batch(member):
    classifier = alone(member)
    (windows, labels) = labelled.windows(140, 1, channels=2, lengths=(16, 25))
    assert list(classifier.votes) == [member]
    assert right_and_stated(classifier, windows, labels)[0] > 0.75
    labeller = Labeller(Classifier.model_validate_json(classifier.model_dump_json()))
    singly = [labeller.probabilities([window])[0] for window in windows[120:]]
    assert (Labeller(classifier).probabilities(windows)[120:] == singly).all()


def test_the_stated_confidence_comes_true_on_a_hard_task():
    right, stated = right_and_stated(
        fit_classifier(*labelled.windows(220, noise=1.3)), *labelled.windows(1000, 1, noise=1.3)
    )
    assert 0.65 < right < 0.92
    assert stated == pytest.approx(right, abs=0.05)


def test_random_labels_get_about_the_base_rates():
    strays = []
    for seed in range(4):
        labels = np.random.default_rng(seed).permutation(["common"] * 45 + ["rare"] * 15)
        said = Labeller(fit_classifier(labelled.windows(60, seed)[0], labels)).probabilities(labelled.windows(50, 9)[0])
        strays.append(np.abs(said[:, 0] - 0.75).mean())
    assert np.mean(strays) < 0.03


def test_dtw_is_used_only_where_it_helps():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    placed = rng.standard_normal((60, 40)) + 3 * np.eye(40)[labels + 20] + 3 * np.eye(40)[labels + 30]
    louder = rng.standard_normal((60, 40)) * (1 + labels[:, None])
    settings = Regimes(regime_members="hmm,dtw")
    assert fit_classifier(placed, labels, settings).votes["dtw"].weight > 0.5
    assert fit_classifier(louder, labels, settings).dtw is None


def test_one_label_is_always_given():
    assert Labeller(fit_classifier([[1, 2, 3]], ["only"])).probabilities([[5], [6, 7]]).tolist() == [[1], [1]]


def test_constant_and_missing_channels_do_no_harm():
    def spoiled(count, seed):
        windows, labels = labelled.windows(count, seed)
        windows = [np.hstack([1e12 + 1e3 * own, 0 * own + 0.1, own * np.nan]) for own in windows]
        windows[0][3, 0] = np.nan
        return windows, labels

    assert right_and_stated(fit_classifier(*spoiled(20, 0)), *spoiled(40, 1))[0] > 0.9


@pytest.mark.parametrize("length", [1, 5])
def test_windows_that_are_all_alike_get_the_base_rates(length):
    said = Labeller(fit_classifier(np.ones((8, length)), "aabbbbbb")).probabilities([[1] * length, [1e99, -1e99]])
    assert said[0] == pytest.approx([0.25, 0.75], abs=0.01)
    assert said[1] == pytest.approx([0.5, 0.5], abs=0.03)  # it is novel


def test_a_label_with_one_window_is_still_learnt():
    windows, labels = labelled.windows(12)
    classifier = fit_classifier([*windows, np.full((20, 1), 9)], [*labels, "stuck"])
    assert classifier.check.windows == 12
    assert Labeller(classifier).probabilities([np.full(20, 9)]).argmax() == classifier.labels.index("stuck")


@pytest.mark.parametrize("member", ["", *MEMBERS])
def test_one_window_of_each_label_gives_labels_and_promises_little(member):
    windows = [np.arange(20), np.arange(20) % 2 * 9, -np.arange(20)]
    labels = ["rise", "buzz", "sink"]
    classifier = fit_classifier(windows, labels, Regimes(regime_members=member))
    right, stated = right_and_stated(classifier, np.array(windows) * 1.05, labels)
    assert (right, classifier.check) == (1, None)
    assert stated < 0.4


@pytest.mark.parametrize(
    "change", [lambda w: w + 20, lambda w: w * 100, lambda w: w * 0, lambda w: w + 3 * (-1) ** np.arange(20)[:, None]]
)
def test_a_window_unlike_any_that_was_learnt_is_novel_and_promises_little(change):
    labeller = Labeller(waves())
    windows = labelled.windows(100, 1)[0]
    usual, odd = (next(labeller.records(RaggedWindows.of(own), "0")) for own in (windows, map(change, windows)))
    assert sum(record["novel"] for record in usual) <= 1
    assert all(record["novel"] for record in odd)
    assert np.mean([record["confidence"] for record in odd]) < 0.55


def test_a_shape_that_was_never_learnt_is_novel_though_its_sizes_are_usual():
    hills = np.sin(np.linspace(0, [[3], [5]] * 10, 30)).swapaxes(0, 1) + np.random.default_rng(0).normal(
        0, 0.05, (20, 30, 1)
    )
    labeller = Labeller(fit_classifier(hills, "ab" * 10))
    assert (labeller.familiar_labels(RaggedWindows.of(hills[1::2, ::-1])) == -1).all()


def test_fading_keeps_the_label():
    said = np.array([[0.001, 0.998, 0.001], [0.9, 0.05, 0.05]])
    doubted, trusted = flatten_probabilities(said, np.array([True, False]))
    assert doubted[0] < doubted[1] < 0.45
    assert (trusted == said[1]).all()


@pytest.mark.parametrize(
    ("windows", "labels", "cause"),
    [
        ([], [], "no windows"),
        ([[1, 2]], "ab", "1 windows and 2 labels"),
        ([[1, 2], [[1, 2]]], "ab", "window 2 has 2 channels"),
        ([[1, 2], [1, np.inf]], "ab", "window 2 holds infinity"),
        ([["a"]], "a", "array of numbers"),
        ([np.zeros(20_001)], "a", "1 to 20,000 points"),
        (np.zeros((300, 2)), range(300), "300 different labels"),
    ],
)
def test_unusable_windows_are_refused(windows, labels, cause):
    with pytest.raises(TercetError, match=cause):
        fit_classifier(windows, labels)


def test_a_sample_is_bounded_and_keeps_rare_labels():
    sample = sample_windows(["common"] * 50_000 + ["rare"] * 30, 24, 1, 500, 0)
    assert np.bincount(sample.classes).tolist() == [470, 30]
    assert sample.base_rates[1] == pytest.approx(30 / 50_030)
    assert len(sample_windows(["a", "b"] * 2000, 10_000, 4, 2000, 0).rows) == 100


def test_blocked_folds_learn_from_nothing_that_they_overlap():
    ends = np.repeat(np.arange(300), 2)
    folds = blocked_folds(ends - 24, ends)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(600))
    assert {np.abs(ends[training, None] - ends[held_out]).min() for training, held_out in folds} == {24}


def arrays(document, path=()):
    for key, value in document.items():
        if isinstance(value, dict):
            yield from [(*path, key)] if "shape" in value else arrays(value, (*path, key))


@pytest.mark.parametrize("member", MEMBERS)
def test_every_stored_array_is_measured(member):
    stored = alone(member).model_dump_json()
    paths = list(arrays(json.loads(stored)))
    assert len(paths) > 1
    for path in paths:
        array = document = json.loads(stored)
        for key in path:
            array = array[key]
        array.update(shape=[0, *array["shape"][1:]], data="")
        with pytest.raises(ValidationError, match="shaped"):
            Classifier.model_validate(document)
