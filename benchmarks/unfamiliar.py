"""How many closes abstain as `unfamiliar_input`, on real series as they are and with planted faults.

python benchmarks/unfamiliar.py DATA
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import TASKS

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


def flags(library, history, from_us, until_us=END_OF_DATA_US):
    """Whether each close in that time is unfamiliar."""
    ledger = Dataset(history, library.layout, library.question, library.model.window)
    rows = ledger.usable_rows()
    times_us = ledger.closes.time_us[rows]
    closes = ledger.closes[rows[(times_us > from_us) & (times_us <= until_us)]]
    return trace_decisions(history, closes, library).reasons == "unfamiliar_input"


def shares(folder, name):
    stem, value, layers, horizon, split = TASKS[name]
    file = folder / f"{stem}.csv.gz"
    question = {"value": value, "layers": layers, "horizon": horizon, "channels": COVARIATES[name]}
    library = mine(file, until=split, examples=8000, episodes=512, **question)
    split_us = parse_time(split, "UTC")
    step_us = library.layout.layers.step.us
    history = read_history_for(library, [file], Options({}))
    tested = history.bars.end_us > split_us - 400 * step_us
    deviation = np.nanstd(history.bars.values[tested, CLOSE])

    found = {"unchanged": flags(library, replace(history, bars=history.bars[tested]), split_us).mean()}
    grown = history.bars[tested]
    grown.values[:, TARGET] *= 4 ** np.clip((grown.end_us - split_us) / (2500 * step_us), 0, 1)[:, None]
    found["growing fourfold"] = flags(library, replace(history, bars=grown), split_us).mean()
    for label, fault in FAULTS.items():
        parts = []
        for fault_us in split_us + step_us * np.array(FAULT_BARS):
            bars = history.bars[tested]
            after = np.flatnonzero(bars.end_us > fault_us)
            bars.values[after, TARGET] = fault(np.arange(len(after))[:, None], bars.values[after, TARGET], deviation)
            parts.append(flags(library, replace(history, bars=bars), fault_us, fault_us + CLOSES_AFTER * step_us))
        found[label] = np.concatenate(parts).mean()
    return found


def main(folder):
    columns = [shares(folder, name) for name in COVARIATES]
    print(f"| input | {' | '.join(COVARIATES)} |\n|---|--:|--:|--:|")
    for label in columns[0]:
        print(f"| {label} | {' | '.join(f'{column[label]:.1%}' for column in columns)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
