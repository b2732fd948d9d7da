"""Warnings on public series at equal false alarms, beside gradient boosting and a plain threshold on the present value.

python benchmarks/early_warnings.py DATA [--more]      (figures/decisions.md says where the files in DATA come from)
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy import plain_features, seasonal_features
from sklearn.ensemble import HistGradientBoostingClassifier

from tercet.miner import backtest
from tercet.miner.dataset import Dataset
from tercet.miner.episodes import crossing_probabilities, episode_scorer, nearness, warnings_made
from tercet.miner.history import read_history
from tercet.models.decisions.outcomes import CROSSED
from tercet.models.history import series_of

FALSE_ALARMS_PER_EPISODE = (0.1, 0.25, 0.5, 1.0)


class WarningCase(NamedTuple):
    """One warning question about one public series. A library is mined up to `split`, and tested after it."""

    stem: str
    value: str
    layers: str
    horizon: int
    outcome: str
    split: str


WAVES = "ocean_waves_44007_hourly"
POWER = "electricity_victoria_30min"
TRAFFIC = "traffic_i94_hourly"
BAY = "ocean_tplm2_hourly"
CASES = {
    "high waves": WarningCase(WAVES, "wave_height_m", "1d,3h,1h", 4, "rises_above:3", "2012-01-01"),
    "power peak": WarningCase(POWER, "demand", "6h,1h,30m", 6, "rises_above:p95", "2014-01-01"),
    "traffic drop": WarningCase("traffic_pems_5min", "flow", "1h,15m,5m", 4, "falls_below:p40", "2016-03-01"),
}
MORE_CASES = {
    "waves, hourly": WarningCase(WAVES, "wave_height_m", "6h,1h,1h", 6, "rises_above:p95", "2012-01-01"),
    "power, a day ahead": WarningCase(POWER, "demand", "12h,2h,30m", 12, "rises_above:p90", "2014-01-01"),
    "quiet night": WarningCase(TRAFFIC, "traffic_volume", "6h,1h,1h", 3, "falls_below:p5", "2017-10-01"),
    "rush hour": WarningCase(TRAFFIC, "traffic_volume", "6h,1h,1h", 3, "rises_above:p95", "2017-10-01"),
    "gale": WarningCase(BAY, "wind_ms", "6h,1h,1h", 6, "rises_above:p95", "2021-06-01"),
    "bikes, 5 cities": WarningCase("bike_bay_area_hourly", "trips", "6h,1h,1h", 3, "rises_above:p98", "2014-10-01"),
}


def boosting_probabilities(history, run):
    """Fits on the closes before the split, with the distance to the level and the values of earlier days and weeks."""
    job = run.job
    all_series = list(series_of(history, job.layout, "close").values())

    def features(examples):
        distances = examples.levels - examples.windows.reference
        return np.column_stack([distances, plain_features(examples), seasonal_features(examples, all_series, job)])

    dataset = Dataset(history, job.layout, job.question, job.window, levels=job.mining.levels)
    rows = dataset.usable_rows()
    training = dataset.examples(rows[dataset.outcomes.until_us[rows] <= run.split_us])
    model = HistGradientBoostingClassifier(learning_rate=0.05, max_iter=400, early_stopping=True, random_state=0)
    model.fit(features(training), training.outcomes.actual == CROSSED)
    return model.predict_proba(features(run.examples))[:, 1]


def compare(case, folder):
    """Returns the number of episodes, the score of Tercet's own warnings, and each method's results.

    Those are the share of episodes that it warned of, and its mean lead in hours with a miss as 0. Both are given at
    the false alarms that Tercet made, and as a mean over several numbers of them.
    """
    file = folder / f"{case.stem}.csv.gz"
    settings = {name: getattr(case, name) for name in ("value", "layers", "horizon", "outcome", "split")}
    run = backtest(file, refits=1, **settings).run
    history = read_history([file], run.job.layout, run.job.columns, run.job.extras)
    scorer = episode_scorer(run, history)
    episodes = len(scorer.episodes)
    made = scorer.score(warnings_made(run))

    def measure(is_warning):
        leads = scorer.lead_seconds(is_warning)
        return np.mean(~np.isnan(leads)), np.nan_to_num(leads).mean() / 3600

    def at(scores, false_alarms):
        return measure(scores >= scorer.alarms.threshold_for(scores, false_alarms))

    methods = {
        "Tercet": crossing_probabilities(run),
        "boosting": boosting_probabilities(history, run),
        "plain": nearness(run.examples, run.job.question.outcome.sign),
    }
    results = []
    for name, scores in methods.items():
        own = measure(warnings_made(run)) if name == "Tercet" else at(scores, made.false_alarms)
        swept = np.mean([at(scores, share * episodes) for share in FALSE_ALARMS_PER_EPISODE], axis=0)
        results.append([*own, *swept])
    return episodes, made, np.array(results)


def describe(results):
    warned, lead, swept_warned, swept_lead = results.T
    shares = [" / ".join(f"{share:.1%}" for share in column) for column in (warned, swept_warned)]
    hours = [" / ".join(f"{lead:.2f}" for lead in column) for column in (lead, swept_lead)]
    return f"{shares[0]} | {hours[0]} | {shares[1]} | {hours[1]}"


def main(folder, cases):
    print("Tercet / boosting / plain threshold. The last two columns are means over several numbers of false alarms.")
    print("| question | episodes | false alarms a month | warned of | lead, hours | warned of | lead, hours |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    all_results = []
    for name, case in cases.items():
        episodes, made, results = compare(case, folder)
        all_results.append(results)
        print(f"| {name} | {episodes} | {made.false_alarms_per_month:.1f} | {describe(results)} |", flush=True)
    print(f"| mean | | | {describe(np.mean(all_results, axis=0))} |")
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main(Path(sys.argv[1]), MORE_CASES if "--more" in sys.argv else CASES)
