"""Scenes in words."""

import numpy as np

from ..models.scenes.baseline import peak_heights, points_the_other_way
from ..models.scenes.fit import SceneSearch
from ..models.scenes.patterns import pattern_name
from ..models.scenes.segments import CHANNEL, END, PEAK, START, find_segments
from ..schemas.errors import list_names
from ..schemas.library.scenes import SceneChance, SceneModel, SceneScale
from ..schemas.settings.tasks import CYCLES_US
from .library import sparkline

_SIGNIFICANCE = 0.05


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_scenes(model: SceneModel) -> list[str]:
    """For `library show`."""
    lines = [f"Scenes    {describe_count(model)}", f"  {describe_chance(model.chance)}", *describe_patterns(model)]
    if not model.serves_any:
        lines.append(
            f"  Only the mined series get scenes, as each needs its own scale: {list_names(list(model.scales))}."
        )
    return lines


def describe_count(model: SceneModel) -> str:
    chain = ", then ".join(
        f"{list_names([channel.name])} {'below -' if channel.trough else 'above '}{channel.threshold:g}"
        for channel in model.channels
    )
    scenes = counted(sum(pattern.count for pattern in model.patterns), "scene")
    return f"{scenes} in {counted(len(model.patterns), 'pattern')}: {chain} robust deviations."


def beats_chance(chance: SceneChance) -> bool:
    return chance.p_value <= _SIGNIFICANCE


def describe_chance(chance: SceneChance) -> str:
    if not chance.seasons:
        return "The history is too short to tell how many chance alone would give."
    expected = f"{chance.expected:,.0f}" if chance.expected >= 10 else f"{chance.expected:.1f}"
    line = f"Chance alone would give about {expected} (channels shifted by multiples of {' or '.join(chance.seasons)})."
    if not chance.found:
        return line
    if beats_chance(chance):
        return f"{line} The count is more than chance (p = {chance.p_value:.2g})."
    return f"{line} The count is no more than chance (p = {chance.p_value:.2g}): these scenes may be coincidences."


def describe_patterns(model: SceneModel) -> list[str]:
    lines = []
    for index, pattern in enumerate(model.patterns):
        parts = [
            f"{list_names([channel.name])} {sparkline(np.array(shape)[:, 1])} {length:g} bars"
            + f" at {lag:+g}" * bool(place)
            for place, (channel, shape, length, lag) in enumerate(
                zip(model.channels, pattern.example.shapes, pattern.lengths, pattern.lags, strict=True)
            )
        ]
        lines.append(f"  {pattern_name(index):4}{pattern.count:5,}  {', '.join(parts)}")
    return lines


# MERGED miner/scenes/advice.py: What may have kept scenes from being found, and which setting would help.

_CANCELLED_WORTH_A_WORD = 0.2
_CUT_WORTH_A_WORD = 0.4


def advise(survey: SceneSearch) -> list[str]:
    model = survey.model
    tracks = [seen.track for seen in survey.sightings]
    lines = []
    needed = 2 * model.reach + 1
    most = max(int(np.ptp(track.places)) + 1 for track in tracks)
    if most < needed and not model.patterns:
        return [f"A scene takes {needed:,} bars, and there are {most:,}: give a shorter --step or --scene-reach."]
    thresholds = np.array([channel.threshold for channel in model.channels])
    kept, regardless = np.zeros((2, len(thresholds)), np.int64)
    for track in tracks:
        any_gaps = find_segments(track.places, track.heights, thresholds, track.rules._replace(gaps=2 * model.reach))
        places = track.places[any_gaps[:, PEAK]]
        inside = (places >= track.places[0] + model.reach) & (places <= track.places[-1] - model.reach)
        regardless += np.bincount(any_gaps[inside, CHANNEL], minlength=len(thresholds))
        kept += np.bincount(track.segments[:, CHANNEL], minlength=len(thresholds))
    if (cancelled := regardless.sum() - kept.sum()) > _CANCELLED_WORTH_A_WORD * regardless.sum():
        lines.append(
            f"Missing bars cancelled {cancelled:,} of {regardless.sum():,} peaks: give a longer --step, a shorter "
            "--scene-reach, or allow some with --scene-gaps."
        )
    elif model.gaps:
        lines.append(f"A peak may have {counted(model.gaps, 'missing bar')} within its reach (--scene-gaps).")
    if model.segments == "extent" and (cut := _cut_short(survey)) > _CUT_WORTH_A_WORD:
        lines.append(f"The reach cut {cut:.0%} of the scenes' segments short: try --scene-reach {2 * model.reach}.")
    sides = zip(model.channels, peak_heights(tracks, False), peak_heights(tracks, True), strict=True)
    for place, (channel, peaks, mirrored) in enumerate(sides):
        name, own, other = (
            list_names([channel.name]),
            *(("troughs", "peaks") if channel.trough else ("peaks", "troughs")),
        )
        if channel.logarithm and (lost := sum(int((track.values[:, place] <= 0).sum()) for track in tracks)):
            lines.append(f"{name} is 0 or less in {counted(lost, 'bar')}. With no logarithm, those count as missing.")
        if baseline := _baseline([scales[place] for scales in model.scales.values()], tracks[0].grid.step_us):
            lines.append(f"{name} is measured from {baseline}. --scene-baseline fixed measures from its median.")
        if not any(scale[place].deviation for scale in model.scales.values()):
            lines.append(f"{name} is constant or empty, so it has no events.")
        elif points_the_other_way(peaks, mirrored):
            change = "leave it out of" if channel.trough else "name it in"
            lines.append(f"{name} has far more {other} than {own}: if those are its events, {change} --scene-troughs.")
        elif not regardless[place]:
            lines.append(f"{name} has no {own} beyond {channel.threshold:g} deviations: try a lower --scene-threshold.")
    return lines


def _cut_short(survey: SceneSearch) -> float:
    """The share of the scenes' segments that ended far above their feet."""
    heights = np.concatenate(
        [
            seen.track.heights[seen.scenes[..., CHANNEL, None], seen.scenes[..., [START, PEAK, END]]]
            for seen in survey.sightings
        ]
    )
    return (heights[..., ::2].max(axis=2) > 0.3 * heights[..., 1]).mean() if len(heights) else 0.0


def _baseline(scales: list[SceneScale], step_us: int) -> str:
    """What any series' channel has taken away."""
    lengths_us = {round(scale.period * step_us) for scale in scales if scale.profile}
    parts = [f"its usual {name}" for name, length_us in CYCLES_US.items() if length_us in lengths_us]
    return " and ".join(parts + ["its recent level"] * any(scale.drifts for scale in scales))
