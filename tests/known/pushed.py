"""A random walk whose steps are known in advance, but for a little noise. Without them it cannot be called."""

from functools import cache

import numpy as np
import polars as pl
import synthetic

from tercet.miner import mine


def pushed_walk(ticks, seed=0, name=None):
    rng = np.random.default_rng(seed)
    push, noise, decoy = rng.standard_normal((3, ticks)).round(3)
    return synthetic.frame((1000 + (push + 0.5 * noise).cumsum()).round(3), name, push=push, decoy=decoy)


def forecasts_of(ticks):
    """Each push as issued 10 minutes ahead, and wrong. Then 4 minutes ahead, and right. Then afterwards, as 0."""
    issues = [(-10, -pl.col("push")), (-4, pl.col("push")), (1, 0.0)]
    columns = ticks.drop("value")
    return pl.concat(
        columns.with_columns(issued=pl.col("time") + pl.duration(minutes=minutes), push=push)
        for minutes, push in issues
    )


@cache
def pushed_library():
    return mine(pushed_walk(3000), layers=synthetic.LAYERS, known="push,decoy", holidays="US", episodes=256)
