"""The published oil experiment, on Brent: layers 6d, 1d and 2h, two days ahead, with OPEC's announcements as events.

python benchmarks/oil.py DATA
"""

import sys
from pathlib import Path

import numpy as np

from tercet.miner import backtest
from tercet.models.decisions.evaluation import hit_rate_of
from tercet.reports.library import describe_score


def main(folder):
    for rule in ("unanimous", "weighted"):
        result = backtest(
            folder / "oil_brent_1h.csv.gz",
            events=folder / "oil_opec_announcements.csv.gz",  # only its dates are read
            value="close",
            layers="6d,1d,2h",
            horizon=2,
            split="2020-01-01",
            rule=rule,
            min_confidence=0.5,  # the published rule has no threshold
        )
        library = result.run.libraries[0]
        patterns = ", ".join(str(len(layer.shapes)) for layer in library.model.layers)
        print(f"\n## The {rule} rule\n\nPatterns  {patterns}\nThemes    {len(library.model.themes)}")
        if rule == "unanimous":
            decisions = result.run.decisions
            outcomes = result.run.examples.outcomes
            agreed = ~np.isnan(decisions.confidence)
            rate = hit_rate_of((decisions.outcome == outcomes.actual)[agreed], outcomes[agreed])
            low, high = rate.interval
            print(f"Agreed    {agreed.sum()} times, and came true {rate.rate:.1%} ({low:.1%} to {high:.1%})")
        print(f"Withheld  {describe_score(result.findings.withheld)}\n{result}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
