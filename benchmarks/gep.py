"""Evolved formulas: their one-step error beside simpler methods, and the speed of evolution beside geppy's.

Runs in the environment of peers.txt. geppy gets the same rows, terminals, fitness, operators and rates, and evaluates
whole columns with numpy.

python benchmarks/gep.py DATA
"""

import operator
import random
import sys
from functools import partial
from pathlib import Path

import geppy
import numpy as np
import pandas as pd
from deap import base, creator, tools
from numpy.lib.stride_tricks import sliding_window_view
from one_core import timed
from statsmodels import datasets
from statsmodels.tsa.ar_model import AutoReg

from tercet.models.forecasts.gep import WINDOW, FormulaEvaluator, evolve
from tercet.schemas.settings.tasks import Evolution

LEAST_GAIN = 0.08
MOST_SUNSPOT_RMSE = 20
LEAST_SPEEDUP = 10
SEEDS = range(10)
SPEED_SEEDS = range(3)
LAGS = 10

# The file, the column, how many of its rows are summed into a bar, and the last bars to train and to test on.
TARGETS = {
    "yearly sunspots": ("sunspots_yearly", "sunspots", 1, 221, 88),
    "freeway lane, 15 minutes": ("traffic_pems_5min", "flow", 3, 700, 1440),
    "power": ("electricity_victoria_30min", "demand", 1, 1000, 500),
    "WTI spot, daily": ("oil_wti_spot_daily", "price", 1, 1000, 400),
}
OTHERS = {
    "monthly sunspots": ("sunspots_monthly", "sunspots", 1, 1000, 500),
    "waves": ("ocean_waves_44007_hourly", "wave_height_m", 1, 1000, 500),
    "air": ("ocean_tplm2_hourly", "air_temp_c", 1, 1000, 500),
    "Brent, hourly": ("oil_brent_1h", "close", 1, 1000, 500),
}
SEASONS = {"freeway lane, 15 minutes": 96, "power": 48, "air": 24, "weekly CO2": 52}
"""In bars. Only the autoregression is told."""


def read(folder, stem, column, summed, training, testing):
    values = pd.read_csv(folder / f"{stem}.csv.gz")[column].dropna().to_numpy(float)
    return values.reshape(-1, summed).sum(axis=1)[-training - testing :], training


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def autoregression(values, training, season):
    """With as many recent lags as AIC picks, and three a season ago if there is one."""
    seasonal = [season, season + 1, season + 2] if season else []
    longest = max([WINDOW, *seasonal])
    fits = [
        AutoReg(values[:training], [*range(1, recent + 1), *seasonal], hold_back=longest).fit()
        for recent in range(1, WINDOW + 1)
    ]
    return min(fits, key=lambda fit: fit.aic).apply(values).predict(training, len(values) - 1)


def evolved(values, training, **settings):
    """Means over the seeds of the RMSE of the forecast, and of the median run's; the worst forecast's; the class."""
    scale = values[:training].std()
    windows = sliding_window_view(values[training - WINDOW : -1] / scale, WINDOW)

    def error(formulas):
        return rmse(FormulaEvaluator(formulas).forecast(windows) * scale - values[training:])

    found = [evolve(values[:training] / scale, Evolution(**settings), seed) for seed in SEEDS]
    together = [error(formulas) for formulas in found]
    singly = [
        np.median([error(formulas.model_copy(update={"chromosomes": [one]})) for one in formulas.chromosomes])
        for formulas in found
    ]
    return np.mean(together), np.mean(singly), max(together), found[0].kind


def accuracy(series):
    """Prints a table, and returns the mean gain over SWPM and each series' worst RMSE."""
    print("| series | class | last value | AR | SWPM | plain | SWPM, in full | Tercet | worst seed | gain |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    gains = []
    worsts = {}
    for name, (values, training) in series.items():
        ours, _, worsts[name], kind = evolved(values, training)
        swpm = evolved(values, training, gep_method="swpm", gep_linking="sum")[1]
        plain = evolved(values, training, gep_linking="sum")[1]
        full = evolved(values, training, gep_method="swpm")[0]
        regressed = autoregression(values, training, SEASONS.get(name, 0))
        simple = rmse(np.diff(values)[training - 1 :]), rmse(regressed - values[training:])
        gains.append([1 - ours / swpm, 1 - plain / swpm, 1 - ours / full])
        figures = " | ".join(f"{error:#.3g}".rstrip(".") for error in (*simple, swpm, plain, full, ours, worsts[name]))
        print(f"| {name} ({training}/{len(values) - training}) | {kind} | {figures} | {gains[-1][0]:.1%} |", flush=True)
    gain, both_plain, both_full = np.mean(gains, axis=0)
    print(f"\nMean gain {gain:.1%}. Like for like, {both_plain:.1%} both plain and {both_full:.1%} both in full.\n")
    return gain, worsts


def divide(left, right):
    return np.where(np.abs(right) <= 1e-9, 1.0, np.divide(left, right))


def with_geppy(values, linking, seed):
    """One run of SWPM. Returns its training RMSE."""
    random.seed(seed)
    rows = sliding_window_view(values, LAGS + 1)
    columns = list(np.ascontiguousarray(rows[:, :-1].T))
    target = rows[:, -1].copy()
    centred_target = target - target.mean()
    outputs = np.empty((3, len(target)))
    symbols = geppy.PrimitiveSet("swpm", [f"x{lag}" for lag in range(LAGS)])
    for function in (operator.add, operator.sub, operator.mul, divide):
        symbols.add_function(function, 2)
    for constant in (0.5, 1.0, 2.0):
        symbols.add_constant_terminal(constant)

    def evaluate(chromosome):
        outputs[0], outputs[1], outputs[2] = geppy.compile_(chromosome, symbols)(*columns)
        if not np.abs(outputs).max() < 1e12:
            return (np.inf,)
        if linking == "sum":
            errors = outputs.sum(axis=0) - target
        else:
            centred = outputs - outputs.mean(axis=1, keepdims=True)
            gram = centred @ centred.T
            gram.flat[::4] = gram.flat[::4] * (1 + 1e-6) + 1e-9
            errors = np.linalg.solve(gram, centred @ centred_target) @ centred - centred_target
        return (np.sqrt(errors @ errors / len(errors)),)

    toolbox = geppy.Toolbox()
    toolbox.register("evaluate", evaluate)
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mut_uniform", geppy.mutate_uniform, pset=symbols, ind_pb=0.044, pb=1)
    toolbox.register("mut_sequence", geppy.is_transpose, pb=0.1)
    toolbox.register("mut_root", geppy.ris_transpose, pb=0.1)
    toolbox.register("mut_gene", geppy.gene_transpose, pb=0.1)
    toolbox.register("cx_one_point", geppy.crossover_one_point, pb=0.3)
    toolbox.register("cx_two_points", geppy.crossover_two_point, pb=0.3)
    toolbox.register("cx_gene", geppy.crossover_gene, pb=0.1)
    settings = Evolution()
    population = [creator.Chromosome(partial(geppy.Gene, symbols, 8), 3) for _ in range(settings.gep_population)]
    with np.errstate(all="ignore"):
        population, _ = geppy.gep_simple(population, toolbox, settings.gep_generations, verbose=False)
    return min(chromosome.fitness.values[0] for chromosome in population)


def with_tercet(values, linking, seed):
    formulas = evolve(values, Evolution(gep_method="swpm", gep_linking=linking, gep_runs=1), seed)
    windows = sliding_window_view(np.concatenate([np.zeros(WINDOW - LAGS), values[:-1]]), WINDOW)
    return rmse(FormulaEvaluator(formulas).forecast(windows) - values[LAGS:])


def speed(series):
    """Prints a table, and returns the least speed-up."""
    creator.create("Error", base.Fitness, weights=(-1,))
    creator.create("Chromosome", geppy.Chromosome, fitness=creator.Error)
    print("| series | linking | Tercet, ms | geppy, ms | ratio | training RMSE, Tercet | geppy |")
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios = []
    for name in ("yearly sunspots", "power"):
        values, training = series[name]
        scale = values[:training].std()
        for linking in ("fitted", "sum"):
            (ours, our_error), (theirs, their_error) = (
                np.mean([timed(partial(run, values[:training] / scale, linking, seed)) for seed in SPEED_SEEDS], axis=0)
                for run in (with_tercet, with_geppy)
            )
            ratios.append(theirs / ours)
            times = f"{ours * 1e3:.1f} | {theirs * 1e3:.0f} | {ratios[-1]:.0f}"
            print(f"| {name} | {linking} | {times} | {our_error * scale:.1f} | {their_error * scale:.1f} |", flush=True)
    return min(ratios)


def main(folder):
    targets = {name: read(folder, *task) for name, task in TARGETS.items()}
    others = {name: read(folder, *task) for name, task in OTHERS.items()}
    others["US CPI"] = datasets.macrodata.load_pandas().data["cpi"].to_numpy(), 150
    others["weekly CO2"] = datasets.co2.load_pandas().data["co2"].dropna().to_numpy()[-1000:], 700
    gain, worsts = accuracy(targets)
    accuracy(others)
    met = {
        f"a gain of {LEAST_GAIN:.0%} over SWPM": gain >= LEAST_GAIN,
        f"an RMSE of {MOST_SUNSPOT_RMSE} on yearly sunspots": worsts["yearly sunspots"] <= MOST_SUNSPOT_RMSE,
        f"{LEAST_SPEEDUP} times geppy's speed": speed(targets) >= LEAST_SPEEDUP,
    }
    if not all(met.values()):
        sys.exit(f"Missed: {'; '.join(target for target, reached in met.items() if not reached)}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
