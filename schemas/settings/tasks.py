"""Settings for the tasks other than decisions, and the lookback that each needs."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from ..errors import TercetError
from ..records import Measure
from ..time import DAY_US, WEEK_US, YEAR_US, Span
from .base import CommaSeparated, SettingsGroup
from .layout import Layout

RECENT_BARS = 16
"""How many bars the members of the ensemble read, beyond a season."""
SMOOTHED_BARS = 160
MAX_SMOOTHED_SEASON = 53
_MAX_SEASON_BARS = 750
_MAX_CYCLE_BARS = 150

MAX_STEPS = 1008
_MAX_PATH_NUMBERS = 25_000  # a record travels in one Kafka message, which holds about 1 MB
_MAX_PATH_YEARS = 500
_PATH_LOOKBACK_BARS = (400, 2304)
_DEFAULT_QUANTILES = (0.1, 0.5, 0.9)

Quantiles = Annotated[
    tuple[Annotated[float, Field(ge=0.001, le=0.999)], ...],
    Field(max_length=99),
    CommaSeparated,
    AfterValidator(lambda levels: tuple(sorted(set(levels)))),
]


class Forecasting(SettingsGroup):
    """What is forecast, and with what coverage."""

    forecast_of: Measure = "close"
    """What is forecast of a bar: its last value (`close`), or the `mean`, `sum`, `max` or `min` of its ticks."""
    steps: int = Field(1, ge=1, le=MAX_STEPS)
    """How many bars ahead to forecast. With more than one, each record has a `path`."""
    quantiles: Quantiles = ()
    """The quantiles to give at each step of the path. By default, `0.1,0.5,0.9`."""
    coverage: float = Field(0.9, ge=0.5, le=0.995)
    """How often the value should fall between `lower` and `upper`."""
    season: int | None = Field(None, ge=0, le=100_000)
    """The length of the season in bars, or 0 for none. By default it is found from the data."""
    forecast_models: int = Field(8, ge=1, le=256)
    """How many series get their own formulas, grey orders and neighbours. The rest use the most similar one's."""

    @model_validator(mode="after")
    def _check_record_size(self) -> Self:
        if self.steps * len(self.quantiles) > _MAX_PATH_NUMBERS:
            raise ValueError(f"--steps times the number of --quantiles can be at most {_MAX_PATH_NUMBERS:,}")
        return self

    @property
    def path_quantiles(self) -> tuple[float, ...]:
        """`quantiles`, or their default."""
        return self.quantiles or _DEFAULT_QUANTILES

    def has_path(self, layout: Layout) -> bool:
        """Whether the model of many steps is needed. Only it gives quantiles, and reads known inputs and holidays."""
        return bool(self.steps > 1 or self.quantiles or layout.known or (layout.holidays and not layout.market))

    def path_lookback(self, layout: Layout) -> int:
        """Returns how many B bars the model of many steps reads: four weeks and a day, within limits."""
        step = layout.layers.step
        if self.steps * step.us > _MAX_PATH_YEARS * YEAR_US:
            raise TercetError(f"--steps {self.steps} of {step} would look over {_MAX_PATH_YEARS} years ahead")
        shortest, longest = _PATH_LOOKBACK_BARS
        return min(max((4 * WEEK_US + DAY_US) // step.us, shortest), longest)

    def lookback(self, layout: Layout) -> int:
        """Returns how many B bars the task may need, with room for a season.

        It must not depend on the data, or a new library would have to rebuild the windows.
        """
        calendar = [-(-period // layout.layers.step.us) for period in (DAY_US, WEEK_US, YEAR_US)]
        seasons = [_MAX_CYCLE_BARS, *(calendar if self.season is None else [self.season])]
        one_step = RECENT_BARS + max(bars for bars in seasons if bars <= _MAX_SEASON_BARS)
        return max(one_step, self.path_lookback(layout)) if self.has_path(layout) else one_step


GepMethod = Literal["swpm", "fwaswpm", "dapm"]
MAX_GEP_RUNS = 101


class Evolution(SettingsGroup):
    """How gene expression programming (GEP) evolves the forecasting formulas."""

    gep_method: Literal["auto", GepMethod] = "auto"
    """What formulas are made of: values (`swpm`), their distances from a Fibonacci-weighted mean (`fwaswpm`), or
    their differences (`dapm`). `auto` takes `fwaswpm` for a mild series and `dapm` for a severe one."""
    gep_runs: int = Field(15, ge=1, le=MAX_GEP_RUNS)
    """The number of independent runs. Each gives a formula, and the forecast is their median."""
    gep_population: int = Field(100, ge=4, le=2000)
    """Chromosomes in each run."""
    gep_generations: int = Field(100, ge=1, le=2000)
    """Generations in each run."""
    gep_linking: Literal["fitted", "sum"] = "fitted"
    """`fitted` weighs a chromosome's genes by least squares. `sum` adds them."""
    gep_root: bool = False
    """Whether formulas may take the square root of a magnitude."""


MemberName = Literal["hmm", "entropy", "dtw", "convolutions"]
MAX_REGIME_WINDOW = 4096


class Regimes(SettingsGroup):
    """Where the labels of regimes come from, and which windows are classified."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str | None = Field(None, min_length=1)
    """The column that names each tick's regime."""
    regime_versus: str | None = Field(None, min_length=1)
    """Classify this one label against all others, which become `not` and the label."""
    regime_window: int = Field(24, ge=2, le=MAX_REGIME_WINDOW)
    """How many of the latest B bars are classified. `regimes fit` takes a day's if labels change daily."""
    regime_every: Span | None = None
    """Label only the closes that end a period of this length, as in `1d`. By default, every B close."""
    regime_gaps: Literal["wait", "join"] | None = None
    """After a gap, `wait` for a whole window, or `join` the bars on either side. By default, join if most have one."""
    regime_members: Annotated[tuple[MemberName, ...], CommaSeparated] = ()
    """Use just these of hmm, entropy, dtw and convolutions. By default, cross-validation chooses."""
    regime_samples: int = Field(2000, ge=2, le=10_000)
    """The most windows to learn from. More are thinned, so that labelling costs the same for any history."""

    def lookback(self, layout: Layout) -> int:
        """Returns how many B bars the task needs."""
        return self.regime_window


TARGET = "value"
MAX_SCENE_PATTERNS = 64
MAX_WINDOW_REACH = 48  # windows crowd together, so the cost of linking them grows with the cube of their reach

Names = Annotated[tuple[str, ...], CommaSeparated]
ReachBars = Annotated[int, Field(ge=1, le=256)]
SmoothingBars = Annotated[int, Field(ge=1, le=256)]
SegmentRule = Literal["extent", "window"]
Cycle = Literal["year", "week", "day"]
CYCLES_US = {"year": YEAR_US, "week": WEEK_US, "day": DAY_US}


def channel_names(layout: Layout) -> list[str]:
    """Returns the names of the target and the covariates, in order."""
    return [TARGET, *(channel.name for channel in layout.channels)]


def refuse_angles(names: Collection[str], layout: Layout) -> None:
    """Raises TercetError if one of these channels is an angle. Scenes need peaks, and an angle has none."""
    for channel in layout.channels:
        if channel.aggregate == "angle" and channel.name in names:
            raise TercetError(f"{channel.name!r} is an angle, which has no peaks: name others with --scene-channels")


def delay_bars(channels: int, reach: int) -> int:
    """Returns the bars from a chain's first peak until every segment that it could take is known."""
    return (2 * channels - 1) * reach


def drift_bars(reach: int) -> int:
    """Returns the length of a drifting channel's running median, of which an event fills a quarter at most."""
    return 8 * reach


def scene_lookback_bars(channels: int, reach: int, smoothing: int, drifts: bool) -> int:
    """Returns how many B bars linking needs. A chain can run as far back from its first peak as forward."""
    return 2 * delay_bars(channels, reach) + smoothing + drifts * drift_bars(reach)


class Scenes(SettingsGroup):
    """How scenes are found, and clustered into patterns."""

    patterns: int = Field(4, ge=1, le=MAX_SCENE_PATTERNS)
    """How many patterns the scenes are clustered into."""
    scene_channels: Names = ()
    """The channels that a scene runs through, the driver first. By default `value`, then all of `channels`."""
    scene_troughs: Names = ()
    """Channels whose events are dips. Those of the others are peaks."""
    scene_logs: Names = ()
    """Channels whose logarithm is taken first, such as concentrations. A value of 0 or less is then missing."""
    scene_smoothing: SmoothingBars = 3
    """Bars in the trailing mean that peaks are sought in. Use 1 for sparse samples."""
    scene_baseline: Literal["auto", "fixed"] = "auto"
    """What heights are measured from. `auto` follows a channel's drift and its daily, weekly or yearly cycle."""
    scene_threshold: float | None = Field(None, gt=0)
    """How many robust deviations a peak must pass. By default 2, or up to 4 in a channel whose noise passes that."""
    scene_reach: ReachBars = 12
    """The most bars that a segment runs on each side of its peak. Linked peaks lie within twice this."""
    scene_gaps: int | None = Field(None, ge=0)
    """How many bars within reach of a peak may be missing. By default none, unless bars go missing all the time."""
    scene_segments: SegmentRule = "extent"
    """`extent` follows each dominant peak down to its feet. `window` takes the whole reach of every local maximum."""
    scene_calendar: Annotated[tuple[Cycle, ...], CommaSeparated] = Field((), max_length=3)
    """Cycles whose phase tells patterns apart too: year, week or day."""
    scene_stations: Path | None = None
    """A file with `series`, `latitude` and `longitude`. Position then tells patterns apart too."""
    scene_season: Span | None = None
    """The significance test shifts channels by multiples of this. By default the longest of 1y, 1w and 1d that fits."""

    @model_validator(mode="after")
    def _check_reach(self) -> Self:
        if (self.scene_gaps or 0) >= self.scene_reach:
            raise ValueError(f"--scene-gaps must be less than --scene-reach, which is {self.scene_reach}")
        if self.scene_segments == "window" and self.scene_reach > MAX_WINDOW_REACH:
            raise ValueError(f"--scene-segments window allows a --scene-reach of at most {MAX_WINDOW_REACH}")
        return self

    def chain(self, layout: Layout) -> list[str]:
        """Returns the scene's channels in the order of linking."""
        names = self.chosen_from(channel_names(layout))
        refuse_angles(names, layout)
        return names

    def chosen_from(self, known: list[str]) -> list[str]:
        """Returns the chain among these channels. Raises TercetError unless it has two or more, and no others."""
        chain = list(self.scene_channels or known)
        for flag, names, among in (
            ("--scene-channels", chain, known),
            ("--scene-troughs", self.scene_troughs, chain),
            ("--scene-logs", self.scene_logs, chain),
        ):
            for name in names:
                if name not in among:
                    raise TercetError(f"{flag}: {name!r} is not one of the channels {', '.join(among)}")
        if len(set(chain)) < len(chain):
            raise TercetError("--scene-channels: a channel is named twice")
        if len(chain) < 2:
            flag = "--scene-channels" if self.scene_channels else "--channels"
            raise TercetError(f"a scene runs across two or more channels: name more with {flag}, as in rain,flow")
        return chain

    def lookback(self, layout: Layout) -> int:
        """Returns how many B bars the task may need."""
        return scene_lookback_bars(
            len(self.chain(layout)), self.scene_reach, self.scene_smoothing, self.scene_baseline == "auto"
        )


def _as_several(given: Any) -> Any:
    return given if isinstance(given, str | list | tuple) else [given]


class Watching(SettingsGroup):
    """The watches that an offline command runs."""

    watches: Annotated[tuple[Any, ...], CommaSeparated, BeforeValidator(_as_several)] = ()
    """Watches, each a file or the name of one of the app's. When mining, each match is the event `watch:NAME`."""
