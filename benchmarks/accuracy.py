"""Direction calls on public series, beside gradient boosting, and with the DTW evidence taken away.

python benchmarks/accuracy.py DATA      (figures/decisions.md says where the files in DATA come from)
"""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from tercet.miner import backtest
from tercet.miner.dataset import Dataset
from tercet.miner.history import read_history
from tercet.models.decisions.evaluation import error_at_coverage
from tercet.models.history import group_rows, series_of
from tercet.schemas.time import DAY_US, WEEK_US, YEAR_US

COVERAGE = 0.9  # methods are scored on the share of closes where they are most confident
RECENT_POINTS = 16


class Case(NamedTuple):
    """One question about one public series. A library is mined up to `split`, and tested after it."""

    stem: str
    value: str
    layers: str
    horizon: int
    split: str

    def file(self, folder):
        return folder / f"{self.stem}.csv.gz"

    @property
    def options(self):
        return {"value": self.value, "layers": self.layers, "horizon": self.horizon}


CASES = {
    "traffic": Case("traffic_i94_hourly", "traffic_volume", "12h,2h,1h", 1, "2017-10-01"),
    "power": Case("electricity_victoria_30min", "demand", "6h,1h,30m", 2, "2014-01-01"),
    "waves": Case("ocean_waves_44007_hourly", "wave_height_m", "1d,3h,1h", 2, "2012-01-01"),
    "air": Case("ocean_tplm2_hourly", "air_temp_c", "12h,2h,1h", 2, "2021-07-01"),
    "freeway lane": Case("traffic_pems_5min", "flow", "1h,15m,5m", 2, "2016-03-01"),
    "wind": Case("ocean_tplm2_hourly", "wind_ms", "12h,3h,1h", 1, "2021-06-01"),
    "daily power": Case("electricity_victoria_30min", "demand", "7d,1d,4h", 1, "2014-03-01"),
    "wave period": Case("ocean_waves_44007_hourly", "wave_period_s", "2d,6h,2h", 1, "2012-01-01"),
    "oil": Case("oil_brent_1h", "close", "6d,1d,2h", 2, "2020-01-01"),
    # These had no part in the design of the method.
    "water": Case("ocean_tplm2_hourly", "water_temp_c", "1d,3h,1h", 1, "2021-07-01"),
    "dew point": Case("ocean_tplm2_hourly", "dew_point_c", "12h,4h,1h", 1, "2021-05-01"),
    "bikes, 5 cities": Case("bike_bay_area_hourly", "trips", "1d,2h,1h", 1, "2014-10-01"),
    "sunspots": Case("sunspots_monthly", "sunspots", "1y,2mo,1mo", 3, "1920-01-01"),
}


def plain_features(examples):
    """Returns the series, its last value, the calendar, and the recent points and closes less that value."""
    batch = examples.windows
    times_us = examples.outcomes.time_us
    points = batch.points[:, :, -RECENT_POINTS:, 0].reshape(len(times_us), -1)
    lags = np.hstack([points, batch.closes[:, 0, -RECENT_POINTS:-1]]) - batch.reference[:, None]
    calendar = [times_us % DAY_US, times_us // DAY_US % 7, times_us % YEAR_US]
    return np.column_stack([batch.series, batch.reference, *calendar, lags])


def seasonal_features(examples, all_series, job):
    """Returns, for earlier days, weeks or years, the move over the horizon from this time, and the change since."""
    batch = examples.windows
    step_us = job.layout.layers.step.us
    horizon_us = job.question.horizon * step_us
    rows_by_series = group_rows(batch.series, len(all_series))

    def close_before(lag_us):
        closes = np.full(len(batch), np.nan)
        for series, rows in zip(all_series, rows_by_series, strict=True):
            wanted_us = batch.time_us[rows] - lag_us
            nearest = np.searchsorted(series.ends_us, wanted_us - step_us // 2).clip(max=len(series) - 1)
            is_found = np.abs(series.ends_us[nearest] - wanted_us) < step_us / 2
            closes[rows] = np.where(is_found, series.values[nearest], np.nan)
        return closes

    def row_means(values):
        return np.ma.masked_invalid(values).mean(axis=1).filled(np.nan)

    seasons = {DAY_US: 7, WEEK_US: 6} if step_us < WEEK_US else {YEAR_US: 7}
    columns = []
    for season_us, count in seasons.items():
        lags_us = [season_us * number for number in range(1, count + 1) if season_us * number >= horizon_us]
        earlier = np.column_stack([close_before(lag_us) for lag_us in lags_us])
        moves = np.column_stack([close_before(lag_us - horizon_us) for lag_us in lags_us]) - earlier
        changes = batch.reference[:, None] - earlier
        mean_move = row_means(moves)
        mean_change = row_means(changes)
        columns += [moves, mean_move, changes[:, 0], mean_change, mean_move - mean_change]
    return np.column_stack(columns)


def boosting_error(file, run):
    """Returns the lower of boosting's errors with and without seasonal features, which can harm a short history."""
    job = run.job
    history = read_history([file], job.layout, job.columns, job.extras)
    all_series = list(series_of(history, job.layout, "close").values())

    def all_features(examples):
        return np.hstack([plain_features(examples), seasonal_features(examples, all_series, job)])

    dataset = Dataset(history, job.layout, job.question, job.window)
    rows = dataset.usable_rows()
    training = dataset.examples(rows[dataset.outcomes.until_us[rows] <= run.split_us])
    actual = training.outcomes.actual
    actual = np.where(np.bincount(actual)[actual] < 20, 1, actual)  # too rare to stratify on
    errors = []
    for features in (plain_features, all_features):
        model = HistGradientBoostingClassifier(learning_rate=0.05, max_iter=400, early_stopping=True, random_state=0)
        probabilities = model.fit(features(training), actual).predict_proba(features(run.examples))
        errors.append(error_at_coverage(probabilities, run.examples.outcomes.actual, COVERAGE))
    return min(errors)


def tercet_error(result):
    return error_at_coverage(result.run.decisions.probabilities, result.run.examples.outcomes.actual, COVERAGE)


def main(folder):
    print("| task | Tercet | boosting | ratio | without DTW | DTW alone | calls | stated | came true |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name, case in CASES.items():
        file = case.file(folder)
        run_backtest = partial(backtest, file, split=case.split, refits=1, **case.options)
        result = run_backtest()
        ours = tercet_error(result)
        without_dtw = tercet_error(run_backtest(without="patterns"))
        dtw_alone = tercet_error(run_backtest(without="recent,seasons,calendar"))
        theirs = boosting_error(file, result.run)
        score = result.findings.calls
        calibration = f"{score.stated:.1%} | {score.hit_rate:.1%}" if score.calls else "- | -"
        print(
            f"| {name} | {ours:.2%} | {theirs:.2%} | {ours / theirs:.2f} | {without_dtw:.2%} | {dtw_alone:.2%} "
            f"| {score.calls / score.occasions:.0%} | {calibration} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
