"""Text summaries of scenes, with advice on the settings that may have kept some from being found."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..models.scenes.baseline import is_inverted, peak_heights
from ..models.scenes.fit import SceneSearch
from ..models.scenes.patterns import pattern_name
from ..models.scenes.segments import CHANNEL, END, PEAK, START, find_segments
from ..models.scenes.track import Track
from ..schemas.errors import list_names
from ..schemas.library.scenes import SceneChance, SceneModel, SceneScale
from ..schemas.settings.tasks import CYCLES_US
from .library import sparkline

_SIGNIFICANCE_LEVEL = 0.05

# Advice is given above these shares.
_MAX_CANCELLED_SHARE = 0.2
_MAX_TRUNCATED_SHARE = 0.4

_TRUNCATED_HEIGHT = 0.3  # a segment that ends above this share of its peak's height was cut short


def describe_scenes(model: SceneModel) -> list[str]:
    """Returns the lines about scenes in `tercet library show`."""
    lines = [f"Scenes    {describe_count(model)}", f"  {describe_chance(model.chance)}", *describe_patterns(model)]
    if not model.serves_any:
        series = list_names(list(model.scales))
        lines.append(f"  Only the mined series get scenes, as each needs its own scale: {series}.")
    return lines


def describe_count(model: SceneModel) -> str:
    """Says how many scenes and patterns there are, and what each channel must do."""
    chain = ", then ".join(
        f"{list_names([channel.name])} {'below -' if channel.trough else 'above '}{channel.threshold:g}"
        for channel in model.channels
    )
    scenes = _counted(sum(pattern.count for pattern in model.patterns), "scene")
    return f"{scenes} in {_counted(len(model.patterns), 'pattern')}: {chain} robust deviations."


def is_significant(chance: SceneChance) -> bool:
    """Returns whether there are more scenes than chance would give."""
    return chance.p_value <= _SIGNIFICANCE_LEVEL


def describe_chance(chance: SceneChance) -> str:
    """Says how many scenes chance would give, and whether there are more."""
    if not chance.seasons:
        return "The history is too short to tell how many chance alone would give."
    expected = f"{chance.expected:,.0f}" if chance.expected >= 10 else f"{chance.expected:.1f}"
    line = f"Chance alone would give about {expected} (channels shifted by multiples of {' or '.join(chance.seasons)})."
    if not chance.found:
        return line
    if is_significant(chance):
        return f"{line} The count is more than chance (p = {chance.p_value:.2g})."
    return f"{line} The count is no more than chance (p = {chance.p_value:.2g}): these scenes may be coincidences."


def describe_patterns(model: SceneModel) -> list[str]:
    """Returns a line for each pattern: its count, and each channel's typical shape, length and lag."""
    lines = []
    for index, pattern in enumerate(model.patterns):
        parts: list[str] = []
        for channel, shape, length, lag in zip(
            model.channels, pattern.example.shapes, pattern.lengths, pattern.lags, strict=True
        ):
            heights = np.array([height for _, height in shape])
            part = f"{list_names([channel.name])} {sparkline(heights)} {length:g} bars"
            parts.append(f"{part} at {lag:+g}" if parts else part)
        lines.append(f"  {pattern_name(index):4}{pattern.count:5,}  {', '.join(parts)}")
    return lines


def describe_unfinished(count: int) -> str:
    """Says that so many scenes are too near the end of the bars to be final."""
    return f"Not final: {_counted(count, 'scene')}. The bars stop too soon after, and more could have changed them."


def advise(search: SceneSearch) -> list[str]:
    """Returns notes on what may have kept scenes from being found, and which setting would help."""
    model = search.model
    tracks = [found.track for found in search.by_series]
    needed_bars = 2 * model.reach + 1
    longest = max(track.span_bars for track in tracks)
    if longest < needed_bars and not model.patterns:
        return [
            f"A scene takes {needed_bars:,} bars, and there are {longest:,}: give a shorter --step or --scene-reach."
        ]

    lines = []
    peak_counts = _count_peaks_despite_gaps(model, tracks)
    cancelled = peak_counts.sum() - sum(len(track.segments) for track in tracks)
    if cancelled > _MAX_CANCELLED_SHARE * peak_counts.sum():
        lines.append(
            f"Missing bars cancelled {cancelled:,} of {peak_counts.sum():,} peaks: give a longer --step, a shorter "
            "--scene-reach, or allow some with --scene-gaps."
        )
    elif model.gaps:
        lines.append(f"A peak may have {_counted(model.gaps, 'missing bar')} within its reach (--scene-gaps).")
    if model.segments == "extent" and (share := _truncated_share(search)) > _MAX_TRUNCATED_SHARE:
        lines.append(f"The reach cut {share:.0%} of the scenes' segments short: try --scene-reach {2 * model.reach}.")
    return [*lines, *_advise_on_channels(model, tracks, peak_counts)]


def _advise_on_channels(model: SceneModel, tracks: Sequence[Track], peak_counts: np.ndarray) -> Iterator[str]:
    peaks = peak_heights(tracks, mirrored=False)
    mirrored_peaks = peak_heights(tracks, mirrored=True)
    for index, channel in enumerate(model.channels):
        name = list_names([channel.name])
        scales = [series_scales[index] for series_scales in model.scales.values()]
        if channel.logarithm and (lost := sum(int((track.values[:, index] <= 0).sum()) for track in tracks)):
            yield f"{name} is 0 or less in {_counted(lost, 'bar')}. With no logarithm, those count as missing."
        if baseline := _describe_baseline(scales, tracks[0].grid.step_us):
            yield f"{name} is measured from {baseline}. --scene-baseline fixed measures from its median."

        events = "troughs" if channel.trough else "peaks"
        opposite = "peaks" if channel.trough else "troughs"
        if not any(scale.deviation for scale in scales):
            yield f"{name} is constant or empty, so it has no events."
        elif is_inverted(peaks[index], mirrored_peaks[index]):
            change = "leave it out of" if channel.trough else "name it in"
            yield f"{name} has far more {opposite} than {events}: if those are its events, {change} --scene-troughs."
        elif not peak_counts[index]:
            yield f"{name} has no {events} beyond {channel.threshold:g} deviations: try a lower --scene-threshold."


def _count_peaks_despite_gaps(model: SceneModel, tracks: Sequence[Track]) -> np.ndarray:
    """Returns how many peaks each channel would have, away from the series' ends, if missing bars cancelled none."""
    thresholds = np.array([channel.threshold for channel in model.channels])
    counts = np.zeros(len(thresholds), np.int64)
    for track in tracks:
        rules = track.rules._replace(max_missing=2 * model.reach)
        segments = find_segments(track.bar_numbers, track.heights, thresholds, rules)
        peak_bars = track.bar_numbers[segments[:, PEAK]]
        is_inside = (peak_bars >= track.bar_numbers[0] + model.reach) & (
            peak_bars <= track.bar_numbers[-1] - model.reach
        )
        counts += np.bincount(segments[is_inside, CHANNEL], minlength=len(thresholds))
    return counts


def _truncated_share(search: SceneSearch) -> float:
    """Returns the share of the scenes' segments that the reach cut short."""

    def heights_at(column: int) -> np.ndarray:
        return np.concatenate(
            [found.track.heights[found.scenes[..., CHANNEL], found.scenes[..., column]] for found in search.by_series]
        )

    is_truncated = np.maximum(heights_at(START), heights_at(END)) > _TRUNCATED_HEIGHT * heights_at(PEAK)
    return is_truncated.mean() if len(is_truncated) else 0.0


def _describe_baseline(scales: list[SceneScale], step_us: int) -> str:
    """Names the cycles and the drift that are subtracted from one channel in any series, or returns ""."""
    periods_us = {round(scale.period * step_us) for scale in scales if scale.profile}
    parts = [f"its usual {name}" for name, cycle_us in CYCLES_US.items() if cycle_us in periods_us]
    if any(scale.drifts for scale in scales):
        parts.append("its recent level")
    return " and ".join(parts)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
