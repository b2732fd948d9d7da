"""Scores the warnings of a backtest by episodes, beside a plain threshold on the present value."""

import numpy as np

from ..models.decisions.episodes import EpisodeScorer
from ..models.decisions.outcomes import CROSSED, Examples, furthest_column
from ..models.history import History
from ..reports.warnings import WarningTrace
from ..schemas.episodes import MissedEpisode, ThresholdScore, WarningFindings
from ..schemas.time import from_us
from .walk_forward import BacktestRun
from .warning_threshold import covered_months

_THRESHOLDS = (0.9, 0.7, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)
_MAX_MISSED = 100
_LIFTED_REASONS = ("", "below_confidence", "no_proven_skill", "drifted")  # the others hold at any threshold


def score_episodes(run: BacktestRun, history: History) -> tuple[WarningFindings, WarningTrace]:
    """What a backtest found about its episodes, and a series to draw them on."""
    scorer = episode_scorer(run, history)
    return _score_warnings(run, scorer), _trace(run, scorer, history)


def episode_scorer(run: BacktestRun, history: History) -> EpisodeScorer:
    """A scorer of warnings at the closes that the backtest tested."""
    job = run.job
    bars = history.bars
    is_tested = (bars.end_us > run.split_us) & np.isin(bars.series, np.unique(run.closes.series))
    months = covered_months(bars[is_tested], job.layout) * (run.sample.share_of_time if run.sample else 1)
    return EpisodeScorer(run.examples, bars, job.question, job.layout.layers.step.us, months)


def warnings_made(run: BacktestRun) -> np.ndarray:
    """Whether each tested close got a warning."""
    return run.called & (run.decisions.outcome == CROSSED)


def crossing_probabilities(run: BacktestRun) -> np.ndarray:
    """The probability of a crossing at each tested close. NaN where no threshold would have given a warning."""
    return np.where(np.isin(run.reasons, _LIFTED_REASONS), run.decisions.probabilities[:, CROSSED], np.nan)


def nearness(examples: Examples, sign: int) -> np.ndarray:
    """The score of a plain threshold: how near the present value is to the level, with 0 on it.

    Series with different levels may be of different sizes, so each is then measured in its standard deviations.
    """
    references = examples.windows.reference
    distances = sign * (references - examples.levels)
    if not np.ptp(examples.levels):
        return distances
    _, series, counts = np.unique(examples.windows.series, return_inverse=True, return_counts=True)
    offsets = references - (np.bincount(series, references) / counts)[series]
    deviations = np.sqrt(np.bincount(series, np.square(offsets)) / counts)
    return distances / np.where(deviations > 0, deviations, 1.0)[series]


def _score_warnings(run: BacktestRun, scorer: EpisodeScorer) -> WarningFindings:
    examples = run.examples
    plain_scores = nearness(examples, run.job.question.outcome.sign)

    def beside_plain(confidence: float | None, is_warning: np.ndarray) -> ThresholdScore:
        own = scorer.score(is_warning)
        is_plain_warning = plain_scores >= scorer.alarms.threshold_for(plain_scores, own.false_alarms)
        value = None
        if is_plain_warning.any() and not np.ptp(examples.levels):
            value = examples.windows.reference[np.where(is_plain_warning, plain_scores, np.inf).argmin()]
        return ThresholdScore(
            confidence=confidence, tercet=own, plain=scorer.score(is_plain_warning), plain_value=value
        )

    probabilities = crossing_probabilities(run)
    base_rate = run.libraries[0].model.base_rates[CROSSED]
    accepted = run.job.mining.false_alarms
    return WarningFindings(
        episodes=len(scorer.episodes),
        series_months=scorer.months,
        levels=dict(sorted(zip(examples.series.tolist(), examples.levels.tolist(), strict=True))),
        thresholds=[library.policy.thresholds[CROSSED] for library in run.libraries],
        accepted_false_alarms_per_month=accepted.per_month if accepted else None,
        made=beside_plain(None, warnings_made(run)),
        by_threshold=[beside_plain(least, probabilities >= least) for least in _THRESHOLDS if least > base_rate],
        missed=_missed_episodes(run, scorer),
    )


def _missed_episodes(run: BacktestRun, scorer: EpisodeScorer) -> list[MissedEpisode]:
    episodes = scorer.episodes
    numbers = np.flatnonzero(np.isnan(scorer.lead_seconds(warnings_made(run))))
    excess = np.abs(episodes.peak - episodes.level)[numbers]
    missed = []
    for number in numbers[np.argsort(-excess, kind="stable")][:_MAX_MISSED]:
        rows = scorer.rows_before(number)
        probabilities = run.decisions.probabilities[rows, CROSSED]
        likeliest = np.nan_to_num(probabilities).argmax()
        missed.append(
            MissedEpisode(
                series=run.examples.series[rows[0]],
                time=from_us(int(episodes.start_us[number])),
                level=episodes.level[number],
                peak=episodes.peak[number],
                probability=None if np.isnan(probabilities[likeliest]) else probabilities[likeliest],
                reason=run.reasons[rows[likeliest]] or "below_confidence",  # a call of `stays` has no reason
            )
        )
    return missed


def _trace(run: BacktestRun, scorer: EpisodeScorer, history: History) -> WarningTrace:
    """The series with the most episodes. Among equals, it is the one that was tested most."""
    numbers = run.closes.series
    tested = np.bincount(numbers)
    number = int((np.bincount(scorer.episodes.series, minlength=len(tested)) + tested / (len(numbers) + 1)).argmax())
    is_own = numbers == number
    is_own_episode = scorer.episodes.series == number
    column = furthest_column(run.job.question)
    bars = history.bars
    bars = bars[(bars.series == number) & (bars.end_us > run.split_us) & ~np.isnan(bars.values[:, column])]
    is_warning = warnings_made(run)
    own_alarms = scorer.alarms.alarms(is_warning)[is_warning & is_own]
    return WarningTrace(
        series=list(history.series)[number],
        level=run.examples.levels[is_own][0],
        step_us=run.job.layout.layers.step.us,
        horizon=run.job.question.horizon,
        bars_us=bars.start_us,
        values=bars.values[:, column],
        episodes_us=scorer.episodes.start_us[is_own_episode],
        peaks=scorer.episodes.peak[is_own_episode],
        is_warned=~np.isnan(scorer.lead_seconds(is_warning))[is_own_episode],
        warnings_us=run.closes.time_us[is_warning & is_own],
        is_false=scorer.alarms.are_false(is_warning)[own_alarms],
    )
