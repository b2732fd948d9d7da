"""What a backtest found: the JSON of `tercet backtest --json`."""

from typing import Literal

from pydantic import AwareDatetime

from .library import Score
from .records import Probability, Record

Interval = tuple[float, float]
Finding = Literal["works", "overconfident", "unclear", "failed", "no_skill"]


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


class Calibration(Record):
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
    question: str
    split: AwareDatetime
    until: AwareDatetime
    libraries: list[str]
    calls: Score
    by_kind: dict[str, Score]
    by_outcome: dict[str, Score]
    withheld: Score
    """Calls that were confident enough, but were not made because they were unproven or had drifted."""
    hit_rate_by_entry: dict[str, Probability]
    """With the move measured from the last tick before the decision, and from the next one after it."""
    abstentions: dict[str, int]
    methods: list[Method]
    calibration: list[Calibration]
    ablations: list[Ablation]
    forecasts: ForecastFindings | None = None
    """With `--forecasts`."""
