"""Sets forecasts beside the values that came, and scores them step by step. Backtests and the gate both use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..models.bars.grid import Grid, bar_numbers, bar_starts
from ..models.bars.tables import ArrayTable
from ..models.bars.windows import BarSeries
from ..schemas.backtest import StepScore
from ..schemas.time import iso

NO_BAR = -1


@dataclass(frozen=True)
class MatchedForecasts(ArrayTable):
    """One series' forecasts, with a row for each close and a column for each step."""

    closes: np.ndarray
    """(closes,): indices into the series' bars."""
    targets: np.ndarray
    """The index of the bar that is forecast, or NO_BAR if it had no ticks."""
    actual: np.ndarray
    """NaN where there is no bar."""
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def match_records(
    records: Sequence[dict[str, Any]], bars: BarSeries, closes: np.ndarray, grid: Grid
) -> MatchedForecasts:
    """Matches the records, at least one, that were made at these closes. A close may have been skipped."""
    times_made = {record["time"] for record in records}
    if len(records) < len(closes):
        closes = closes[[iso(time_us) in times_made for time_us in bars.ends_us[closes].tolist()]]
    paths = [record.get("path", record) for record in records]
    times = np.array([path["target_time"] for path in paths], object).reshape(len(paths), -1)
    first = closes[0] + 1
    # Stray ticks in closed hours may lie between the targets, so there is room to spare.
    starts_us = bar_starts(grid, bars.ends_us[first : closes[-1] + 2 + 2 * times.shape[1]] - 1)
    index_of = {iso(start_us): index for index, start_us in enumerate(starts_us.tolist(), first)}
    targets = np.array([index_of.get(time, NO_BAR) for time in times.flat]).reshape(times.shape)
    columns = (np.array([path[field] for path in paths]).reshape(times.shape) for field in ("value", "lower", "upper"))
    return MatchedForecasts(closes, targets, np.where(targets == NO_BAR, np.nan, bars.values[targets]), *columns)


def seasonal_naive(matched: MatchedForecasts, bars: BarSeries, grid: Grid, period: int) -> np.ndarray:
    """For each target, the latest value from a whole number of periods before it, or else the last value."""
    numbers = np.maximum.accumulate(bar_numbers(grid, bars.ends_us - 1))
    closes = matched.closes[:, None]
    wanted = numbers[closes] - (numbers[closes] - numbers[matched.targets]) % period
    found = np.minimum(np.searchsorted(numbers, wanted), closes)
    return bars.values[np.where(numbers[found] == wanted, found, closes)]


class StepTotals:
    """Sums of one series' errors and hits, by step."""

    def __init__(self, steps: int) -> None:
        self.bars = np.zeros(steps, np.int64)
        self.inside = np.zeros(steps, np.int64)
        self.errors = np.zeros(steps)
        self.naive_errors = np.zeros(steps)

    def add(self, matched: MatchedForecasts, naive: np.ndarray) -> None:
        self.bars += (matched.targets != NO_BAR).sum(axis=0)
        self.inside += ((matched.lower <= matched.actual) & (matched.actual <= matched.upper)).sum(axis=0)
        self.errors += np.nansum(np.abs(matched.value - matched.actual), axis=0)
        self.naive_errors += np.nansum(np.abs(naive - matched.actual), axis=0)


def score_steps(by_series: Sequence[StepTotals]) -> list[StepScore]:
    """Returns the score of each step that has a bar."""
    scores = []
    for step in range(len(by_series[0].bars)):
        bars, inside, errors, naive_errors = np.array(
            [(each.bars[step], each.inside[step], each.errors[step], each.naive_errors[step]) for each in by_series]
        ).T
        moved = naive_errors > 0
        if bars.any():
            score = StepScore(
                step=step + 1,
                bars=bars.sum(),
                mean_error=errors.sum() / bars.sum(),
                naive_error=naive_errors.sum() / bars.sum(),
                against_naive=np.average(errors[moved] / naive_errors[moved], 0, bars[moved]) if moved.any() else None,
                covered=inside.sum() / bars.sum(),
            )
            scores.append(score)
    return scores
