"""What a library may say, and the measurements behind that."""

from pydantic import NonNegativeInt

from ..records import Probability
from .model import Part


class Policy(Part):
    thresholds: list[Probability]
    """The least confidence at which each outcome is called."""
    proven: list[bool]
    """Whether calls of each outcome beat its base rate in the check. Others are never made."""
    trust: list[Probability]
    """For calls of each outcome, the share of the evidence, in log odds, that is kept. Below 1 if they fell short."""
    serves: str = "*"
    serves_unseen: bool = True
    """Whether series that were not mined get decisions."""
    unchecked: tuple[str, ...] = ()
    """Mined series that had too few occasions in the check. They are treated like those that were not mined."""
    muted: tuple[str, ...] = ()
    """Mined series on which the check's calls fell clearly short."""


class Score(Part):
    """How a set of calls fared."""

    occasions: NonNegativeInt
    calls: NonNegativeInt
    independent_calls: float
    """What the calls are worth as evidence, given that they overlap and come in runs."""
    stated: Probability | None
    """The mean confidence."""
    hit_rate: Probability | None
    hit_interval: tuple[Probability, Probability] | None
    """At 95%."""
    base_rate: Probability | None
    """Of the outcomes that were called."""
    p_value: Probability
    """The chance of so many hits if calls came true only at their base rate."""


class Validation(Part):
    fitted_occasions: NonNegativeInt
    check_from_us: int
    """Nothing from here on took part in fitting."""
    check: Score
    """Every call that the model would make from there on, proven or not."""
    by_outcome: list[Score]
    unseen_series: Score | None
    """The check of a model that was fitted on half of the series, on the other half."""
    candidates: NonNegativeInt
    """How many possible themes were tested."""
    refused_themes: list[str]
    """Those named in the settings that failed the test."""
