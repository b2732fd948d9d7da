"""Fitting a window classifier and applying it: accuracy, calibration, novelty, sampling and storage."""

import json
from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError
from regimes import labelled

from tercet.models.regimes import Labeller, fit_classifier
from tercet.models.regimes.classifier import NOVEL
from tercet.models.regimes.novelty import flatten_probabilities
from tercet.models.regimes.sampling import blocked_folds, sample_windows
from tercet.models.regimes.windows import RaggedWindows
from tercet.schemas.errors import TercetError
from tercet.schemas.library.regimes import Classifier
from tercet.schemas.settings import Regimes

MEMBERS = ("hmm", "entropy", "dtw", "convolutions")


@cache
def single_member_classifier(member):
    return fit_classifier(*labelled.windows(30, channels=2, lengths=(16, 25)), Regimes(regime_members=member))


@cache
def wave_classifier():
    return fit_classifier(*labelled.windows(60))


def accuracy_and_confidence(classifier, windows, labels):
    probabilities = Labeller(classifier).probabilities(windows)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    predicted = np.array(classifier.labels)[probabilities.argmax(axis=1)]
    return np.mean(predicted == labels), probabilities.max(axis=1).mean()


@pytest.mark.parametrize("member", MEMBERS)
def test_each_member_works_alone_and_does_not_depend_on_batching(member):
    classifier = single_member_classifier(member)
    windows, labels = labelled.windows(140, 1, channels=2, lengths=(16, 25))
    assert list(classifier.votes) == [member]
    assert accuracy_and_confidence(classifier, windows, labels)[0] > 0.75
    labeller = Labeller(Classifier.model_validate_json(classifier.model_dump_json()))
    one_by_one = [labeller.probabilities([window])[0] for window in windows[120:]]
    assert (Labeller(classifier).probabilities(windows)[120:] == one_by_one).all()


def test_the_confidence_is_calibrated_on_a_hard_task():
    classifier = fit_classifier(*labelled.windows(220, noise=1.3))
    accuracy, confidence = accuracy_and_confidence(classifier, *labelled.windows(1000, 1, noise=1.3))
    assert 0.65 < accuracy < 0.92
    assert confidence == pytest.approx(accuracy, abs=0.05)


def test_random_labels_get_about_the_base_rates():
    errors = []
    for seed in range(4):
        labels = np.random.default_rng(seed).permutation(["common"] * 45 + ["rare"] * 15)
        training, _ = labelled.windows(60, seed)
        new, _ = labelled.windows(50, seed=9)
        probabilities = Labeller(fit_classifier(training, labels)).probabilities(new)
        errors.append(np.abs(probabilities[:, 0] - 0.75).mean())
    assert np.mean(errors) < 0.03


def test_dtw_is_used_only_where_it_helps():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    differ_by_position = rng.standard_normal((60, 40)) + 3 * np.eye(40)[labels + 20] + 3 * np.eye(40)[labels + 30]
    differ_by_variance = rng.standard_normal((60, 40)) * (1 + labels[:, None])
    settings = Regimes(regime_members="hmm,dtw")
    assert fit_classifier(differ_by_position, labels, settings).votes["dtw"].weight > 0.5
    assert fit_classifier(differ_by_variance, labels, settings).dtw is None


def test_a_classifier_with_one_label_always_gives_it():
    assert Labeller(fit_classifier([[1, 2, 3]], ["only"])).probabilities([[5], [6, 7]]).tolist() == [[1], [1]]


def test_constant_and_missing_channels_do_no_harm():
    def with_bad_channels(count, seed):
        windows, labels = labelled.windows(count, seed)
        windows = [np.hstack([1e12 + 1e3 * window, 0 * window + 0.1, window * np.nan]) for window in windows]
        windows[0][3, 0] = np.nan
        return windows, labels

    assert accuracy_and_confidence(fit_classifier(*with_bad_channels(20, 0)), *with_bad_channels(40, 1))[0] > 0.9


@pytest.mark.parametrize("length", [1, 5])
def test_windows_that_are_all_alike_get_the_base_rates(length):
    labeller = Labeller(fit_classifier(np.ones((8, length)), "aabbbbbb"))
    probabilities = labeller.probabilities([[1] * length, [1e99, -1e99]])
    assert probabilities[0] == pytest.approx([0.25, 0.75], abs=0.01)
    assert probabilities[1] == pytest.approx([0.5, 0.5], abs=0.03)  # it is novel


def test_a_label_with_one_window_is_still_learnt():
    windows, labels = labelled.windows(12)
    classifier = fit_classifier([*windows, np.full((20, 1), 9)], [*labels, "stuck"])
    assert classifier.check.windows == 12
    assert Labeller(classifier).probabilities([np.full(20, 9)]).argmax() == classifier.labels.index("stuck")


@pytest.mark.parametrize("member", ["", *MEMBERS])
def test_one_window_of_each_label_gives_labels_with_low_confidence(member):
    windows = [np.arange(20), np.arange(20) % 2 * 9, -np.arange(20)]
    labels = ["rise", "buzz", "sink"]
    classifier = fit_classifier(windows, labels, Regimes(regime_members=member))
    accuracy, confidence = accuracy_and_confidence(classifier, np.array(windows) * 1.05, labels)
    assert (accuracy, classifier.check) == (1, None)
    assert confidence < 0.4


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda window: window + 20, id="shifted"),
        pytest.param(lambda window: window * 100, id="scaled"),
        pytest.param(lambda window: window * 0, id="stuck"),
        pytest.param(lambda window: window + 3 * (-1) ** np.arange(20)[:, None], id="rough"),
    ],
)
def test_a_window_unlike_any_that_was_learnt_is_novel_and_has_low_confidence(change):
    labeller = Labeller(wave_classifier())
    windows, _ = labelled.windows(100, seed=1)
    (usual,) = labeller.records(RaggedWindows.of(windows), ["value"])
    (odd,) = labeller.records(RaggedWindows.of(map(change, windows)), ["value"])
    assert sum(record["novel"] for record in usual) <= 1
    assert all(record["novel"] for record in odd)
    assert np.mean([record["confidence"] for record in odd]) < 0.55


def test_a_shape_that_was_never_learnt_is_novel_though_its_sizes_are_usual():
    noise = np.random.default_rng(0).normal(0, 0.05, (20, 30, 1))
    hills = np.sin(np.linspace(0, [[3], [5]] * 10, 30)).swapaxes(0, 1) + noise
    labeller = Labeller(fit_classifier(hills, "ab" * 10))
    reversed_hills = RaggedWindows.of(hills[1::2, ::-1])
    assert (labeller.predict(reversed_hills) == NOVEL).all()


def test_flattening_keeps_the_label():
    probabilities = np.array([[0.001, 0.998, 0.001], [0.9, 0.05, 0.05]])
    flattened, unchanged = flatten_probabilities(probabilities, np.array([True, False]))
    assert flattened[0] < flattened[1] < 0.45
    assert (unchanged == probabilities[1]).all()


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
    sample = sample_windows(["common"] * 50_000 + ["rare"] * 30, length=24, channels=1, max_windows=500, seed=0)
    assert np.bincount(sample.classes).tolist() == [470, 30]
    assert sample.base_rates[1] == pytest.approx(30 / 50_030)
    large = sample_windows(["a", "b"] * 2000, length=10_000, channels=4, max_windows=2000, seed=0)
    assert len(large.rows) == 100


def test_blocked_folds_purge_overlapping_windows():
    ends = np.repeat(np.arange(300), 2)
    folds = blocked_folds(ends - 24, ends)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(600))
    assert {np.abs(ends[training, None] - ends[held_out]).min() for training, held_out in folds} == {24}


def array_paths(document, path=()):
    """Yields the keys that lead to each array in a stored model."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from [(*path, key)] if "shape" in value else array_paths(value, (*path, key))


@pytest.mark.parametrize("member", MEMBERS)
def test_the_shape_of_every_stored_array_is_validated(member):
    stored = single_member_classifier(member).model_dump_json()
    paths = list(array_paths(json.loads(stored)))
    assert len(paths) > 1
    for path in paths:
        document = json.loads(stored)
        array = document
        for key in path:
            array = array[key]
        array.update(shape=[0, *array["shape"][1:]], data="")
        with pytest.raises(ValidationError, match="shaped"):
            Classifier.model_validate(document)
