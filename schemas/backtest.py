"""What a backtest found: the JSON of `tercet backtest --json`."""

from typing import Literal

from pydantic import AwareDatetime, Field

from .library import Score
from .records import Probability, Record

BASE_RATE = "base rate"
"""The name of the method that always calls the commonest outcome."""

Interval = tuple[float, float]
Finding = Literal["works", "overconfident", "unclear", "failed", "not_proven", "no_skill"]


class Rate(Record):
    rate: Probability
    interval: Interval
    """At 95%, allowing for overlapping horizons and for runs of hits."""


class Method(Record):
    name: str
    on_calls: Rate | None
    """Its hit rate on the occasions where Tercet called."""
    lead: Interval | None
    """The 95% interval of Tercet's hit rate less this one's, on those occasions."""
    on_all: Rate | None

    @property
    def label(self) -> str:
        """Its name in text, where "base rate" means how often an outcome happens."""
        return "commonest outcome" if self.name == BASE_RATE else self.name


class Recall(Record):
    """How much of one outcome was called."""

    happened: int
    """The occasions that it followed."""
    called: int
    """Those of them on which it was called."""
    rate: Probability | None


class CalibrationBin(Record):
    """Occasions whose likeliest outcome was given about the same probability."""

    occasions: int
    stated: Probability
    actual: Rate


class Ablation(Record):
    evidence: str
    error: Probability
    """The miss rate on the 90% of occasions where it was surest."""
    brier: float
    """The mean squared error of the probabilities. Lower is better."""


class ForecastError(Record):
    name: str
    mean_error: float
    """The mean absolute error, in the series' own units."""
    against_last: float | None
    """Over that of the last value, with each series on its own scale. Null if no series ever moved."""


class ForecastFindings(Record):
    bars: int
    stated: Probability
    covered: Probability
    """How often the bar fell in its range."""
    mean_width: float
    methods: list[ForecastError]
    """The ensemble, its members and ARIMA. A member that could not say counts as the last value."""


class Findings(Record):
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
    """With the move measured from the last tick before the decision, and from the next one after it.

    Of the calls or, if none was made, of those that were withheld as unproven.
    """
    abstentions: dict[str, int]
    methods: list[Method]
    calibration: list[CalibrationBin]
    ablations: list[Ablation]
    forecasts: ForecastFindings | None = None
    """With `--forecasts`."""
