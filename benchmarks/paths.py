"""The accuracy of forecasts of many steps, beside the peers' forecasts that `path_peers.py` has left on disk.

The loss is twice the mean pinball loss of the deciles, over every step of 40 origins. Tercet's coverage is over all
the test bars. So is the last column, which compares the first step's absolute error with that of a forecast that has no
path.

python benchmarks/paths.py DATA [CACHE]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from path_cases import CASES, DECILES, PathCase, cache_file, draw_origins, fitted_count, following, read_bars

from tercet.miner import forecast, forecast_steps

PEERS = ("Chronos-2", "LightGBM", "MSTL")


def tercet(case: PathCase, bars: pd.DataFrame, origins: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Returns (origins, steps, deciles) under default settings, the coverage, and the first step's relative error."""
    table = bars.dropna(how="all").reset_index()
    split = bars.index[fitted_count(case, bars)]
    found = forecast(table, step=case.step, from_=split, steps=case.steps, quantiles=tuple(DECILES), known=case.known)
    every_step = forecast_steps(found).join(bars["value"].rename("actual"), on="target_time").dropna(subset="actual")
    held = coverage(every_step[["0.1", "0.9"]].to_numpy(), every_step["actual"].to_numpy())
    by_step = every_step[every_step["time"].isin(bars.index[origins + 1])]
    assert (by_step["target_time"] == bars.index[following(np.arange(len(bars)), origins, case.steps).ravel()]).all()
    deciles = by_step[[str(level) for level in DECILES]].to_numpy().reshape(len(origins), case.steps, -1)

    plain = forecast(table.drop(columns=list(case.known)), step=case.step, from_=split)
    errors = [(each.set_index("target_time")["value"] - bars["value"]).abs().mean() for each in (found, plain)]
    return deciles, held, errors[0] / errors[1]


def losses(deciles: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The loss at each origin."""
    errors = actual[..., None] - deciles
    return 2 * np.maximum(DECILES * errors, (DECILES - 1) * errors).mean(axis=(1, 2))


def standard_error(own: np.ndarray, peer: np.ndarray) -> float:
    """Of the ratio of two mean losses, as if the origins were independent."""
    return (own - peer * own.mean() / peer.mean()).std(ddof=1) / np.sqrt(len(own)) / peer.mean()


def coverage(deciles: np.ndarray, actual: np.ndarray) -> float:
    return np.mean((deciles[..., 0] <= actual) & (actual <= deciles[..., -1]))


def main(data: Path, cache_folder: Path = Path("build/path-peers")) -> None:
    print("| series | steps | Tercet | LightGBM | MSTL | in Tercet's 80% range | in Chronos-2's | first step |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    coverages = []
    for case in CASES:
        bars = read_bars(case, data)
        values = bars["value"].to_numpy()
        origins = draw_origins(values, fitted_count(case, bars), case.steps)
        actual = following(values, origins, case.steps)
        own, held, first_step = tercet(case, bars, origins)
        chronos, *others = (np.load(cache_file(cache_folder, case, peer)) for peer in PEERS)
        reference = losses(chronos, actual)
        ratios.append([*(losses(each, actual).mean() / reference.mean() for each in (own, *others)), first_step])
        coverages.append([held, coverage(chronos, actual)])
        margin = f" ± {standard_error(losses(own, actual), reference):.2f}"
        print_row(f"{case.name} | {case.steps}", ratios[-1], margin, coverages[-1])
    print_row("geometric mean, and mean coverage |", np.exp(np.log(ratios).mean(axis=0)), "", np.mean(coverages, 0))


def print_row(label, ratios, margin, coverages) -> None:
    own, *peers, first_step = (f"{ratio:.2f}" for ratio in ratios)
    cells = [label, own + margin, *peers, *(f"{share:.0%}" for share in coverages), first_step]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
