"""How many scenes there would be if the channels had nothing to do with each other.

Time is cut into circles of a few seasons. In each, every channel's segments are turned by a different number of whole
seasons, and linked again. Nothing moves far, so what the channels share over longer spans, such as winter, is kept.
"""

import math
from typing import NamedTuple

import numpy as np

from ...schemas.library.scenes import SceneChance
from ...schemas.time import Span
from ..parallel import ParallelMap
from ..statistics import binomial_p_value
from .linking import link_segments
from .segments import CHANNEL
from .track import SeriesScenes, Track

_SHIFTS = 39

_SEASONS = tuple(map(Span.parse, ("1y", "1w", "1d")))
_MOST_PROBES = 1024
_LEAST_OVERLAP = 0.2
_FEWEST_UNITS = 4  # in a circle


def shift_test(
    sightings: list[SeriesScenes], step: Span, wanted: Span | None, seed: int, spread: ParallelMap
) -> SceneChance:
    seasons = [_season_for(seen.track, step, wanted) for seen in sightings]

    def counts_of(row: int) -> np.ndarray:
        seen = sightings[row]
        season = seasons[row]
        if season is None:  # too short to shift, so it is no evidence either way
            return np.full(_SHIFTS, float(len(seen.scenes)))
        return _shifted_counts(seen.track, step, season, np.random.default_rng([seed, row]))

    counts = np.sum(spread(counts_of, len(sightings)), axis=0)
    found = sum(len(seen.scenes) for seen in sightings)
    drivers = max(sum(int((seen.track.segments[:, CHANNEL] == 0).sum()) for seen in sightings), 1)
    by_rank = (1 + (counts >= found).sum()) / (1 + _SHIFTS)
    # A circle allows few different shifts, whose counts can all be low by luck. Unshifted is one of them.
    usual = counts.mean() + max(found - counts.mean(), 0) / _FEWEST_UNITS
    by_rate = binomial_p_value(found / drivers, drivers, min(usual / drivers, 1))
    return SceneChance(
        found=found,
        expected=counts.mean(),
        p_value=max(by_rank, float(by_rate)),
        seasons=sorted({str(season) for season in seasons if season}),
    )


def _season_for(track: Track, step: Span, wanted: Span | None) -> Span | None:
    """The longest that lets each channel have a shift of its own. A single bar if none does, or else None."""
    for season in (wanted,) if wanted else (*_SEASONS, step):
        if season.us >= step.us and _extent(track) / _unit(track, step, season) > max(len(track.heights), 3) - 0.1:
            return season
    return None


class _Circles(NamedTuple):
    borders: np.ndarray
    shifts: np.ndarray
    """(shifts, circles, channels), in bars."""

    def turned(self, places: np.ndarray, shifts: np.ndarray | int, channels: np.ndarray | int, way: int) -> np.ndarray:
        places = places % self.borders[-1]
        circles = np.searchsorted(self.borders, places, "right") - 1
        firsts = self.borders[circles]
        lengths = np.diff(self.borders)[circles]
        return firsts + (places - firsts + way * self.shifts[shifts, circles, channels]) % lengths


def _circles(track: Track, unit: float, random: np.random.Generator) -> _Circles:
    """The last takes what is left over. The first shift moves nothing."""
    channels = len(track.heights)
    units = math.ceil(_extent(track) / unit)
    size = max(channels, _FEWEST_UNITS)
    edges = np.append(np.arange(max(units // size, 1)) * size, units)
    borders = np.rint(edges * unit).astype(np.int64)
    borders[-1] = max(borders[-1], _extent(track))
    # Sorted draws are made distinct by adding their ranks.
    draws = random.integers(np.diff(edges)[:, None] - channels + 1, size=(_SHIFTS, len(edges) - 1, channels - 1))
    shifts = np.zeros((1 + _SHIFTS, len(edges) - 1, channels), np.int64)
    shifts[1:, :, 1:] = np.rint(unit * random.permuted(np.sort(draws) + np.arange(1, channels), axis=2))
    return _Circles(borders, shifts)


def _shifted_counts(track: Track, step: Span, season: Span, random: np.random.Generator) -> np.ndarray:
    """The count of scenes after each of `_SHIFTS` shifts."""
    circles = _circles(track, _unit(track, step, season), random)
    owners = track.segments[:, CHANNEL]
    counts = np.empty(_SHIFTS)
    numbers = np.arange(1, 1 + _SHIFTS)[:, None]
    for number, moved in enumerate(circles.turned(track.peaks - track.places[0], numbers, owners, 1)):
        order = np.argsort(moved + owners * circles.borders[-1], kind="stable")
        free = np.ones(len(order), bool)
        counts[number] = len(link_segments(track.heights, track.segments[order], moved[order], track.rules.reach, free))
    overlaps = _overlaps(track, circles, random)
    # A shift that leaves little room says little, so the others stand in for it.
    telling = overlaps >= min(_LEAST_OVERLAP, overlaps.max())
    return np.resize(counts[telling] / overlaps[telling], _SHIFTS)


def _extent(track: Track) -> int:
    return int(track.places[-1] - track.places[0]) + 1 if len(track.places) else 0


def _unit(track: Track, step: Span, season: Span) -> float:
    """In bars: the fewest whole seasons that part any two linked peaks."""
    bars = season.us / step.us
    return bars * math.ceil((4 * track.rules.reach + 1) / bars)


def _overlaps(track: Track, circles: _Circles, random: np.random.Generator) -> np.ndarray:
    """How much room for chains each shift leaves, as a share of what there was.

    Channels tend to have their holes together. A shift spreads them out, which alone would lower the count.
    """
    reach = track.rules.reach
    places = track.places - track.places[0]
    probes = np.sort(random.choice(places, min(len(places), _MOST_PROBES)))
    possible = np.ones((1 + _SHIFTS, len(probes)), bool)
    for channel, heights in enumerate(track.heights):
        starts, stops = _watched(places[~np.isnan(heights)], reach, track.rules.gaps)
        moved = circles.turned(probes, np.arange(1 + _SHIFTS)[:, None], channel, -1)
        possible &= np.searchsorted(starts, moved, "right") > np.searchsorted(stops, moved, "right")
        probes = probes + random.integers(-2 * reach, 2 * reach + 1, len(probes))
    room = possible.sum(axis=1) + 1
    return room[1:] / room[0]


def _watched(known: np.ndarray, reach: int, gaps: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the runs of places that have enough known bars around them for a peak."""
    needed = 2 * reach + 1 - gaps
    starts = known[needed - 1 :] - reach
    stops = known[: max(len(known) - needed + 1, 0)] + reach + 1
    starts, stops = starts[starts < stops], stops[starts < stops]
    apart = np.flatnonzero(starts[1:] > stops[:-1])
    return np.append(starts[:1], starts[apart + 1]), np.append(stops[apart], stops[-1:])
