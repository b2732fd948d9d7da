"""What a backtest finds about warnings, counted in episodes and alarms."""

from pydantic import AwareDatetime

from .records import Probability, Record


class EpisodeScore(Record):
    """How one way of warning did."""

    warned: int
    """The episodes that had a warning within the horizon before them."""
    median_lead_seconds: float | None
    """From an episode's first such warning to the start of the C bar that crossed. At most the horizon."""
    mean_lead_seconds: float | None
    alarms: int
    """Unbroken runs of warnings."""
    false_alarms: int
    """Those in which no warning came true."""
    false_alarms_per_month: float
    """For a mean series."""
    time_in_alarm: Probability
    """The share of the B closes that were asked about, and got a warning."""


class ThresholdScore(Record):
    """Warnings from one confidence up, beside a plain threshold on the present value with no more false alarms."""

    confidence: Probability | None
    """Null for the warnings that were made, as each library has a threshold of its own."""
    tercet: EpisodeScore
    plain: EpisodeScore
    """Its threshold was chosen with hindsight, on the test itself."""
    plain_value: float | None
    """The value from which it warns. Null if it never does, or if the series have different levels."""


class MissedEpisode(Record):
    """An episode that had no warning."""

    series: str
    time: AwareDatetime
    """The start of the C bar that crossed."""
    level: float
    peak: float
    """The value that went furthest beyond the level."""
    probability: Probability | None
    """The highest that a crossing was given within the horizon before it."""
    reason: str
    """Why that close got no warning."""


class WarningFindings(Record):
    """The episodes of a test. One begins where a series crosses its level, after a whole horizon on the near side."""

    episodes: int
    series_months: float
    """The length of the test, summed over its series."""
    levels: dict[str, float]
    """By tested series. Percentiles are of the history before the split."""
    thresholds: list[Probability]
    """The least confidence of a warning, in each library."""
    accepted_false_alarms_per_month: float | None
    """From `--false-alarms`."""
    made: ThresholdScore
    """The warnings that a worker would have made."""
    by_threshold: list[ThresholdScore]
    """What other thresholds would have given, had the warnings been proven and never drifted."""
    missed: list[MissedEpisode]
    """The furthest beyond the level first. At most 100 are listed."""
