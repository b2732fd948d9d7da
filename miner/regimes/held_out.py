"""A history's regimes as events for themes, each told by a classifier that never saw its window.

A classifier remembers the labels that it learnt from, and a label may hold hindsight. Themes would trust it too much.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...models.events import EVENT_PREFIXES
from ...models.regimes import Labeller
from ...models.regimes.folds import TooFewWindows
from ...models.regimes.windows import Windows
from .fitting import Course

_MOST_SAMPLES = 1000  # a fit's cost grows as their square


def held_out_events(course: Course, check_from_us: int) -> Iterator[tuple[str, str, int]]:
    """The halves of what is labelled before the check tell each other's regimes. The later tells the check's too."""
    is_early = course.is_labelled & (course.ends_us <= check_from_us)
    if not is_early.any():
        return iter(())
    middle_us = np.quantile(course.ends_us[is_early], 0.5, method="lower")
    halves = is_early & (course.ends_us <= middle_us), is_early & (course.starts_us >= middle_us)
    labellers = [_labeller(course, half, name) for half, name in zip(halves, ("earlier", "later"), strict=True)]
    tellers = np.where((middle_us < course.ends_us) & (course.ends_us <= check_from_us), 0, 1)

    walk = enumerate(course.cuts())

    def tell(number: int) -> np.ndarray:
        cut = next(cut for place, (_, cut) in walk if place == number)  # a rank is given rising numbers
        own, told = tellers[course.borders[number] : course.borders[number + 1]], np.full(len(cut.rows), -1, np.int16)
        for teller, labeller in enumerate(labellers):
            if labeller and (rows := own == teller).any():
                told[rows] = labeller.familiar_labels(Windows.stacked(cut.values[rows]))
        return told

    course.team.progress.stage("regimes: labelling the history")
    told = np.concatenate(course.team.spread(tell, len(course.borders) - 1))
    names = [[EVENT_PREFIXES["regimes"] + label for label in each.labels] if each else [] for each in labellers]
    columns = course.series, tellers, told, course.ends_us
    return (
        (course.names[row], names[teller][label], end_us)
        for first, stop in pairwise(course.borders)
        for row, teller, label, end_us in zip(*(column[first:stop].tolist() for column in columns), strict=True)
        if label >= 0
    )


def _labeller(course: Course, half: np.ndarray, name: str) -> Labeller | None:
    try:
        with course.team.progress.within(f"on the {name} half"):
            return (
                Labeller(course.fit(half, min(course.settings.regime_samples, _MOST_SAMPLES))) if half.any() else None
            )
    except TooFewWindows:
        return None
