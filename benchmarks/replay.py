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

TARGET_SPEED_UP = 2
FILE = str(files("tercet.cli") / "data" / "i94.csv.gz")
SPLIT = "2018-01-01"
WINDOW = 16
RESIDUAL_NEIGHBOURS = 5


def searches(library):
    """Yields each layer's searches among its episodes and its residual set: queries, candidates, lengths and k."""
    dataset = Dataset(read_history_for(library, [FILE], Options({})), library.layout, library.question, WINDOW)
    rows = np.flatnonzero(dataset.has_full_windows & (dataset.closes.time_us > library.mined_until_us))
    windows = NormalisedWindows.of(dataset.examples(rows).windows, library.layout)
    model = library.model
    for name, episodes, neighbours, patterns in zip(
        "ABC", model.episodes.windows, model.episodes.neighbours, model.layers, strict=False
    ):
        columns = windows.layer(library.layout, name)
        length = episodes.shape[1]
        yield anchored(columns[:, :, -length:]), episodes, np.full(len(episodes), length), neighbours
        yield standardised(columns[:, :, -WINDOW:]), patterns.residual, patterns.residual_lengths, RESIDUAL_NEIGHBOURS


def main():
    library = mine(FILE, layers="12h,2h,1h", until=SPLIT)
    our_s = np.inf
    for _ in range(4):
        began = time.process_time()
        decisions = len(replay(FILE, library, from_=SPLIT, all=True))
        our_s = min(our_s, time.process_time() - began)

    their_s = 0.0
    for queries, candidates, lengths, neighbours in searches(library):
        radius = band_radius(queries.shape[1])
        sequences = [window[:length, 0].astype(float) for window, length in zip(candidates, lengths, strict=True)]
        sequences = [*queries[..., 0].astype(float), *sequences]
        if (lengths == queries.shape[1]).all():
            sequences = np.array(sequences)  # dtaidistance is quicker on a matrix than on a list
        block = ((0, len(queries)), (len(queries), len(sequences)))
        began = time.process_time()
        distances = dtw.distance_matrix(
            sequences, window=radius + 1, block=block, compact=True, parallel=False, use_c=True
        )
        distances = np.asarray(distances).reshape(len(queries), -1)
        np.argpartition(distances, neighbours, axis=1)
        their_s += time.process_time() - began
        squared = Candidates(candidates, lengths).squared(queries, radius)
        np.testing.assert_allclose(squared, distances**2, rtol=1e-3, atol=1e-5)

    print("| decisions | Tercet, µs each | dtaidistance, µs each | times faster |\n|--:|--:|--:|--:|")
    print(
        f"| {decisions:,} | {our_s / decisions * 1e6:.0f} | {their_s / decisions * 1e6:,.0f} | {their_s / our_s:.0f} |"
    )
    if their_s / our_s < TARGET_SPEED_UP:
        sys.exit(f"The lead is under the target of {TARGET_SPEED_UP}.")


if __name__ == "__main__":
    main()
