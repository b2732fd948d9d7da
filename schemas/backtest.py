"""The results of a backtest, which `tercet backtest --json` prints."""

from typing import Literal

from pydantic import AwareDatetime, Field

from .library import Score
from .records import Probability, Record

BASE_RATE = "base rate"
"""The name of the method that always calls the commonest outcome."""

Interval = tuple[float, float]
Finding = Literal["works", "overconfident", "unclear", "failed", "not_proven", "no_skill"]


class Rate(Record):
    """A hit rate with its confidence interval."""

    rate: Probability
    interval: Interval
    """The 95% interval, allowing for overlapping horizons and for runs of hits."""


class Method(Record):
    """The hit rates of Tercet or of one baseline."""

    name: str
    on_calls: Rate | None
    """Its hit rate at the B closes where Tercet called."""
    lead: Interval | None
    """The 95% interval of Tercet's hit rate less this one's, at those closes."""
    on_all: Rate | None
    """Its hit rate at all B closes."""

    @property
    def label(self) -> str:
        """Its name in reports, where "base rate" means how often an outcome happens."""
        return "commonest outcome" if self.name == BASE_RATE else self.name


class Recall(Record):
    """How many of one outcome's occurrences were called."""

    happened: int
    """The number of B closes that it followed."""
    called: int
    """How many of those it was called at."""
    rate: Probability | None


class CalibrationBin(Record):
    """The B closes whose likeliest outcome was given about the same probability."""

    occasions: int
    """The number of B closes."""
    stated: Probability
    """The mean of that probability."""
    actual: Rate
    """How often the outcome followed."""


class Ablation(Record):
    """How well the model does with all its evidence, or with some left out."""

    evidence: str
    error: Probability
    """The miss rate at the 90% of B closes where it was surest."""
    brier: float
    """The mean squared error of the probabilities. Lower is better."""


class ForecastError(Record):
    """The accuracy of one forecasting method."""

    name: str
    mean_error: float
    """The mean absolute error, in the series' own units."""
    against_last: float | None
    """Its error over that of the last value, with each series on its own scale. Null if no series ever moved."""


class ForecastFindings(Record):
    """The accuracy of the forecasts, and the coverage of their ranges."""

    bars: int
    stated: Probability
    """The coverage that the ranges were meant to have."""
    covered: Probability
    """How often the bar fell in its range."""
    mean_width: float
    methods: list[ForecastError]
    """The ensemble, its members and ARIMA. Where a member had no forecast, the last value counts for it."""


class Findings(Record):
    """Everything that a backtest found."""

    version: Literal[1] = 1
    finding: Finding
    verdict: str
    """The finding in plain words."""
    more_history_days: float | None = None
    """For `not_proven`, about how much more history would prove the calls. Null if no length would."""
    sample: str | None = None
    """What was tested, if the history was too large to test all of it."""
    question: str
    split: AwareDatetime
    until: AwareDatetime
    libraries: list[str]
    calls: Score
    by_kind: dict[str, Score]
    by_outcome: dict[str, Score]
    recall: dict[str, Recall] = Field(default_factory=dict)
    withheld: Score
    """Calls that were confident enough, but were not made because they were unproven or had drifted."""
    hit_rate_by_entry: dict[str, Probability]
    """The hit rate with the move measured from the last tick before the decision, and from the next one after it.

    It is that of the calls or, if none was made, of those that were withheld as unproven.
    """
    abstentions: dict[str, int]
    methods: list[Method]
    calibration: list[CalibrationBin]
    ablations: list[Ablation]
    forecasts: ForecastFindings | None = None
    """Present with `--forecasts`."""
