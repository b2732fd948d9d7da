"""Decision records, as dictionaries that are ready for JSON."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from ...schemas.library import Library
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout, Question
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.time import iso
from ..bars.grid import ends_after, grid_of
from .policy import DIGITS, Decisions
from .predictor import Prediction
from .themes import pattern_name

RecordDict = dict[str, Any]


class HeaderWriter:
    """Writes the fields that every record has."""

    def __init__(self, layout: Layout, question: Question, library_id: str | None) -> None:
        self._grid = grid_of(layout)
        self._step = str(layout.layers.step)
        self._horizon = question.horizon
        self._library_id = library_id
        self._asked = f"{layout.layers} {question.horizon} {question.outcome} {question.min_move} {question.entry}"

    def id_of(self, app: str, series: str, time_us: int) -> str:
        return blake2b(f"{app} {self._asked} {time_us} {series}".encode(), digest_size=12).hexdigest()

    def targets(self, times_us: np.ndarray) -> np.ndarray:
        return ends_after(self._grid, times_us, self._horizon)

    def write(self, app: str, series: Sequence[str], times_us: np.ndarray, references: np.ndarray) -> list[RecordDict]:
        times = times_us.tolist()
        targets = self.targets(times_us).tolist()
        spelled = {time: iso(time) for time in {*times, *targets}}
        return [
            {
                "version": RECORD_VERSION,
                "id": self.id_of(app, name, time),
                "series": name,
                "time": spelled[time],
                "step": self._step,
                "horizon": self._horizon,
                "target_time": spelled[target],
                "kind": "abstain",
                "reference": reference,
                "library": self._library_id,
            }
            for name, time, target, reference in zip(series, times, targets, references.tolist(), strict=True)
        ]


class EvidenceWriter:
    """Writes the fields of a record whose windows were full."""

    def __init__(self, library: Library) -> None:
        model = library.model
        self._model = model
        self._classes = library.question.outcome.classes
        self._series = list(library.series)
        self._base_rates = np.round(model.base_rates, DIGITS).tolist()
        # Each list ends with what the index -1, for no match, stands for.
        self._themes = [*(theme.name for theme in model.themes), None]
        self._patterns = [
            [*(pattern_name(layer, index) for index in range(len(patterns.shapes))), None]
            for layer, patterns in zip(LAYER_NAMES, model.layers, strict=True)
        ]
        self._episodes: dict[int, RecordDict] = {}

    def write(self, assessment: Prediction, rulings: Decisions, called: np.ndarray) -> Iterator[RecordDict]:
        classes = self._classes
        (a_names, b_names, c_names) = self._patterns
        columns = (
            called,
            rulings.by_theme,
            rulings.outcome,
            rulings.probabilities,
            assessment.theme,
            assessment.patterns,
            np.round(assessment.distances.astype(float), 3),
            assessment.votes,
            assessment.episodes,
        )
        for call, by_theme, outcome, said, theme, patterns, apart, votes, episodes in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            fields: RecordDict = {}
            if call:
                fields["kind"] = "theme" if by_theme else "joint"
                fields["outcome"] = classes[outcome]
                fields["confidence"] = said[outcome]
                fields["base_rate"] = self._base_rates[outcome]
            if said[0] == said[0]:  # not NaN
                fields["probabilities"] = dict(zip(classes, said, strict=True))
            fields["evidence"] = {
                "theme": self._themes[theme],
                "layers": {
                    "A": {"pattern": a_names[patterns[0]], "distance": apart[0], "vote": classes[votes[0]]},
                    "B": {"pattern": b_names[patterns[1]], "distance": apart[1], "vote": classes[votes[1]]},
                    "C": {"pattern": c_names[patterns[2]], "distance": apart[2], "vote": classes[votes[2]]},
                },
                "episodes": [self._episode(index).copy() for index in episodes],
            }
            yield fields

    def _episode(self, index: int) -> RecordDict:
        if index not in self._episodes:
            episodes = self._model.episodes
            self._episodes[index] = {
                "series": self._series[episodes.series[index]],
                "time": iso(int(episodes.times_us[index])),
                "outcome": self._classes[episodes.outcomes[index]],
            }
        return self._episodes[index]
