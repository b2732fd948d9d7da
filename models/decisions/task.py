"""The decisions task: at each B close, call the outcome of the question or say why not."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ...schemas.library import Library
from ...schemas.settings import Layout, Question
from ...schemas.settings.mining import DEFAULT_QUESTION
from ..bars.tables import factorise
from ..bars.windows import WindowBatch
from ..events import EventLog
from ..known.log import KnownLog
from ..task import JsonOutput, JsonRecords, Task, TaskInput, TaskOutput
from .following import Calls, FollowedCalls, SeriesRows
from .levels import levels_of
from .monitor import OutcomeTracker
from .outcomes import VOID, is_already_there
from .policy import Decisions, apply_policy
from .predictor import Prediction, Predictor, QuestionModel
from .recalibration import PlattScaling, is_sampled, scaled_outcomes
from .records import EvidenceWriter, HeaderWriter, write_outcomes
from .screening import InputScreen


class BatchDecisions(NamedTuple):
    """What a library's model and policy make of a batch of closes, before the drift test."""

    reasons: np.ndarray
    """For each close, why it gets no call, or "" if it gets one."""
    predicted: np.ndarray
    """The closes that the model was run on. `prediction` and `decisions` have a row for each."""
    prediction: Prediction
    decisions: Decisions
    refusals: np.ndarray
    """The `reasons` that hold whatever the probabilities are."""


class RecordsByRow(NamedTuple):
    """Encoded records, and the close of each, in rising order."""

    rows: np.ndarray
    records: JsonRecords


class Answers(NamedTuple):
    """One question's output for a batch."""

    decisions: list[RecordsByRow]
    outcomes: RecordsByRow
    skipped: Counter[str]
    measures: dict[str, float]


class DecisionTask(Task):
    """Makes one library's calls and follows them to their outcomes. With no library, it abstains."""

    def __init__(self, library: Library | None, layout: Layout, thresholds: list[float] | None = None) -> None:
        """`thresholds` replace the library's least confidence for each outcome."""
        self.library = library
        self.name = library.question.name if library else DEFAULT_QUESTION
        """The question's name."""
        self._step = str(layout.layers.step)
        if library is None:
            self.headers = HeaderWriter(layout, Question(), None)
            return
        self.model = QuestionModel(layout, library.question, library.model, library.series)
        self.lags_us = self.model.lags_us
        self.headers = HeaderWriter(layout, library.question, library.id, library.model.context.levels)
        self.input_screen = InputScreen(library)
        self._evidence = EvidenceWriter(library)
        self._policy = library.policy.model_copy(update={"thresholds": thresholds or library.policy.thresholds})
        self._question_json = library.question.model_dump_json()
        self._validated = library.series.keys() - library.policy.unchecked
        self._muted = set(library.policy.muted)

    def step(self, batch: TaskInput, state: OutcomeTracker) -> TaskOutput:
        series = np.array(batch.series, object)
        decided = (
            self.predict(batch.windows, series, batch.events, batch.known, batch.abstentions) if self.library else None
        )
        return join_answers({self.name: self.answer(batch, SeriesRows.of(batch.series), state, decided)})

    def answer(
        self, batch: TaskInput, rows: SeriesRows, state: OutcomeTracker, decided: BatchDecisions | None
    ) -> Answers:
        """Turns what `predict` gave into records, and follows the calls."""
        windows = batch.windows
        series = np.array(batch.series, object)

        # 1. Recalibrate, and give an id to each close that may get a record.
        decided = self.recalibrate(windows, rows, decided, state) if decided else None
        reasons = decided.reasons.copy() if decided else np.full(len(windows), "no_library")
        ids = _repeated("", len(windows))
        named = slice(None) if batch.abstentions else np.flatnonzero(reasons == "")
        ids[named] = self.headers.ids(batch.app, series[named].tolist(), windows.time_us[named].tolist())

        # 2. Score the calls whose horizon has ended. A series that has drifted turns its new call into an abstention.
        calls = self.open_calls(windows, rows, decided, ids) if decided else Calls.of([])
        followed = state.update(windows, rows, self._step, reasons, calls, self.name)

        # 3. Write the records.
        is_call = reasons == ""
        skipped = Counter(reasons[~is_call].tolist())
        outcomes, measures = outcomes_of(followed, series, self._step)

        def write(chosen: np.ndarray, kinds: Iterable[str], *others: Iterable[object]) -> RecordsByRow:
            names = series[chosen].tolist()
            heads = (ids[chosen].tolist(), names, windows.time_us[chosen], windows.reference[chosen])
            texts = self.headers.write(*heads, kinds, reasons[chosen].tolist(), *others)
            return RecordsByRow(chosen, JsonRecords(names, texts))

        decisions = []
        if decided:
            is_shown = is_call[decided.predicted] | batch.abstentions
            shown = decided.predicted[is_shown]
            alarms = _repeated("", len(windows) + 1)  # the last takes those of calls from earlier batches
            alarms[followed.calls.row] = followed.calls.alarm
            kinds, *others = self._evidence.columns(
                decided.prediction[is_shown], decided.decisions[is_shown], is_call[shown]
            )
            decisions.append(write(shown, kinds, alarms[shown].tolist(), *others))
            themes = np.count_nonzero(decided.decisions.by_theme & is_call[decided.predicted])
            measures |= +Counter(theme=int(themes), joint=int(np.count_nonzero(is_call) - themes))
        if batch.abstentions:
            unpredicted = np.delete(np.arange(len(windows)), decided.predicted if decided else [])
            decisions.append(write(unpredicted, repeat("abstain")))
        return Answers(decisions, outcomes, skipped, {**skipped, **measures})

    def hide_series(self, names: Collection[str]) -> set[int]:
        """Keeps the names of these deleted series out of the evidence. Returns the rows of their episodes."""
        self._evidence.hide_series(names)
        return self._evidence.hidden_episodes

    def warm_up(self, batch: TaskInput) -> None:
        self.step(batch, OutcomeTracker())

    def predict(
        self, windows: WindowBatch, series: np.ndarray, events: EventLog, known: KnownLog, predict_all: bool
    ) -> BatchDecisions:
        """Applies the model and the policy. It needs a library, and no state.

        Unless `predict_all`, the model is not run on a close that would get no call whatever it said.
        """
        return self.own_search.predict(windows, series, events, known, predict_all)[0]

    @cached_property
    def own_search(self) -> "SharedSearch":
        """The search of this library alone."""
        return SharedSearch([self])

    def choose_rows(self, windows: WindowBatch, series: np.ndarray, predict_all: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns why each close gets no call whatever the model says, or "", and the rows to run the model on."""
        library = self.library
        assert library
        is_full = windows.depth >= library.model.window
        is_proven = np.array(library.policy.proven)
        names, owners = factorise(series.tolist())
        refusals = np.array([self._refusal(library, name) for name in names], "U20")[owners]
        own_periods = library.mined_until_by_series_us
        mined_until_us = np.array([own_periods.get(name, library.mined_until_us) for name in names], np.int64)[owners]
        levels = levels_of(names, library.question, library.model.context.levels)[owners]
        has_no_level = np.isnan(levels) & library.question.outcome.is_crossing
        is_there = is_already_there(library.question, windows.reference, levels)
        is_unknown = (refusals == "unknown_series") | has_no_level
        reasons = np.select(
            [is_unknown, ~is_full, windows.time_us <= mined_until_us, is_there, ~is_proven.any()],
            ["unknown_series", "warming_up", "mined_period", "already_there", "no_proven_skill"],
            refusals,
        )
        return reasons, np.flatnonzero(is_full & ~has_no_level & ~is_there if predict_all else reasons == "")

    def decide(
        self, reasons: np.ndarray, rows: np.ndarray, prediction: Prediction, is_unfamiliar: np.ndarray
    ) -> BatchDecisions:
        """Applies the policy to the prediction for the rows that `choose_rows` gave, and completes its reasons."""
        reasons[rows] = np.where((reasons[rows] == "") & is_unfamiliar, "unfamiliar_input", reasons[rows])
        return self._apply_policy(reasons, rows, prediction)

    def recalibrate(
        self, windows: WindowBatch, series: SeriesRows, decided: BatchDecisions, state: OutcomeTracker
    ) -> BatchDecisions:
        """Decides again with what each series has learnt from its own outcomes, and gives it more to learn from."""
        assert self.library
        question = self.library.question
        if not self._policy.recalibrates or not any(self._policy.proven):
            return decided
        rows = decided.predicted
        outcomes = scaled_outcomes(decided.decisions.probabilities, question.outcome.is_crossing)
        probabilities = decided.decisions.probabilities[np.arange(len(rows)), outcomes]
        # Refused closes are predicted only for their records, which must change nothing.
        is_usable = (decided.refusals[rows] == "") & ~np.isnan(probabilities)
        picked = is_usable & is_sampled(windows.time_us[rows], probabilities, question.horizon)
        samples = self._follow(windows, series, rows[picked], outcomes[picked], probabilities[picked])
        parameters = state.recalibrate(windows, series, self._step, samples, self._question_json)
        scaling = PlattScaling(parameters[rows], question.outcome.is_crossing)
        if scaling.is_neutral.all():
            return decided
        return self._apply_policy(decided.refusals, rows, decided.prediction, scaling)

    def open_calls(
        self, windows: WindowBatch, series: SeriesRows, decided: BatchDecisions, ids: np.ndarray | None = None
    ) -> Calls:
        """The calls to follow to their outcomes. `ids` is by row, and without it they get no outcome record."""
        is_call = decided.reasons[decided.predicted] == ""
        decisions = decided.decisions
        rows = decided.predicted[is_call]
        calls = self._follow(windows, series, rows, decisions.outcome[is_call], decisions.confidence[is_call])
        return calls if ids is None else replace(calls, id=ids[rows])

    def _apply_policy(
        self, refusals: np.ndarray, rows: np.ndarray, prediction: Prediction, scaling: PlattScaling | None = None
    ) -> BatchDecisions:
        assert self.library
        decisions = apply_policy(prediction, self.library.model, self._policy, scaling)
        is_unproven = decisions.confident & ~np.array(self._policy.proven)[decisions.outcome]
        model_reasons = np.where(is_unproven, "no_proven_skill", decisions.abstain_reason)
        reasons = refusals.copy()
        reasons[rows] = np.where(refusals[rows] == "", model_reasons, refusals[rows])
        return BatchDecisions(reasons, rows, prediction, decisions, refusals)

    def _follow(
        self,
        windows: WindowBatch,
        series: SeriesRows,
        rows: np.ndarray,
        outcomes: np.ndarray,
        probabilities: np.ndarray,
    ) -> Calls:
        """An open call for each of these rows, of the outcome and at the probability that are given for it."""
        assert self.library
        model = self.library.model
        count = len(rows)
        times_us = windows.time_us[rows]
        return Calls(
            row=rows,
            id=_repeated("", count),
            time_us=times_us,
            target_us=self.headers.targets(times_us),
            step=_repeated(self._step, count),
            question=_repeated(self._question_json, count),
            outcome=outcomes,
            confidence=probabilities,
            base_rate=np.take(model.base_rates, outcomes),
            entry=windows.reference[rows],
            bars=np.zeros(count, np.int64),
            reached=np.full(count, np.nan),
            feeds_drift=np.ones(count, bool),
            level=np.array(list(map(model.context.levels.get, series.names, repeat(np.nan))))[series.owners[rows]],
            alarm=_repeated("", count),
        )

    def _refusal(self, library: Library, series: str) -> str:
        """Why the library makes no calls at all for this series, or ""."""
        policy = library.policy
        if not (policy.serves_unseen or series in self._validated) or not fnmatchcase(series, policy.serves):
            return "unknown_series"
        return "no_proven_skill" if series in self._muted else ""


class SharedSearch:
    """Predicts for one library, or for several whose models share a search and whose input limits are the same."""

    def __init__(self, tasks: Sequence[DecisionTask]) -> None:
        assert tasks[0].library
        self.tasks = tasks
        self._predictor = Predictor(tasks[0].library.layout, *(task.model for task in tasks))

    def predict(
        self, windows: WindowBatch, series: np.ndarray, events: EventLog, known: KnownLog, predict_all: bool
    ) -> list[BatchDecisions]:
        """Returns what each task's `predict` would. The windows have the lags of each task in turn."""
        chosen = [task.choose_rows(windows, series, predict_all) for task in self.tasks]
        searched = reduce(np.union1d, (rows for _, rows in chosen))
        despiked = windows[searched]  # a copy, as screening changes it
        names = series[searched].tolist()
        is_unfamiliar = self.tasks[0].input_screen.screen(despiked, names)
        wanted = [np.searchsorted(searched, rows) for _, rows in chosen]
        predictions = self._predictor.predict(despiked, names, events, known, wanted)
        return [
            task.decide(reasons, rows, prediction, is_unfamiliar[own])
            for task, (reasons, rows), prediction, own in zip(self.tasks, chosen, predictions, wanted, strict=True)
        ]


def outcomes_of(followed: FollowedCalls, series: np.ndarray, step: str) -> tuple[RecordsByRow, dict[str, float]]:
    """Returns the outcome records of the published calls that have ended, and their measures. `series` is by row."""
    chosen = followed.ended[followed.calls.id[followed.ended].astype(bool)]
    rows = followed.ends[chosen]
    names = series[rows].tolist()
    scored = chosen[followed.actual[chosen] != VOID]
    hits = int(np.count_nonzero(followed.actual[scored] == followed.calls.outcome[scored]))
    measures = {
        "hit": hits,
        "miss": len(scored) - hits,
        "void": len(chosen) - len(scored),
        "promised": float(followed.calls.confidence[scored].sum()),
    }
    records = JsonRecords(names, write_outcomes(followed, chosen, names, step))
    return RecordsByRow(rows, records), {name: amount for name, amount in measures.items() if amount}


def join_answers(by_question: Mapping[str, Answers]) -> TaskOutput:
    """Returns the output of all questions: in order of the closes and, within a close, of the questions."""
    output = JsonOutput(
        records=_merge([part for answers in by_question.values() for part in answers.decisions]),
        outcomes=_merge([answers.outcomes for answers in by_question.values()]),
    )
    for question, answers in by_question.items():
        output.skipped += answers.skipped
        output.measures_by_question[question] = answers.measures
    return output


def _merge(parts: Sequence[RecordsByRow]) -> JsonRecords:
    if len(parts) < 2:
        return parts[0].records if parts else JsonRecords([], [])
    order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable").tolist()
    series = [name for part in parts for name in part.records.series]
    texts = [text for part in parts for text in part.records.texts]
    return JsonRecords([series[index] for index in order], [texts[index] for index in order])


def _repeated(text: str, count: int) -> np.ndarray:
    """`np.full` would make a new string for each item."""
    return np.array([text], object).repeat(count)
