"""Labels windows with a fitted classifier."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...schemas.errors import TercetError
from ...schemas.library.regimes import Classifier
from .members import Views, members_of
from .pooling import pooled, stated
from .windows import Windows

_AT_ONCE = 128


class Labeller:
    """A window's result has the same bits whatever others come with it."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._members = classifier, members_of(classifier)
        self._base_rates = np.array(classifier.base_rates) / sum(classifier.base_rates)

    def probabilities(self, windows: Windows | Iterable[ArrayLike]) -> np.ndarray:
        """(windows, labels)"""
        return np.concatenate([self._probabilities(views) for views in self._pieces(Windows.of(windows))])

    def records(self, windows: Windows, channels: Sequence[str]) -> list[dict[str, Any]]:
        """Each window's label, probabilities and trend segments, ready for JSON. Ties go to the first label."""
        records, labels = [], self._classifier.labels
        for views in self._pieces(windows):
            said, segments = self._probabilities(views), _segments(views)
            for number, (best, row) in enumerate(
                zip(said.argmax(axis=1).tolist(), said.round(6).tolist(), strict=True)
            ):
                records.append(
                    {
                        "label": labels[best],
                        "confidence": row[best],
                        "probabilities": dict(zip(labels, row, strict=True)),
                        "segments": {name: own[number] for name, own in zip(channels, segments, strict=True)},
                    }
                )
        return records

    def _pieces(self, windows: Windows) -> Iterable[Views]:
        own = self._classifier
        if windows.channels != len(own.channels.levels):
            raise TercetError(
                f"the windows have {windows.channels} channels, and the model was fitted on {len(own.channels.levels)}"
            )
        for first in range(0, len(windows), _AT_ONCE):
            yield Views(windows[first : first + _AT_ONCE], own.length, own.channels, own.columns)

    def _probabilities(self, views: Views) -> np.ndarray:
        scores = {name: member(views) for name, member in self._members.items()}
        pool = pooled(scores, self._classifier.votes, self._base_rates)
        said = stated(pool, self._classifier.calibration, self._base_rates)
        return np.broadcast_to(said, (len(views.windows), len(self._base_rates)))


def _segments(views: Views) -> list[list[list[dict[str, Any]]]]:
    """By channel, then by window."""
    (slopes, is_end), borders, found = views.trends, views.windows.borders, []
    for channel in range(views.windows.channels):
        points = np.flatnonzero(is_end[:, channel])
        cuts = np.searchsorted(points, borders)
        firsts = np.repeat(borders[:-1], np.diff(cuts))
        starts = np.maximum(np.r_[0, points][:-1] - firsts, 0)
        rows = zip(starts.tolist(), (points - firsts).tolist(), slopes[points, channel].tolist(), strict=True)
        every = [{"start": start, "end": end, "slope": slope} for start, end, slope in rows]
        found.append([every[first:stop] for first, stop in pairwise(cuts.tolist())])
    return found
