"""What the grey forecaster learns, and a series' season."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from .arrays import Integers, Reals, expect_shape, expect_within
from .model import Part

SHORTEST_WINDOW, LONGEST_WINDOW = 4, 12
WINDOW_LENGTHS = range(SHORTEST_WINDOW, LONGEST_WINDOW + 1)
ORDERS_PER_LENGTH = 10
CANDIDATES = len(WINDOW_LENGTHS) * ORDERS_PER_LENGTH
LONGEST_SEASON = 1_000_000


class GreyModel(Part):
    """A candidate is a window length and an order in which that window's values are fitted."""

    orders: Integers
    """(lengths, orders, 12): the value that takes each position, with 0 for the window's oldest. Padded with 0."""
    weights: Reals
    """(lengths, 11): of each position from the second on. Padded with 0."""
    scores: Reals
    """(rows, candidates): log weights after training. A row for each hour of day, or one for bars of a day or more."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect_shape("orders", self.orders, len(WINDOW_LENGTHS), ORDERS_PER_LENGTH, LONGEST_WINDOW)
        expect_shape("weights", self.weights, len(WINDOW_LENGTHS), LONGEST_WINDOW - 1)
        expect_shape("scores", self.scores, None, CANDIDATES)
        expect_within("weights", self.weights, 0, 1)
        for length, orders in zip(WINDOW_LENGTHS, self.orders, strict=True):
            if (np.sort(orders[:, :length]) != np.arange(length)).any():
                raise ValueError(f"an order of length {length} does not take each value once")
        return self


class Season(Part):
    bars: int = Field(ge=1, le=LONGEST_SEASON)
    """The period. A bar's slot is its number on the local clock, modulo this."""
    profile: Reals | None
    """Each slot's mean over the overall mean. None if a slot's mean is not positive."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.profile is not None:
            expect_shape("profile", self.profile, self.bars)
            if self.profile.min() <= 0:
                raise ValueError("profile must be positive")
        return self
