"""The peers' forecasts of many steps, which are slow, and so are kept on disk for `paths.py`.

Runs in the environment of peers.txt, and downloads amazon/chronos-2.

python benchmarks/path_peers.py DATA [CACHE]
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from chronos import BaseChronosPipeline
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from mlforecast.target_transforms import Differences
from path_cases import CASES, DECILES, SEASONS, PathCase, cache_file, draw_origins, fitted_count, following, read_bars
from statsforecast.models import MSTL

CONTEXT = 2048
LIGHTGBM_LAGS = {
    "1h": [1, 2, 3, 6, 12, 23, 24, 25, 48, 168, 336],
    "1d": [1, 2, 3, 7, 14, 21, 28],
    "1mo": [1, 2, 3, 6, 12, 24],
}
_LIGHTGBM_CONTEXT = 700
_CALIBRATION_ORIGINS = 100


@cache
def chronos_pipeline():
    torch.set_num_threads(1)
    return BaseChronosPipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos(case: PathCase, bars: pd.DataFrame, origins: np.ndarray) -> np.ndarray:
    """With a context of 2,048 bars, and the same known inputs as Tercet."""
    values = bars["value"].to_numpy(np.float32)
    known = {name: bars[name].ffill().to_numpy(np.float32) for name in case.known}
    inputs = [
        {
            "target": values[:end][-CONTEXT:],
            "past_covariates": {name: column[:end][-CONTEXT:] for name, column in known.items()},
            "future_covariates": {name: column[end : end + case.steps] for name, column in known.items()},
        }
        for end in origins + 1
    ]
    quantiles, _ = chronos_pipeline().predict_quantiles(inputs, case.steps, list(DECILES), batch_size=24)
    return np.stack([each[0].numpy() for each in quantiles])


def lightgbm_table(case: PathCase, bars: pd.DataFrame) -> pd.DataFrame:
    """The bars as mlforecast takes them, with the calendar and the known inputs as features."""
    calendar = {"1h": ["hour", "dayofweek"], "1d": ["dayofweek", "dayofyear"], "1mo": ["month"]}[case.step]
    table = bars.ffill().bfill().rename(columns={"value": "y"})
    table = table.assign(**{name: getattr(bars.index, name) for name in calendar})
    return table.assign(unique_id=0, ds=np.arange(len(bars))).reset_index(drop=True)


def fit_lightgbm(case: PathCase, table: pd.DataFrame, differences: list[int]) -> MLForecast:
    seasons = SEASONS[case.step]
    model = MLForecast(
        {"y_hat": LGBMRegressor(objective="l1", n_estimators=300, learning_rate=0.05, n_jobs=1, verbosity=-1)},
        freq=1,
        lags=LIGHTGBM_LAGS[case.step],
        lag_transforms={1: [RollingMean(season) for season in seasons]},
        target_transforms=[Differences(differences)] if differences else None,
    )
    return model.fit(table, static_features=[])


def predict_lightgbm(model: MLForecast, table: pd.DataFrame, origins: np.ndarray, steps: int) -> np.ndarray:
    """Each origin is given as a series of its own, so that one call forecasts them all."""
    past = pd.concat(table[: at + 1][-_LIGHTGBM_CONTEXT:].assign(unique_id=at) for at in origins)
    ahead = pd.concat(table[at + 1 : at + 1 + steps].assign(unique_id=at) for at in origins).drop(columns="y")
    return model.predict(steps, new_df=past, X_df=ahead)["y_hat"].to_numpy().reshape(len(origins), steps)


def lightgbm(case: PathCase, bars: pd.DataFrame, origins: np.ndarray) -> np.ndarray:
    """The last fifth of the fitted bars chooses the differencing, and gives each step's deciles of error."""
    table = lightgbm_table(case, bars)
    fitted = fitted_count(case, bars)
    values = bars["value"].to_numpy()[:fitted]
    held_from = fitted * 4 // 5
    held_out = draw_origins(values, held_from, case.steps, _CALIBRATION_ORIGINS)

    def errors_with(differences: list[int]) -> np.ndarray:
        model = fit_lightgbm(case, table[:held_from], differences)
        return following(values, held_out, case.steps) - predict_lightgbm(model, table, held_out, case.steps)

    tried = [(differences, errors_with(differences)) for differences in ([], [1], SEASONS[case.step][:1])]
    differences, errors = min(tried, key=lambda each: np.abs(each[1]).mean())
    medians = predict_lightgbm(fit_lightgbm(case, table[:fitted], differences), table, origins, case.steps)
    return medians[:, :, None] + (np.quantile(errors, DECILES, axis=0) - np.median(errors, axis=0)).T


def mstl(case: PathCase, bars: pd.DataFrame, origins: np.ndarray) -> np.ndarray:
    """Fitted afresh at each origin, on the same context as Chronos-2. It takes no known inputs."""
    values = bars["value"].ffill().bfill().to_numpy()
    levels = [20, 40, 60, 80]
    columns = [*(f"lo-{level}" for level in levels[::-1]), "mean", *(f"hi-{level}" for level in levels)]
    forecasts = [
        MSTL(SEASONS[case.step]).forecast(values[: at + 1][-CONTEXT:], case.steps, level=levels) for at in origins
    ]
    return np.array([np.column_stack([each[column] for column in columns]) for each in forecasts])


def main(data: Path, cache_folder: Path = Path("build/path-peers")) -> None:
    cache_folder.mkdir(parents=True, exist_ok=True)
    for case in CASES:
        bars = read_bars(case, data)
        origins = draw_origins(bars["value"].to_numpy(), fitted_count(case, bars), case.steps)
        for name, peer in (("LightGBM", lightgbm), ("MSTL", mstl), ("Chronos-2", chronos)):
            if not (file := cache_file(cache_folder, case, name)).exists():
                np.save(file, peer(case, bars, origins))
                print(f"{case.name}: {name}", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
