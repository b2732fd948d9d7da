"""Random walks as markets and sensors record them. Nothing in their past tells which way they go next."""

import numpy as np
import polars as pl
import synthetic

LAYERS = "8m,4m,1m"
KINDS = ("plain", "sessions", "gaps", "bounce", "ties", "grid")
OUTCOMES = ("direction", "min_move", "bands", "above", "below")
_SESSION_TICKS = 21  # with a start at minute 3, a session's first B bar has one tick
_SESSION_MINUTES = 40


def walk(kind, ticks=3000, seed=0, name=None):
    """One tick a minute, but for sessions and gaps. The seed also picks the steps' distribution and the kind's size."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    steps = synthetic.walk(ticks + 1, seed, kind=rng.choice(["gaussian", "heavy_tailed", "clustered"]))["value"]
    steps = np.diff(steps.to_numpy())
    minutes = np.arange(ticks)
    if kind == "sessions":
        minutes = 3 + minutes // _SESSION_TICKS * _SESSION_MINUTES + minutes % _SESSION_TICKS
    elif kind == "gaps":
        minutes = np.cumsum(np.where(rng.random(ticks) < 0.02, rng.integers(5, 40, ticks), rng.geometric(0.6, ticks)))
    elif kind == "ties":
        steps *= rng.random(ticks) < rng.choice([0.1, 0.3, 0.6])
    if kind in ("sessions", "gaps"):
        steps *= np.sqrt(np.diff(minutes, prepend=minutes[0] - 1))  # the walk goes on between ticks
    values = 1000 + steps.cumsum()
    if kind == "bounce":
        values += rng.choice([5, 10, 30]) * (rng.choice([-1, 1], ticks) if seed % 2 else rng.standard_normal(ticks))
    elif kind == "grid":
        step = rng.choice([1, 4, 8])
        values = step * np.round(values / step)
    return synthetic.frame(values, name).with_columns(
        time=pl.lit(synthetic.START) + pl.duration(minutes=pl.Series(minutes))
    )


def question(outcome, ticks, level_at):
    """Settings for this kind of outcome. A level is where the walk is at the share `level_at` of its length."""
    values = ticks["value"]
    move = round(values.diff(4).abs().mean(), 3)
    level = round(values[int(level_at * len(values))], 3)
    return {
        "direction": {},
        "min_move": {"min_move": str(move)},
        "bands": {"outcome": f"bands:{-move},{move}"},
        "above": {"outcome": f"above:{level}"},
        "below": {"outcome": f"below:{level}"},
    }[outcome]
