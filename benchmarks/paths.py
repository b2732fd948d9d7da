"""The accuracy of forecasts of many steps, beside the peers' forecasts that `path_peers.py` has left on disk.

The loss is twice the mean pinball loss of the deciles, over every step of 40 origins.

python benchmarks/paths.py DATA [CACHE]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from path_cases import CASES, DECILES, PathCase, cache_file, draw_origins, fitted_count, following, read_bars

from tercet.miner import forecast, forecast_steps

PEERS = ("Chronos-2", "LightGBM", "MSTL")


def tercet(case: PathCase, bars: pd.DataFrame, origins: np.ndarray) -> np.ndarray:
    """Returns (origins, steps, deciles), with default settings."""
    table = bars.dropna(how="all").reset_index()
    split = bars.index[fitted_count(case, bars)]
    found = forecast(table, step=case.step, from_=split, steps=case.steps, quantiles=tuple(DECILES), known=case.known)
    by_step = forecast_steps(found[found["time"].isin(bars.index[origins + 1])])
    assert (by_step["target_time"] == bars.index[following(np.arange(len(bars)), origins, case.steps).ravel()]).all()
    return by_step[[str(level) for level in DECILES]].to_numpy().reshape(len(origins), case.steps, -1)


def loss(deciles: np.ndarray, actual: np.ndarray) -> float:
    errors = actual[..., None] - deciles
    return 2 * np.maximum(DECILES * errors, (DECILES - 1) * errors).mean()


def coverage(deciles: np.ndarray, actual: np.ndarray) -> float:
    return np.mean((deciles[..., 0] <= actual) & (actual <= deciles[..., -1]))


def main(data: Path, cache_folder: Path = Path("build/path-peers")) -> None:
    print("| series | steps | Chronos-2's loss | Tercet | LightGBM | MSTL | in Tercet's 80% range | in Chronos-2's |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    coverages = []
    for case in CASES:
        bars = read_bars(case, data)
        values = bars["value"].to_numpy()
        origins = draw_origins(values, fitted_count(case, bars), case.steps)
        actual = following(values, origins, case.steps)
        own = tercet(case, bars, origins)
        chronos, *others = (np.load(cache_file(cache_folder, case, peer)) for peer in PEERS)
        ratios.append([loss(deciles, actual) / loss(chronos, actual) for deciles in (own, *others)])
        coverages.append([coverage(own, actual), coverage(chronos, actual)])
        print_row(f"{case.name} | {case.steps} | {loss(chronos, actual):.4g}", ratios[-1], coverages[-1])
    print_row("geometric mean, and mean coverage | |", np.exp(np.log(ratios).mean(axis=0)), np.mean(coverages, axis=0))


def print_row(label, ratios, coverages) -> None:
    cells = [label, *(f"{ratio:.2f}" for ratio in ratios), *(f"{share:.0%}" for share in coverages)]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
