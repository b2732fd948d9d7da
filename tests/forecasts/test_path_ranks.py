"""Fitting the forecasts of many series under a real mpiexec. Run as a script, it is one rank."""

import hashlib
import subprocess
import sys
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from tercet.cli.ranks import find_mpiexec
from tercet.miner.mpi import connect
from tercet.models.forecasts import fit
from tercet.models.forecasts.multistep import TargetBars
from tercet.models.forecasts.paths import fit as path_fit
from tercet.models.known.log import KnownLog
from tercet.models.parallel import SingleProcess
from tercet.schemas.settings import Evolution, Forecasting, Layout, Options
from tercet.schemas.time import HOUR_US


def hourly_bars(seed):
    hours = np.arange(150 + 20 * seed)
    values = 20 + 5 * np.sin(hours * 2 * np.pi / 24) + np.random.default_rng(seed).normal(size=len(hours))
    return TargetBars((450_000 + hours) * HOUR_US, values, hours, np.empty((len(hours), 0)))


def fitted_checksum(comm):
    """The limits are lowered, so that three series are sampled as a thousand would be."""
    settings = Forecasting(steps=3, forecast_models=1)
    layout = Layout.of_step("1h", Options({}))
    layout = layout.model_copy(update={"trail": settings.lookback(layout)})
    series = {f"s{seed}": hourly_bars(seed) for seed in range(3)}
    with (
        patch.multiple(fit, _MANY_SERIES=0, _MIN_QUICK_BARS=100, _QUICK_BARS_IN_ALL=0),
        patch.multiple(path_fit, _OWN_CLOSES=(80, 80), _NETWORK_ROWS=500, _POOLED_SERIES=2),
        threadpool_limits(1),
    ):
        evolution = Evolution(gep_runs=2, gep_generations=2)
        model = fit.fit_series(series, KnownLog(), False, layout, settings, evolution, 0, comm)
    assert model.paths.series.keys() == series.keys()
    return hashlib.sha256(model.model_dump_json().encode()).hexdigest()


def test_two_ranks_fit_the_same_bytes_as_one():
    alone = fitted_checksum(SingleProcess())
    command = [find_mpiexec(), "-n", "2", sys.executable, __file__]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout
    assert sorted(printed.splitlines()) == [f"0 of 2: {alone}", f"1 of 2: {alone}"]


if __name__ == "__main__":
    ranks = connect(False)
    with ranks.failing_together():
        sys.stdout.write(f"{ranks.rank} of {ranks.size}: {fitted_checksum(ranks)}\n")
