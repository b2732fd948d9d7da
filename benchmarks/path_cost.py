"""What forecasts of many steps cost: live, beside mlforecast and Chronos-2, and to fit for many series.

`live` runs in the environment of peers.txt. `fit` may run under mpiexec, and prints a checksum to compare.

python benchmarks/path_cost.py live DATA
python benchmarks/path_cost.py fit [SERIES]
"""

import gc
import hashlib
import resource
import sys
import time
from pathlib import Path

import numpy as np
from one_core import timed
from threadpoolctl import threadpool_limits

from tercet.miner.history import read_history
from tercet.miner.mpi import connect
from tercet.models.forecasts import ForecastTask
from tercet.models.forecasts.fit import fit_series
from tercet.models.forecasts.multistep import TargetBars, target_series
from tercet.models.known.log import KnownLog
from tercet.models.parallel import SingleProcess
from tercet.models.task import KeyedState, TaskInput
from tercet.schemas.settings import Columns, Evolution, Extras, Forecasting, Layout, Options
from tercet.schemas.time import HOUR_US

SETTINGS = Forecasting(steps=24, quantiles=tuple(np.arange(1, 10) / 10))
LIVE_SERIES = 1000
LIVE_CLOSES = 5
CHRONOS_FORECASTS = 8
FITTED_BARS = 10_000


def hourly_layout(**options) -> Layout:
    layout = Layout.of_step("1h", Options(options))
    return layout.model_copy(update={"trail": SETTINGS.lookback(layout)})


def tercet_seconds(case, bars, fitted: int, batch_size: int) -> float:
    """For one forecast: learning from the last, every member, the path, and the record."""
    layout = hourly_layout(known=case.known)
    history = read_history([bars.reset_index()], layout, Columns(), Extras())
    series = {"default": target_series(history, layout, "close", has_path=True)["default"][:fitted]}
    task = ForecastTask(
        fit_series(series, history.known, True, layout, SETTINGS, Evolution(), 0, SingleProcess()), layout
    )
    *_, windows = history.closes(layout, lookback=task.lookback, windows=False)
    names = [str(number) for number in range(batch_size)]
    last = len(windows) - SETTINGS.steps - 1
    rows = range(last - (LIVE_CLOSES if batch_size > 1 else 50), last)
    batches = [TaskInput(names, windows[[row] * batch_size], known=history.known) for row in rows]

    def work():
        state = KeyedState()
        return sum(len(task.step(batch, state).records) for batch in batches)

    seconds, count = timed(work, 3)
    return seconds / count


def mlforecast_seconds(case, bars, fitted: int) -> float:
    """For one series of a batch whose features mlforecast holds already. It gives the values alone."""
    import pandas as pd
    from path_peers import fit_lightgbm, lightgbm_table

    table = lightgbm_table(case, bars)
    model = fit_lightgbm(case, table[:fitted], [])
    many = pd.concat(
        table[fitted - 400 : fitted + case.steps].assign(unique_id=number) for number in range(LIVE_SERIES)
    )
    model.preprocess(many[many["ds"] < fitted], static_features=[])
    ahead = many[many["ds"] >= fitted].drop(columns="y")
    return timed(lambda: model.predict(case.steps, X_df=ahead), 3)[0] / LIVE_SERIES


def live(data: str) -> None:
    from path_cases import CASES, fitted_count, read_bars
    from path_peers import chronos, chronos_pipeline

    chronos_pipeline()
    # As a worker does, and here for the peers too. Otherwise each collection would scan all that torch has loaded.
    gc.freeze()
    gc.set_threshold(50_000)
    print(f"| µs of CPU a forecast | Tercet, {LIVE_SERIES:,} series a batch | Tercet, one | mlforecast | Chronos-2 |")
    print("|---|--:|--:|--:|--:|")
    for case in CASES[:2]:
        bars = read_bars(case, Path(data))
        fitted = fitted_count(case, bars)
        origins = fitted + np.arange(CHRONOS_FORECASTS)
        seconds = [
            tercet_seconds(case, bars, fitted, LIVE_SERIES),
            tercet_seconds(case, bars, fitted, 1),
            mlforecast_seconds(case, bars, fitted),
            timed(lambda: chronos(case, bars, origins))[0] / len(origins),  # noqa: B023 (it is called at once)
        ]
        print(f"| {case.name} | {' | '.join(f'{each * 1e6:,.0f}' for each in seconds)} |", flush=True)


def simulated_series(number: int) -> TargetBars:
    """Hourly demand, with a level, a daily shape, weekends and a drift of its own."""
    rng = np.random.default_rng(number)
    hours = np.arange(FITTED_BARS)
    shape = rng.uniform(0.1, 0.5) * np.sin((hours + rng.integers(24)) * 2 * np.pi / 24) - 0.2 * (hours // 24 % 7 > 4)
    noise = 0.05 * rng.standard_normal(FITTED_BARS) + 0.003 * rng.standard_normal(FITTED_BARS).cumsum()
    values = rng.lognormal(4, 1) * np.exp(shape + noise)
    return TargetBars((450_000 + hours) * HOUR_US, values, hours, np.empty((FITTED_BARS, 0)))


def fit(count: str = "1000") -> None:
    comm = connect(False)
    series = {f"s{number}": simulated_series(number) for number in range(int(count))}
    began = time.process_time()
    with comm.failing_together(), threadpool_limits(1):
        model = fit_series(series, KnownLog(), False, hourly_layout(), SETTINGS, Evolution(), 0, comm)
    seconds = time.process_time() - began
    stored = model.model_dump_json().encode()
    print(
        f"rank {comm.rank} of {comm.size}: {len(series):,} series of {FITTED_BARS:,} bars in {seconds:.0f} CPU s and "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB; "
        f"{len(stored) / 1e6:.1f} MB, {hashlib.sha256(stored).hexdigest()[:12]}"
    )


if __name__ == "__main__":
    {"live": live, "fit": fit}[sys.argv[1]](*sys.argv[2:])
