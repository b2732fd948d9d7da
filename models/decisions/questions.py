"""Named questions side by side: the decisions of one library for each, on the same closes."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...schemas.settings import Layout
from ...schemas.settings.mining import question_order
from ..bars.windows import NO_LAGS
from ..task import Task, TaskInput, TaskOutput, adjacent_slices
from .following import SeriesRows
from .monitor import OutcomeTracker
from .predictor import share_a_search
from .task import Answers, BatchDecisions, DecisionTask, SharedSearch, join_answers, outcomes_of

Item = TypeVar("Item")
SearchMaker = Callable[[tuple[DecisionTask, ...]], SharedSearch]


class QuestionSet(Task):
    """Runs the decisions of several questions, each of which gets the records that it would get alone.

    Libraries that were mined together share the screening of the input and the DTW searches. The open calls of a
    question that is no longer asked are followed to their outcomes.
    """

    def __init__(self, layout: Layout, tasks: Iterable[DecisionTask], search_for: SearchMaker = SharedSearch) -> None:
        """The tasks' questions have different names. A cache as `search_for` lets sets share their searches."""
        self.tasks = {task.name: task for task in tasks}
        self._step = str(layout.layers.step)
        groups = group_by((task for task in self.tasks.values() if task.library), _can_share)
        self.searches = [search_for(tuple(group)) if group[1:] else group[0].own_search for group in groups]
        lags_us = [np.concatenate([task.lags_us for task in group]) for group in groups]
        self.lags_us = np.concatenate([NO_LAGS, *lags_us])
        self._lag_columns = adjacent_slices(list(map(len, lags_us)))

    def step(self, batch: TaskInput, state: OutcomeTracker) -> TaskOutput:
        series = np.array(batch.series, object)
        decided: dict[str, BatchDecisions] = {}
        for search, columns in zip(self.searches, self._lag_columns, strict=True):
            windows = replace(batch.windows, lagged=batch.windows.lagged[:, columns])
            results = search.predict(windows, series, batch.events, batch.known, batch.abstentions)
            decided.update(zip((task.name for task in search.tasks), results, strict=True))

        rows = SeriesRows.of(batch.series)
        answers = {name: task.answer(batch, rows, state, decided.get(name)) for name, task in self.tasks.items()}
        for name, followed in state.update_retired(batch.windows, rows, self._step, self.tasks).items():
            outcomes, measures = outcomes_of(followed, series, self._step)
            if measures:
                answers[name] = Answers([], outcomes, Counter(), measures)
        return join_answers({name: answers[name] for name in sorted(answers, key=question_order)})

    def warm_up(self, batch: TaskInput) -> None:
        self.step(batch, OutcomeTracker())


def group_by(items: Iterable[Item], belong_together: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """Returns the items in groups, each of those that belong with its first.

    >>> group_by([1, 2, 3, 4, 5], lambda one, other: one % 2 == other % 2)
    [[1, 3, 5], [2, 4]]
    """
    groups: list[list[Item]] = []
    for item in items:
        group = next((group for group in groups if belong_together(group[0], item)), None)
        if group:
            group.append(item)
        else:
            groups.append([item])
    return groups


def _can_share(one: DecisionTask, other: DecisionTask) -> bool:
    ours = one.library
    theirs = other.library
    if not (ours and theirs and ours.input_limits):
        return False
    return share_a_search(ours.model, theirs.model) and ours.input_limits == theirs.input_limits
