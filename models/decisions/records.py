"""Writes decision records, as dictionaries that are ready for JSON. `schemas.records.Decision` defines their fields."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from math import isnan
from typing import Any

import numpy as np

from ...schemas.library import Library
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout, Question
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.settings.mining import is_default
from ...schemas.time import iso
from ..bars.grid import ends_after, grid_of
from .policy import DIGITS, Decisions
from .predictor import Prediction
from .themes import pattern_name

RecordDict = dict[str, Any]

_DISTANCE_DIGITS = 3

format_time = lru_cache(4096)(iso)
"""Many series close at one time, and each question and outcome names that time again."""


class HeaderWriter:
    """Writes the fields that every decision has, whether it is a call or an abstention."""

    def __init__(
        self, layout: Layout, question: Question, library_id: str | None, levels: Mapping[str, float] = {}
    ) -> None:
        """`levels` are those of the series that have their own."""
        self._grid = grid_of(layout)
        self._step = str(layout.layers.step)
        self._horizon = question.horizon
        self._library_id = library_id
        self._question = f"{layout.layers} {question.horizon} {question.outcome} {question.min_move} {question.entry}"
        if not is_default(question.name):
            self._question = f"{question.name}={self._question}"
        self._name = question.name
        self._asked = question.spelled_out(self._step) if library_id else None
        self._asked_by_series = {name: question.spelled_out(self._step, level) for name, level in levels.items()}

    def id_of(self, app: str, series: str, time_us: int) -> str:
        """Returns a decision's id. It does not depend on the library, so that every worker and replay agree on it."""
        return blake2b(f"{app} {self._question} {time_us} {series}".encode(), digest_size=12).hexdigest()

    def targets(self, times_us: np.ndarray) -> np.ndarray:
        """Returns the earliest end of the horizon of a decision at each time."""
        return ends_after(self._grid, times_us, self._horizon)

    def write(self, app: str, series: Sequence[str], times_us: np.ndarray, references: np.ndarray) -> list[RecordDict]:
        """Returns an abstention for each close, to which the caller adds a reason or a call."""
        times = times_us.tolist()
        targets = self.targets(times_us).tolist()
        return [
            {
                "version": RECORD_VERSION,
                "id": self.id_of(app, name, time_us),
                "series": name,
                "question": self._name,
                "asked": self._asked_by_series.get(name, self._asked),
                "time": format_time(time_us),
                "step": self._step,
                "horizon": self._horizon,
                "target_time": format_time(target_us),
                "kind": "abstain",
                "reference": reference,
                "library": self._library_id,
            }
            for name, time_us, target_us, reference in zip(series, times, targets, references.tolist(), strict=True)
        ]


class EvidenceWriter:
    """Writes the fields that come from the model: the call, the probabilities and the evidence."""

    def __init__(self, library: Library) -> None:
        model = library.model
        self._episodes = model.episodes
        self._classes = library.question.outcome.classes
        self._series = list(library.series)
        self._base_rates = np.round(model.base_rates, DIGITS).tolist()
        # NO_THEME and NO_MATCH are -1, so they pick the None at the end of each list.
        self._theme_names = [*(theme.name for theme in model.themes), None]
        self._pattern_names = [
            [*(pattern_name(layer, index) for index in range(len(patterns.shapes))), None]
            for layer, patterns in zip(LAYER_NAMES, model.layers, strict=True)
        ]
        self._episode_records: dict[int, RecordDict] = {}
        self.hidden_episodes: set[int] = set()
        """Those that are left out of the evidence. They still vote."""

    def hide_series(self, names: Collection[str]) -> None:
        """Leaves the episodes of these series out of the evidence, and no others."""
        numbers = [number for number, name in enumerate(self._series) if name in names]
        self.hidden_episodes = set(np.flatnonzero(np.isin(self._episodes.series, numbers)).tolist())

    def write(
        self, records: Sequence[RecordDict], prediction: Prediction, decisions: Decisions, is_call: np.ndarray
    ) -> None:
        """Adds the fields of each row to its record."""
        classes = self._classes
        columns = (is_call, decisions.by_theme, decisions.outcome, decisions.probabilities)
        rows = zip(records, *(column.tolist() for column in columns), self._evidence(prediction), strict=True)
        for record, called, by_theme, outcome, probabilities, evidence in rows:
            if called:
                record["kind"] = "theme" if by_theme else "joint"
                record["outcome"] = classes[outcome]
                record["confidence"] = probabilities[outcome]
                record["base_rate"] = self._base_rates[outcome]
            if not isnan(probabilities[0]):
                record["probabilities"] = dict(zip(classes, probabilities, strict=True))
            record["evidence"] = evidence

    def _evidence(self, prediction: Prediction) -> Iterator[RecordDict]:
        classes = self._classes
        a_names, b_names, c_names = self._pattern_names
        shown = self._episode_records
        self._describe_episodes(list(set(prediction.episodes.ravel().tolist()) - shown.keys()))
        rounded_distances = np.round(prediction.distances.astype(float), _DISTANCE_DIGITS)
        columns = (prediction.theme, prediction.patterns, rounded_distances, prediction.votes, prediction.episodes)
        for theme, patterns, distances, votes, episodes in zip(*(column.tolist() for column in columns), strict=True):
            yield {
                "theme": self._theme_names[theme],
                "layers": {
                    "A": {"pattern": a_names[patterns[0]], "distance": distances[0], "vote": classes[votes[0]]},
                    "B": {"pattern": b_names[patterns[1]], "distance": distances[1], "vote": classes[votes[1]]},
                    "C": {"pattern": c_names[patterns[2]], "distance": distances[2], "vote": classes[votes[2]]},
                },
                "episodes": [shown[index].copy() for index in episodes if index not in self.hidden_episodes],
            }

    def _describe_episodes(self, indices: list[int]) -> None:
        episodes = self._episodes
        columns = (column[indices].tolist() for column in (episodes.series, episodes.times_us, episodes.outcomes))
        for index, series, time_us, outcome in zip(indices, *columns, strict=True):
            self._episode_records[index] = {
                "series": self._series[series],
                "time": format_time(time_us),
                "outcome": self._classes[outcome],
            }
