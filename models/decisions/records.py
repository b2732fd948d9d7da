"""Writes decisions and outcomes as JSON, a column at a time. `schemas.records` defines their fields."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Raw, Struct, defstruct

from ...schemas.library import Library
from ...schemas.records import RECORD_VERSION
from ...schemas.settings import Layout, Question
from ...schemas.settings.layout import LAYER_NAMES
from ...schemas.settings.mining import is_default
from ..bars.grid import ends_after, grid_of
from ..task import encode_json
from ..times import iso_times
from .following import FollowedCalls, nan_to_none, parse_question
from .outcomes import VOID
from .policy import DIGITS, Decisions
from .predictor import Prediction
from .themes import pattern_name

RecordDict = dict[str, Any]

_DISTANCE_DIGITS = 3
_KINDS = np.array(["abstain", "joint", "theme"], object)


class _Layer(Struct, gc=False):
    pattern: str | None
    distance: float
    vote: str


_Layers = defstruct("_Layers", LAYER_NAMES, gc=False)


class _Evidence(Struct, gc=False):
    theme: str | None
    layers: Struct
    episodes: list[Raw]


class _Decision(Struct, gc=False, omit_defaults=True):
    version: int
    id: str
    series: str
    question: str
    asked: str | None
    time: str
    step: str
    horizon: int
    target_time: str
    kind: str
    reference: float
    library: str | None
    reason: str = ""
    alarm: str = ""
    outcome: str | None = None
    confidence: float | None = None
    base_rate: float | None = None
    probabilities: Struct | None = None
    evidence: _Evidence | None = None


class _Outcome(Struct, gc=False):
    version: int
    id: str
    series: str
    question: str
    asked: str
    time: str
    called: str
    confidence: float
    void: bool
    actual: str | None
    hit: bool | None
    move: float
    """NaN is written as null."""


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

    def ids(self, app: str, series: Iterable[str], times_us: Iterable[int]) -> list[str]:
        """Returns decisions' ids. They do not depend on the library, so that every worker and replay agree on them."""
        common = blake2b(f"{app} {self._question} ".encode(), digest_size=12)
        ids = []
        for name, time_us in zip(series, times_us, strict=True):
            digest = common.copy()
            digest.update(f"{time_us} {name}".encode())
            ids.append(digest.hexdigest())
        return ids

    def targets(self, times_us: np.ndarray) -> np.ndarray:
        """Returns the earliest end of the horizon of a decision at each time."""
        return ends_after(self._grid, times_us, self._horizon)

    def write(
        self,
        ids: Iterable[str],
        series: Sequence[str],
        times_us: np.ndarray,
        references: np.ndarray,
        kinds: Iterable[str],
        *other_columns: Iterable[object],
    ) -> list[bytes]:
        """Returns a decision for each close. `other_columns` are its fields from `reason` on, as far as it has them."""
        decisions = map(
            _Decision,
            repeat(RECORD_VERSION),
            ids,
            series,
            repeat(self._name),
            map(self._asked_by_series.get, series, repeat(self._asked)),
            iso_times(times_us),
            repeat(self._step),
            repeat(self._horizon),
            iso_times(self.targets(times_us)),
            kinds,
            references.tolist(),
            repeat(self._library_id),
            *other_columns,
        )
        return list(map(encode_json, decisions))


class EvidenceWriter:
    """Writes the fields that come from the model: the call, the probabilities and the evidence."""

    def __init__(self, library: Library) -> None:
        model = library.model
        self._episodes = model.episodes
        classes = library.question.outcome.classes
        self._series = list(library.series)
        # An index of -1, which NO_THEME and NO_MATCH are too, picks the None at the end of each of these.
        self._classes = _or_none(classes)
        self._base_rates = _or_none(np.round(model.base_rates, DIGITS).tolist())
        self._theme_names = _or_none(theme.name for theme in model.themes)
        self._pattern_names = [
            _or_none(pattern_name(layer, index) for index in range(len(patterns.shapes)))
            for layer, patterns in zip(LAYER_NAMES, model.layers, strict=True)
        ]
        fields = {f"outcome_{index}": name for index, name in enumerate(classes)}
        self._probabilities = defstruct("_Probabilities", list(fields), rename=fields, gc=False)
        self._episode_texts = np.empty(len(model.episodes.series), object)
        self._is_described = np.zeros(len(self._episode_texts), bool)
        self.hidden_episodes: set[int] = set()
        """Those that are left out of the evidence. They still vote."""

    def hide_series(self, names: Collection[str]) -> None:
        """Leaves the episodes of these series out of the evidence, and no others."""
        numbers = [number for number, name in enumerate(self._series) if name in names]
        self.hidden_episodes = set(np.flatnonzero(np.isin(self._episodes.series, numbers)).tolist())

    def columns(self, prediction: Prediction, decisions: Decisions, is_call: np.ndarray) -> list[Iterable[Any]]:
        """Returns each row's kind, and then its fields from `outcome` on."""
        called = np.where(is_call, decisions.outcome, -1)
        probabilities: list[Struct | None] = list(map(self._probabilities, *decisions.probabilities.T.tolist()))
        for row in np.flatnonzero(np.isnan(decisions.probabilities[:, 0])).tolist():
            probabilities[row] = None
        return [
            _KINDS[is_call * (1 + decisions.by_theme)].tolist(),
            self._classes[called].tolist(),
            nan_to_none(np.where(is_call, decisions.confidence, np.nan)).tolist(),
            self._base_rates[called].tolist(),
            probabilities,
            self._evidence(prediction),
        ]

    def _evidence(self, prediction: Prediction) -> Iterable[_Evidence]:
        distances = np.round(prediction.distances.astype(float), _DISTANCE_DIGITS).T.tolist()
        votes = self._classes[prediction.votes.T].tolist()
        layers = [
            map(_Layer, names[prediction.patterns[:, layer]].tolist(), distances[layer], votes[layer])
            for layer, names in enumerate(self._pattern_names)
        ]
        themes = self._theme_names[prediction.theme].tolist()
        return map(_Evidence, themes, map(_Layers, *layers), self._episodes_shown(prediction.episodes))

    def _episodes_shown(self, nearest: np.ndarray) -> Iterable[list[Raw]]:
        self._describe_episodes(np.unique(nearest[~self._is_described[nearest]]))
        texts = self._episode_texts
        if self.hidden_episodes:
            return ([texts[index] for index in row if index not in self.hidden_episodes] for row in nearest.tolist())
        return texts[nearest].tolist()

    def _describe_episodes(self, indices: np.ndarray) -> None:
        episodes = self._episodes
        columns = (indices, episodes.series[indices], self._classes[episodes.outcomes[indices]])
        rows = zip(*map(np.ndarray.tolist, columns), iso_times(episodes.times_us[indices]), strict=True)
        for index, series, outcome, time in rows:
            episode = {"series": self._series[series], "time": time, "outcome": outcome}
            self._episode_texts[index] = Raw(encode_json(episode))
        self._is_described[indices] = True


def write_outcomes(followed: FollowedCalls, chosen: np.ndarray, series: Sequence[str], step: str) -> list[bytes]:
    """Returns the outcome of each chosen call, which has ended. `series` has the name of each one's.

    `step` stands in for that of a call which lost its own when it was made void.
    """
    calls = followed.calls[chosen]
    asks = followed.asks[chosen]
    actual = followed.actual[chosen]
    names = np.array([question.name for question in followed.questions], object)
    called = np.empty(len(calls), object)
    happened = np.empty(len(calls), object)
    for number, question in enumerate(followed.questions):
        classes = _or_none(question.outcome.classes)
        own = asks == number
        called[own] = classes[calls.outcome[own]]
        happened[own] = classes[actual[own]]
    outcomes = map(
        _Outcome,
        repeat(RECORD_VERSION),
        calls.id.tolist(),
        series,
        names[asks].tolist(),
        map(_spell_out, calls.question.tolist(), calls.step.tolist(), repeat(step), nan_to_none(calls.level).tolist()),
        iso_times(calls.time_us),
        called.tolist(),
        calls.confidence.tolist(),
        (actual == VOID).tolist(),
        happened.tolist(),
        np.where(actual == VOID, np.array(None), actual == calls.outcome).tolist(),
        (calls.reached - calls.entry).tolist(),
    )
    return list(map(encode_json, outcomes))


@lru_cache(1 << 14)
def _spell_out(question: str, own_step: str, step: str, level: float | None) -> str:
    return parse_question(question).spelled_out(own_step or step, level)


def _or_none(values: Iterable[object]) -> np.ndarray:
    return np.array([*values, None], object)
