"""Chooses the context of one question's model, and turns its examples into what the networks learn from."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...schemas.library import Context
from ...schemas.settings import Layout, Mining, Question
from ...schemas.settings.mining import is_default
from ...schemas.tasks import OPTIONAL_TASKS
from ...schemas.time import DAY_US, WEEK_US, YEAR_US
from ..bars.normalise import NormalisedWindows, quantise
from ..bars.windows import WindowBatch
from ..history import History
from ..parallel import Communicator
from .features import FeatureExtractor, Features, find_cycles, recent_features
from .known_features import KnownFeatures
from .levels import resolve_levels
from .outcomes import Examples

_ROWS_PER_PASS = 4096

_MAX_TAGS = 32  # of events, and of attributes: the most common are kept
_MAX_DAILY_HARMONICS = 6


class ModelInputs(NamedTuple):
    """What one question's networks learn from."""

    context: Context
    features: Features
    moves: np.ndarray
    """The size of each example's move, which is their second target."""


def normalise_in_passes(batch: WindowBatch, layout: Layout) -> NormalisedWindows:
    """Normalises a batch of any size in bounded memory."""
    return NormalisedWindows.join([NormalisedWindows.of(batch[rows], layout) for rows in _row_passes(len(batch))])


def used_known_count(context: Context, mining: Mining) -> int:
    """Returns how many known inputs are among the networks' features."""
    return 0 if "known" in mining.without else sum(map(bool, context.known_scales))


def _row_passes(rows: int) -> list[slice]:
    """Runs of rows that are short enough to bound the memory of numpy's temporaries."""
    return [slice(first, first + _ROWS_PER_PASS) for first in range(0, rows, _ROWS_PER_PASS)]


class InputBuilder:
    """Chooses one question's context, and extracts the features of its examples."""

    def __init__(
        self, examples: Examples, windows: NormalisedWindows, layout: Layout, question: Question, mining: Mining
    ) -> None:
        self._examples = examples
        self._outcomes = examples.outcomes
        self._windows = windows
        self._layout = layout
        self._question = question
        self._mining = mining
        moves = examples.outcomes.move / windows.unit[:, 0] / np.sqrt(question.horizon)
        self._moves = quantise(np.arcsinh(2 * moves)).astype(float)

    def build(self, history: History, comm: Communicator) -> ModelInputs:
        if not is_default(self._question.name):
            # A series has one state for each optional task, so those events could come from another question's model.
            prefixes = tuple(spec.event_prefix for spec in OPTIONAL_TASKS.values() if spec.event_prefix)
            history = replace(history, events=[event for event in history.events if not event[1].startswith(prefixes)])
        return self.extract(self._choose_context(history), history, comm)

    def _choose_context(self, history: History) -> Context:
        """Which seasons, events and attributes to use. A season counts only if the examples go all the way round it."""
        times_us = self._outcomes.time_us
        layers = self._layout.layers
        step_us = layers.step.us
        stretch = _main_stretch(times_us)
        span_us = np.ptp(times_us[stretch])
        events = Counter(name for _, name, time_us in history.events if time_us < times_us[-1])
        attributes = Counter(name for names in history.series.values() for name in names)
        levels = [column[~np.isnan(column)] for column in self._windows.latest[:, 1:].T]
        known_features = KnownFeatures(self._layout, self._question)
        return Context(
            daily_harmonics=min(_MAX_DAILY_HARMONICS, DAY_US // step_us // 2) if span_us >= 2 * DAY_US else 0,
            weekly=step_us < WEEK_US and span_us >= 2 * WEEK_US,
            yearly=step_us < YEAR_US and span_us >= YEAR_US,
            cycles_us=find_cycles(times_us[stretch], self._moves[stretch], step_us),
            events=_most_common(events),
            event_window_us=max((self._mining.event_window or layers.a[0]).us, 1),
            attributes=_most_common(attributes),
            covariate_levels=[(known.mean(), known.std() or 1.0) if len(known) else (0.0, 1.0) for known in levels],
            known_scales=known_features.fit_scales(history.known, self._examples.series.tolist(), times_us),
            levels=resolve_levels(history, self._question, self._mining.levels),
        )

    def extract(self, context: Context, history: History, comm: Communicator) -> ModelInputs:
        """Like `build`, in a context that is already chosen."""
        without = self._mining.without if self._mining.rule == "weighted" else ()
        extractor = FeatureExtractor(self._layout, self._question, context, without)
        events = history.event_log()
        passes = _row_passes(len(self._examples))

        def extract_pass(number: int) -> Features:
            rows = passes[number]
            series = self._examples.series[rows].tolist()
            batch = self._examples.windows[rows]
            windows = self._windows[rows]
            recent = recent_features(batch, windows, self._layout)
            return extractor.extract(batch, windows, recent, series, events, history.series, history.known)

        return ModelInputs(context, Features.join(comm.parallel_map(extract_pass, len(passes))), self._moves)


def _main_stretch(times_us: np.ndarray) -> slice:
    """The rows without those beyond a gap that is longer than all the rest, such as a series whose clock is behind."""
    first = 0
    stop = len(times_us)
    while stop - first > 2:
        gaps_us = np.diff(times_us[first:stop])
        if 2 * gaps_us.max() <= gaps_us.sum():
            break
        border = first + int(gaps_us.argmax()) + 1
        if border - first > stop - border:
            stop = border
        else:
            first = border
    return slice(first, stop)


def _most_common(counts: Counter[str]) -> list[str]:
    """The most common names, in alphabetical order."""
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return sorted(ranked[:_MAX_TAGS])
