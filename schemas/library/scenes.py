"""The scene model in a library: each series' baselines, the patterns, and how many scenes chance would give."""

from collections.abc import Sized
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ..records import Probability
from ..settings.layout import Layout
from ..settings.tasks import (
    MAX_SCENE_PATTERNS,
    MAX_WINDOW_REACH,
    Cycle,
    ReachBars,
    SegmentRule,
    SmoothingBars,
    channel_names,
    scene_lookback_bars,
)
from ..time import EARLIEST_US, END_OF_DATA_US
from .base import LibraryPart, TaskModel, expect_within

SPECTRAL_FEATURES = 5
MAX_PROFILE_BINS = 168


class SceneChannel(LibraryPart):
    """How peaks are found in one channel."""

    name: str
    trough: bool
    logarithm: bool
    threshold: PositiveFloat
    """The least height of a peak, in robust deviations."""


class SceneScale(LibraryPart):
    """The baseline of one channel of one series.

    The median and the robust deviation are those of what is left without its cycle and its drift.
    """

    median: float
    deviation: NonNegativeFloat
    """0 gives no segments."""
    drifts: bool = False
    period: float = Field(1, ge=1)
    """The cycle's length, in bars."""
    profile: list[float] = Field(default_factory=list, max_length=MAX_PROFILE_BINS)
    """The cycle's usual level in equal parts of it. Empty if there is no cycle."""


class SceneExample(LibraryPart):
    """A scene from the mined history."""

    series: str
    peak_us: int = Field(ge=EARLIEST_US, le=END_OF_DATA_US)
    """The start of the bar of its first peak."""
    shapes: list[Annotated[list[tuple[int, float]], Field(min_length=1)]]
    """Each channel's segment, as bars from that peak and robust deviations."""


class ScenePattern(LibraryPart):
    """A cluster of scenes."""

    centre: list[float]
    count: PositiveInt
    radius: NonNegativeFloat
    """The 99th percentile of its members' distances. A scene beyond it is novel."""
    lags: list[float]
    """The median bars from the first channel's peak to each channel's."""
    lengths: list[float]
    """The median bars in each channel's segment."""
    example: SceneExample
    """The member nearest the centre."""


class SceneChance(LibraryPart):
    """The significance of the number of scenes, against the numbers with the channels shifted against each other."""

    found: NonNegativeInt
    expected: NonNegativeFloat
    p_value: Probability
    seasons: list[str]
    """What the shifts were multiples of. Empty if every series was too short to shift."""


class SceneModel(TaskModel):
    """Everything that was fitted for scenes."""

    channels: list[SceneChannel] = Field(min_length=2, max_length=33)
    """The channels, in the order of linking."""
    reach: ReachBars
    smoothing: SmoothingBars
    gaps: NonNegativeInt
    segments: SegmentRule
    calendar: list[Cycle] = Field(max_length=3)
    scales: dict[str, list[SceneScale]]
    """For each mined series, the baseline of each channel."""
    serves_any: bool
    """The history named no series, so its one scale serves all. Otherwise a series without a scale gets no scenes."""
    positions: dict[str, tuple[float, float]]
    """Each series' latitude and longitude. Empty if position is not a feature."""
    means: list[float]
    weights: list[NonNegativeFloat]
    """A feature, less its mean, is multiplied by this."""
    patterns: list[ScenePattern] = Field(max_length=MAX_SCENE_PATTERNS)
    """The most common first."""
    chance: SceneChance

    @property
    def lookback(self) -> int:
        drifts = any(scale.drifts for own in self.scales.values() for scale in own)
        return scene_lookback_bars(len(self.channels), self.reach, self.smoothing, drifts)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        count = len(self.channels)
        per_channel: list[Sized] = [{channel.name for channel in self.channels}, *self.scales.values()]
        per_channel += [
            values for pattern in self.patterns for values in (pattern.lags, pattern.lengths, pattern.example.shapes)
        ]
        expect_within("the number of a scene's channels", list(map(len, per_channel)), count, count)
        features = sum(feature_blocks(count, len(self.calendar), bool(self.positions)))
        per_feature = [self.means, self.weights, *(pattern.centre for pattern in self.patterns)]
        expect_within("the number of a scene's features", list(map(len, per_feature)), features, features)
        expect_within("a scene's gaps", self.gaps, 0, self.reach - 1)
        if self.segments == "window":
            expect_within("the reach of a scene's windows", self.reach, 1, MAX_WINDOW_REACH)
        if self.serves_any and len(self.scales) != 1:
            raise ValueError("scenes that serve any series need exactly one scale")
        if self.positions and self.positions.keys() != self.scales.keys():
            raise ValueError("scenes have positions for other series than they have scales for")
        return self

    def check_layout(self, layout: Layout) -> None:
        self.columns_in(layout)

    def columns_in(self, layout: Layout) -> list[int]:
        """Returns each channel's index among the target and the covariates. Raises ValueError if one has none."""
        known = channel_names(layout)
        for channel in self.channels:
            if channel.name not in known:
                raise ValueError(f"scenes need the channel {channel.name!r}, which the bars do not have")
        return [known.index(channel.name) for channel in self.channels]


def feature_blocks(channels: int, cycles: int, positioned: bool) -> tuple[int, int, int, int]:
    """Returns how many columns the spectral, timing, calendar and position blocks of the features have."""
    return SPECTRAL_FEATURES * channels, 2 * channels - 1, 2 * cycles, 2 * positioned
