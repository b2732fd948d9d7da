"""The records that workers write: decisions and their outcomes, forecasts, regimes, scenes and bars.

The engine builds them without pydantic, which would be slow. Tests hold it to these definitions.
"""

import re
from operator import not_
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

RECORD_VERSION = 1
BARS_VERSION = 1
MAX_CONFIDENCE = 0.999
DEFAULT_QUESTION = "default"
_QUESTION_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

Probability = Annotated[float, Field(ge=0, le=1)]
Measure = Literal["close", "mean", "sum", "max", "min"]
EXTREMES = ("max", "min")
"""The measures that need a bar's high or low, in the order in which a lookback keeps them."""
Reason = Literal[
    "warming_up",
    "no_library",
    "unknown_series",
    "mined_period",
    "already_there",
    "unfamiliar_input",
    "no_match",
    "layers_disagree",
    "below_confidence",
    "no_proven_skill",
    "drifted",
]

REASONS = {
    "no_library": "no library was active",
    "warming_up": "its windows were not yet full",
    "unknown_series": "the library does not serve this series",
    "mined_period": "the library was mined on this very time",
    "already_there": "it was already beyond the level",
    "unfamiliar_input": "its values were unlike any that were mined",
    "no_match": "a layer's window was like none of its patterns",
    "layers_disagree": "the layers voted for different outcomes",
    "below_confidence": "no outcome was likely enough",
    "no_proven_skill": "such calls did not prove themselves in the library's holdout",
    "drifted": "this series' calls had stopped coming true",
}
"""Why a decision is an abstention, in words."""

ENSEMBLE = "ensemble"
MEMBERS = ("last", "seasonal_naive", "autoregression", "smoothing", "grey", "gep", "neighbours")
"""The methods whose forecasts the ensemble combines."""
PATH_MEMBER = "path"
"""One more, if the records have a path: the first step of the model of many steps."""


def _check_name(name: str) -> str:
    if not _QUESTION_NAME.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is no name for a question: use up to 64 letters and digits, with _ . or -")
    return name


QuestionName = Annotated[str, AfterValidator(_check_name)]


def is_default(name: str) -> bool:
    """Returns whether this is the question of an app that names none."""
    return name == DEFAULT_QUESTION


class Record(BaseModel):
    """The base of all records. Later versions may add fields, so readers ignore those that they do not know."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class BarCloseRecord(Record):
    """The base of records that are written at the close of a B bar."""

    closed_by_heartbeat: bool = Field(False, exclude_if=not_)
    """A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not revised."""


class LayerEvidence(Record):
    """How one layer's window compares with that layer's patterns."""

    pattern: str | None
    """The pattern that the live window matched, or null if it lies outside every radius."""
    distance: float
    """The root mean square distance per point from the live window to that pattern, or else to the nearest."""
    vote: str | None
    """The outcome that this layer alone favours."""


class Episode(Record):
    """A past B close that resembles this one, and the outcome that followed it."""

    series: str
    time: AwareDatetime
    outcome: str


class Evidence(Record):
    """What a call was based on."""

    theme: str | None
    """The theme that matched, as in `A2-B5-C1`."""
    layers: dict[str, LayerEvidence]
    episodes: list[Episode]
    """The most similar episodes, nearest first."""


class Decision(BarCloseRecord):
    """A call or an abstention, at the close of one B bar of one series."""

    version: Literal[1]
    id: str
    """A key that depends only on the app, the series, the question and the time."""
    series: str
    question: str = DEFAULT_QUESTION
    """The question's name."""
    asked: str | None = None
    """The question spelled out, as in `below:40 within 3 bars of 1h`. Null if there is no library."""
    time: AwareDatetime
    """The end of the B bar that closed."""
    step: str
    """The length of a B bar."""
    horizon: int
    """How many B bars ahead it looks."""
    target_time: AwareDatetime
    """The earliest end of the horizon. Bars without ticks are skipped, so it may end later."""
    kind: Literal["theme", "joint", "abstain"]
    reference: float
    """The last value of the bar that closed."""
    library: str | None
    """The id of the active library."""
    reason: Reason | None = None
    """For an abstention, why no call was made."""
    outcome: str | None = None
    confidence: Probability | None = None
    """How often calls like this one come true."""
    base_rate: Probability | None = None
    """How often the called outcome happened in the mined history."""
    alarm: str | None = None
    """For a call of `crosses`, the id of the first call in its unbroken run of warnings. Page when it equals `id`."""
    probabilities: dict[str, Probability] | None = None
    evidence: Evidence | None = None


class Outcome(BarCloseRecord):
    """What followed a call, once its horizon has passed."""

    version: Literal[1]
    id: str
    """The decision's id."""
    series: str
    question: str = DEFAULT_QUESTION
    """The question's name."""
    asked: str | None = None
    """The question spelled out, as it was when the call was made."""
    time: AwareDatetime
    """The decision's time."""
    called: str
    """The outcome that the decision named."""
    confidence: Probability
    void: bool
    """A gap or a change of layers spoiled the horizon. `actual`, `hit` and `move` are then null."""
    actual: str | None
    hit: bool | None
    move: float | None
    """The change to the end of the horizon or, for a crossing, to the value that went furthest toward the level."""


class ForecastPath(Record):
    """The forecasts of a series' next open bars. Each list has an entry for each step."""

    target_time: list[AwareDatetime]
    """The start of each bar."""
    value: list[float]
    """The median."""
    lower: list[float]
    upper: list[float]
    mean: list[float]
    """The expected value. Unlike medians, these can be added up over steps or series."""
    quantiles: dict[str, list[float]]
    """By level, such as `0.1`. They never cross."""


class Forecast(BarCloseRecord):
    """A forecast made at the close of a B bar. All fields but `path` describe the series' next bar."""

    version: Literal[1]
    series: str
    time: AwareDatetime
    """The end of the bar that closed."""
    target_time: AwareDatetime
    """The start of the bar that is forecast."""
    step: str
    of: Measure
    """Which figure of that bar is forecast."""
    value: float
    lower: float
    upper: float
    coverage: Probability
    """How often the bar falls between `lower` and `upper`."""
    members: dict[str, float]
    """Each method's own forecast. One that lacks the bars it needs is left out."""
    path: ForecastPath | None = None
    """With `--steps`, `--quantiles`, `--known` or `--holidays`: the forecast of every step, from the first."""
    library: str | None = None
    """The id of the library, where there is one."""


class Trend(Record):
    """A part of a window that rises, falls or stays level. Bars are counted from 0, the window's first."""

    start: int
    end: int
    slope: float
    """The mean change from one bar to the next, in the channel's units."""


class Regime(BarCloseRecord):
    """The state that a series is in at a B close. It is never revised."""

    version: Literal[1]
    series: str
    time: AwareDatetime
    """The end of the window's last bar."""
    start: AwareDatetime
    """The start of the window's first bar."""
    label: str
    confidence: Probability
    """How often labels like this one are right."""
    probabilities: dict[str, Probability]
    novel: bool
    """The window is unlike all the training windows. Its probabilities then fade toward the base rates."""
    segments: dict[str, list[Trend]]
    """The trends of `value` and of each covariate."""
    library: str | None = None
    """The id of the active library."""


class Segment(Record):
    """One channel's part in a scene. Each time is the start of a bar, and the bar at `end` is included."""

    start: AwareDatetime
    peak: AwareDatetime
    end: AwareDatetime


class Scene(BarCloseRecord):
    """One event, seen in each channel in turn."""

    version: Literal[1]
    series: str
    time: AwareDatetime
    """The end of the B bar at which the scene became known. That is well after its peaks."""
    pattern: str | None
    """The nearest pattern, as in `S2`. Null if the mined history had no scenes."""
    novel: bool
    """Whether it lies further from that pattern than 99% of the pattern's members."""
    channels: dict[str, Segment]
    """Each channel's segment, in the order of linking."""
    final: bool = True
    """False only from `tercet scenes`, if the bars stop before `time`. More of them could have changed the scene."""
    library: str | None = None
    """The id of the active library."""


class Bar(Record):
    """A closed C bar. It replaces any earlier record with the same series and time.

    One that had ticks of covariates alone has a count of 0, and nulls for the target.
    """

    version: Literal[1]
    series: str
    time: AwareDatetime
    """The bar's start."""
    end: AwareDatetime
    step: str
    """The length of a C bar. The one at a clock change may be shorter or longer."""
    count: int
    mean: float | None
    open: float | None
    high: float | None
    low: float | None
    close: float | None
    channels: dict[str, float | None] | None = None
    """Each covariate's aggregate, or null if the bar had no tick of it."""
    closed_by_heartbeat: bool = Field(False, exclude_if=not_)
    """A heartbeat closed the bar. If more ticks come for it, it is written again."""
    last_tick: AwareDatetime | None = Field(None, exclude_if=not_)
    """Set on a series' newest backfilled bar. Live ticks after this time still count in the bar."""
    retracted: bool = Field(False, exclude_if=not_)
    """The bar's ticks had a wrong time, so there is no such bar. Its count is 0, and its values are null."""
    backfilled: bool = Field(False, exclude_if=not_)
    """A backfill wrote it, and not a worker."""
    corrected: bool = Field(False, exclude_if=not_)
    """A backfill wrote it in place of an earlier bar."""


class KnownValues(Record):
    """Values of inputs that are known in advance, written when they are new or have changed."""

    version: Literal[1]
    series: str
    """`*` if they count for every series. Each partition then has its own copy."""
    time: AwareDatetime
    known: dict[str, float | None]
    """By the inputs' names. Null withdraws a value."""
    issued: AwareDatetime | None = None
    """When they were issued, if their producer said so."""
    received: AwareDatetime | None = None
    """Otherwise, the time from which the worker's decisions could see them. Absent for a backfill."""
    backfilled: bool = Field(False, exclude_if=not_)
    """A backfill wrote it, and not a worker."""


class Event(Record):
    """An isolated event, written once however often it was announced."""

    version: Literal[1]
    series: str
    """`*` if it counts for every series."""
    time: AwareDatetime
    event: str
    backfilled: bool = Field(False, exclude_if=not_)
    """A backfill wrote it, and not a worker."""
