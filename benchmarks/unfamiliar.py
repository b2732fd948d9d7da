"""How many closes abstain as `unfamiliar_input`, on real series as they are and with planted faults.

python benchmarks/unfamiliar.py DATA
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import CASES

from tercet.miner import mine
from tercet.miner.dataset import Dataset
from tercet.miner.runner import read_history_for, trace_decisions
from tercet.models.bars.tables import CLOSE, FIRST_COVARIATE, MEAN
from tercet.schemas.settings import Options
from tercet.schemas.time import END_OF_DATA_US, parse_time

COVARIATES = {"traffic": "", "power": "", "air": "wind_ms,water_temp_c"}
FAULT_BARS = (300, 707, 1213)
CLOSES_AFTER = 96
TARGET = slice(MEAN, FIRST_COVARIATE)

# Each takes how many bars have passed since the fault, the target's values, and their standard deviation.
FAULTS = {
    "one value times 1,000": lambda bars, values, _: np.where(bars == 0, 1000 * values, values),
    "times 1,000": lambda _, values, __: values * 1000,
    "divided by 1,000": lambda _, values, __: values / 1000,
    "times 3": lambda _, values, __: values * 3,
    "divided by 10": lambda _, values, __: values / 10,
    "plus 8 deviations": lambda _, values, deviation: values + 8 * deviation,
}


def is_unfamiliar(library, history, from_us, until_us=END_OF_DATA_US):
    """Returns whether each close in that period abstains as unfamiliar."""
    dataset = Dataset(history, library.layout, library.question, library.model.window)
    rows = dataset.usable_rows()
    times_us = dataset.closes.time_us[rows]
    closes = dataset.closes[rows[(times_us > from_us) & (times_us <= until_us)]]
    return trace_decisions(history, closes, library).reasons == "unfamiliar_input"


def unfamiliar_shares(folder, name):
    """Returns the share of one series' closes that are unfamiliar, by the kind of input."""
    case = CASES[name]
    file = case.file(folder)
    library = mine(file, until=case.split, channels=COVARIATES[name], examples=8000, episodes=512, **case.options)
    split_us = parse_time(case.split, "UTC")
    step_us = library.layout.layers.step.us
    history = read_history_for(library, [file], Options({}))
    is_tested = history.bars.end_us > split_us - 400 * step_us
    deviation = np.nanstd(history.bars.values[is_tested, CLOSE])

    shares = {"unchanged": is_unfamiliar(library, replace(history, bars=history.bars[is_tested]), split_us).mean()}
    grown = history.bars[is_tested]
    grown.values[:, TARGET] *= 4 ** np.clip((grown.end_us - split_us) / (2500 * step_us), 0, 1)[:, None]
    shares["growing fourfold"] = is_unfamiliar(library, replace(history, bars=grown), split_us).mean()
    for label, fault in FAULTS.items():
        parts = []
        for fault_us in split_us + step_us * np.array(FAULT_BARS):
            bars = history.bars[is_tested]
            after = np.flatnonzero(bars.end_us > fault_us)
            bars.values[after, TARGET] = fault(np.arange(len(after))[:, None], bars.values[after, TARGET], deviation)
            until_us = fault_us + CLOSES_AFTER * step_us
            parts.append(is_unfamiliar(library, replace(history, bars=bars), fault_us, until_us))
        shares[label] = np.concatenate(parts).mean()
    return shares


def main(folder):
    columns = [unfamiliar_shares(folder, name) for name in COVARIATES]
    print(f"| input | {' | '.join(COVARIATES)} |\n|---|--:|--:|--:|")
    for label in columns[0]:
        print(f"| {label} | {' | '.join(f'{column[label]:.1%}' for column in columns)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
