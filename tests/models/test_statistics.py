import numpy as np
import pytest
from scipy import stats

from tercet.models.decisions.unanimous import joint_confidence
from tercet.models.statistics import (
    benjamini_hochberg,
    binomial_p_value,
    clopper_pearson_interval,
    effective_trials,
    independent_count,
)
from tercet.models.validation import PurgedFolds


def test_the_published_example_of_a_joint_decision():
    assert joint_confidence(0.5, [0.6, 0.7, 0.6]) == pytest.approx(0.84)


@pytest.mark.parametrize(("hits", "trials"), [(0, 9), (7, 10), (90, 150), (12, 12)])
def test_tests_and_intervals_equal_scipys(hits, trials):
    assert binomial_p_value(hits / trials, trials, 0.4) == pytest.approx(stats.binom.sf(hits - 1, trials, 0.4))
    assert clopper_pearson_interval(hits / trials, trials) == pytest.approx(
        tuple(stats.binomtest(hits, trials).proportion_ci())
    )


@pytest.mark.parametrize(
    ("p_values", "significant"),
    [([], []), ([0.04], [True]), ([0.04, 0.03], [True, True]), ([0.01, np.nan, 0.04], [True, False, False])],
)
def test_benjamini_hochberg_takes_any_number_of_tests(p_values, significant):
    assert benjamini_hochberg(np.array(p_values), 0.05).tolist() == significant


def test_overlapping_and_simultaneous_horizons_count_as_few():
    times = np.arange(100)
    assert independent_count(times, times + 1) == 100
    assert independent_count(times, times + 10) == 10
    assert independent_count(times.repeat(50), times.repeat(50) + 1) == 100


def test_intervals_keep_their_coverage_when_hits_come_in_runs():
    rng = np.random.default_rng(0)
    times = np.arange(2000)
    covered = 0
    for _ in range(200):
        hits = (rng.random(100) < 0.7).repeat(20)
        low, high = clopper_pearson_interval(hits.mean(), effective_trials(hits, times, times + 1))
        covered += low <= 0.7 <= high
    assert covered >= 180


@pytest.mark.parametrize("seed", range(5))
def test_no_horizon_crosses_from_a_fold_into_its_training_rows(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(0, 900, 600))
    untils = times + rng.integers(1, 12, 600)
    folds = PurgedFolds(times, untils)
    overlap = (times[:, None] < untils) & (times < untils[:, None])
    for fold in range(folds.count):
        left_out = folds.fold_of_row == fold
        training = folds.training(fold)
        assert left_out.any()
        assert training.mean() > 0.6
        assert not overlap[np.ix_(left_out, training)].any()
    for row, (first, stop) in enumerate(folds.purged_ranges()):
        assert not overlap[row, np.r_[:first, stop:600]].any()
