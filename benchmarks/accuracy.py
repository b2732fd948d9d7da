"""Direction calls on public series, beside gradient boosting, and with the DTW evidence taken away.

python benchmarks/accuracy.py DATA      (docs/figures.md says where the files in DATA come from)
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from tercet.miner import backtest
from tercet.miner.dataset import Dataset
from tercet.miner.history import read_history
from tercet.models.decisions.evaluation import error_at_coverage
from tercet.models.history import group_rows, series_of
from tercet.schemas.time import DAY_US, WEEK_US, YEAR_US

TASKS = {
    "traffic": ("traffic_i94_hourly", "traffic_volume", "12h,2h,1h", 1, "2017-10-01"),
    "power": ("electricity_victoria_30min", "demand", "6h,1h,30m", 2, "2014-01-01"),
    "waves": ("ocean_waves_44007_hourly", "wave_height_m", "1d,3h,1h", 2, "2012-01-01"),
    "air": ("ocean_tplm2_hourly", "air_temp_c", "12h,2h,1h", 2, "2021-07-01"),
    "freeway lane": ("traffic_pems_5min", "flow", "1h,15m,5m", 2, "2016-03-01"),
    "wind": ("ocean_tplm2_hourly", "wind_ms", "12h,3h,1h", 1, "2021-06-01"),
    "daily power": ("electricity_victoria_30min", "demand", "7d,1d,4h", 1, "2014-03-01"),
    "wave period": ("ocean_waves_44007_hourly", "wave_period_s", "2d,6h,2h", 1, "2012-01-01"),
    "oil": ("oil_brent_1h", "close", "6d,1d,2h", 2, "2020-01-01"),
    # The method was not tried on these while it was being shaped.
    "water": ("ocean_tplm2_hourly", "water_temp_c", "1d,3h,1h", 1, "2021-07-01"),
    "dew point": ("ocean_tplm2_hourly", "dew_point_c", "12h,4h,1h", 1, "2021-05-01"),
    "bikes, 5 cities": ("bike_bay_area_hourly", "trips", "1d,2h,1h", 1, "2014-10-01"),
    "sunspots": ("sunspots_monthly", "sunspots", "1y,2mo,1mo", 3, "1920-01-01"),
}


def plain_features(examples):
    """The series, its last value, the calendar, and the last 16 points of each layer and closes less that value."""
    occasions = examples.windows
    times = examples.outcomes.time_us
    points = occasions.points[:, :, -16:, 0].reshape(len(times), -1)
    lags = np.hstack([points, occasions.closes[:, 0, -16:-1]]) - occasions.reference[:, None]
    calendar = [times % DAY_US, times // DAY_US % 7, times % YEAR_US]
    return np.column_stack([occasions.series, occasions.reference, *calendar, lags])


def seasonal_features(examples, lines, job):
    """For earlier days, weeks or years: the move from this time over the horizon, and how far now is from then."""
    occasions = examples.windows
    step_us = job.layout.layers.step.us
    ahead_us = job.question.horizon * step_us
    rows_by_series = group_rows(occasions.series, len(lines))

    def close_before(back_us):
        closes = np.full(len(occasions), np.nan)
        for line, rows in zip(lines, rows_by_series, strict=True):
            wanted_us = occasions.time_us[rows] - back_us
            found = np.searchsorted(line.ends_us, wanted_us - step_us // 2).clip(max=len(line) - 1)
            closes[rows] = np.where(np.abs(line.ends_us[found] - wanted_us) < step_us / 2, line.values[found], np.nan)
        return closes

    columns = []
    for season_us, count in {DAY_US: 7, WEEK_US: 6}.items() if step_us < WEEK_US else [(YEAR_US, 7)]:
        backs_us = [season_us * back for back in range(1, count + 1) if season_us * back >= ahead_us]
        then = np.column_stack([close_before(back_us) for back_us in backs_us])
        moves = np.column_stack([close_before(back_us - ahead_us) for back_us in backs_us]) - then
        leads = occasions.reference[:, None] - then
        mean_move, mean_lead = (np.ma.masked_invalid(each).mean(axis=1).filled(np.nan) for each in (moves, leads))
        columns += [moves, mean_move, leads[:, 0], mean_lead, mean_move - mean_lead]
    return np.column_stack(columns)


def boosting_error(file, trial):
    """The lower of its errors with and without the seasonal features, which can harm it on a short history."""
    job = trial.job
    history = read_history([file], job.layout, job.columns, job.extras)
    lines = list(series_of(history, job.layout, "close").values())

    def all_features(examples):
        return np.hstack([plain_features(examples), seasonal_features(examples, lines, job)])

    ledger = Dataset(history, job.layout, job.question, job.window)
    rows = ledger.usable_rows()
    earlier = ledger.examples(rows[ledger.outcomes.until_us[rows] <= trial.split_us])
    actual = earlier.outcomes.actual
    actual = np.where(np.bincount(actual)[actual] < 20, 1, actual)  # too rare to stratify on
    errors = []
    for features in (plain_features, all_features):
        model = HistGradientBoostingClassifier(learning_rate=0.05, max_iter=400, early_stopping=True, random_state=0)
        said = model.fit(features(earlier), actual).predict_proba(features(trial.examples))
        errors.append(error_at_coverage(said, trial.examples.outcomes.actual, 0.9))
    return min(errors)


def main(folder):
    print("| task | Tercet | boosting | ratio | without DTW | DTW alone | calls | stated | came true |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name, (stem, value, layers, horizon, split) in TASKS.items():
        file = folder / f"{stem}.csv.gz"
        results = [
            backtest(file, value=value, layers=layers, horizon=horizon, split=split, refits=1, without=without)
            for without in ("", "patterns", "recent,seasons,calendar")
        ]
        ours, blind, alone = (
            error_at_coverage(each.run.decisions.probabilities, each.run.examples.outcomes.actual, 0.9)
            for each in results
        )
        theirs = boosting_error(file, results[0].run)
        calls = results[0].findings.calls
        record = f"{calls.stated:.1%} | {calls.hit_rate:.1%}" if calls.calls else "- | -"
        print(
            f"| {name} | {ours:.2%} | {theirs:.2%} | {ours / theirs:.2f} | {blind:.2%} | {alone:.2%} "
            f"| {calls.calls / calls.occasions:.0%} | {record} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
