"""The results of a backtest, which `tercet backtest --json` prints."""

from typing import Literal

from pydantic import AwareDatetime, Field

from .episodes import WarningFindings
from .library import Score
from .records import Probability, Record

BASE_RATE = "base rate"
"""The name of the method that always calls the commonest outcome."""
PERSISTENCE = "persistence"
# F3 to F5 are their names in the published experiment.
ARIMA = "F3 ARIMA"
LAYER_B = "F4 layer B alone"
WAVELET_ARIMA = "F5 wavelet ARIMA"
FIXED_METHODS = (BASE_RATE, PERSISTENCE, ARIMA, LAYER_B, WAVELET_ARIMA)
"""The simpler methods of every backtest, in order. The seasonal ones that suit its bars follow them."""

_LABELS = {BASE_RATE: "commonest outcome", ARIMA: "ARIMA", LAYER_B: "layer B alone", WAVELET_ARIMA: "wavelet ARIMA"}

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
        """Its plain name for reports, where "base rate" means how often an outcome happens."""
        return _LABELS.get(self.name, self.name)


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


class StepScore(Record):
    """The accuracy of the forecasts of one step ahead."""

    step: int
    """1 is the next bar."""
    bars: int
    mean_error: float
    naive_error: float
    """That of the seasonal naive forecast: the latest value from the same point of the season."""
    against_naive: float | None
    """The ratio of the two, with each series on its own scale. Null if the naive forecast never erred."""
    covered: Probability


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
    by_step: tuple[StepScore, ...] = ()
    """With `--steps`, the score of each. The fields above are of the first."""


class Trading(Record):
    """The results of acting on the calls. Returns are shares of a fixed capital, over the whole test."""

    cost: str
    """The cost of each purchase or sale, as `--cost` gave it."""
    entry: Literal["last", "next"]
    """Whether orders were filled at the last tick before a decision, or at the next one after it."""
    calls: int
    """How many calls bought or sold."""
    net_return: float
    net_interval: Interval | None
    """The 95% interval of the net return. Null if there were fewer than five independent calls."""
    net_return_by_entry: dict[str, float]
    gross_return: float
    """The return before costs."""
    buy_and_hold_return: float
    turnover: float
    """The worth of all purchases and sales, in multiples of the capital."""
    max_drawdown: float
    """The largest fall of the net return from an earlier peak."""
    break_even_cost: float | None
    """The cost at which the net return is 0, in percent if `cost` is. 0 after a gross loss, and null with no trade."""
    years: float
    """The length of the test."""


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
    warnings: WarningFindings | None = None
    """Present for `rises_above` and `falls_below`."""
    trading: Trading | None = None
    """Present with `--cost`."""
