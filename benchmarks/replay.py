"""All of `replay`, from the file to a frame of decisions, against its DTW searches alone in dtaidistance's C code."""

import os
import sys
import time
from importlib.resources import files

os.environ["POLARS_MAX_THREADS"] = "1"

import numpy as np
from dtaidistance import dtw

from tercet.miner import mine, replay
from tercet.miner.dataset import Dataset
from tercet.miner.runner import read_history_for
from tercet.models.bars.normalise import NormalisedWindows, anchored, band_radius, standardised
from tercet.models.dtw import Candidates
from tercet.schemas.settings import Options

TARGET = 10 if "NUMBA_CPU_NAME" in os.environ else 20  # AVX2 has vectors of half the width
FILE = str(files("tercet.cli") / "data" / "i94.csv.gz")
SPLIT = "2018-01-01"


def searches(library):
    """For each layer, those among the episodes and in the residual set: queries, candidates, lengths and voters."""
    ledger = Dataset(read_history_for(library, [FILE], Options({})), library.layout, library.question, 16)
    rows = np.flatnonzero(ledger.has_full_windows & (ledger.closes.time_us > library.mined_until_us))
    shapes = NormalisedWindows.of(ledger.examples(rows).windows, library.layout)
    model = library.model
    for name, episodes, voters, patterns in zip(
        "ABC", model.episodes.windows, model.episodes.neighbours, model.layers, strict=False
    ):
        columns = shapes.layer(library.layout, name)
        length = episodes.shape[1]
        yield anchored(columns[:, :, -length:]), episodes, np.full(len(episodes), length), voters
        yield standardised(columns[:, :, -16:]), patterns.residual, patterns.residual_lengths, 5


def main():
    library = mine(FILE, layers="12h,2h,1h", until=SPLIT)
    ours = np.inf
    for _ in range(4):
        began = time.process_time()
        decided = len(replay(FILE, library, from_=SPLIT, all=True))
        ours = min(ours, time.process_time() - began)

    theirs = 0.0
    for queries, candidates, lengths, voters in searches(library):
        radius = band_radius(queries.shape[1])
        lines = [line[:length, 0].astype(float) for line, length in zip(candidates, lengths, strict=True)]
        lines = [*queries[..., 0].astype(float), *lines]
        if (lengths == queries.shape[1]).all():
            lines = np.array(lines)  # dtaidistance is quicker on a matrix than on a list
        block = ((0, len(queries)), (len(queries), len(lines)))
        began = time.process_time()
        found = dtw.distance_matrix(lines, window=radius + 1, block=block, compact=True, parallel=False, use_c=True)
        found = np.asarray(found).reshape(len(queries), -1)
        np.argpartition(found, voters, axis=1)
        theirs += time.process_time() - began
        np.testing.assert_allclose(Candidates(candidates, lengths).squared(queries, radius), found**2, 1e-3, 1e-5)

    print("| decisions | Tercet, µs each | dtaidistance, µs each | times faster |\n|--:|--:|--:|--:|")
    print(f"| {decided:,} | {ours / decided * 1e6:.0f} | {theirs / decided * 1e6:,.0f} | {theirs / ours:.0f} |")
    if theirs / ours < TARGET:
        sys.exit(f"The lead is under the target of {TARGET}.")


if __name__ == "__main__":
    main()
