"""The decisions task: at each B close, call the outcome of the question or say why not."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ...schemas.library import Library
from ...schemas.settings import Layout, Question
from ...schemas.settings.mining import DEFAULT_QUESTION
from ..bars.windows import WindowBatch
from ..events import EventLog
from ..known.log import KnownLog
from ..task import Task, TaskInput, TaskOutput
from .levels import levels_of
from .monitor import OpenCall, OutcomesByRow, OutcomeTracker
from .outcomes import is_already_there
from .policy import Decisions, apply_policy
from .predictor import Prediction, Predictor, QuestionModel
from .recalibration import PlattScaling, is_sampled, scaled_outcomes
from .records import EvidenceWriter, HeaderWriter, RecordDict
from .screening import InputScreen

_RESULTS = {True: "hit", False: "miss", None: "void"}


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


class Answers(NamedTuple):
    """One question's output for a batch, by the rows of its closes."""

    records: dict[int, RecordDict]
    outcomes: OutcomesByRow
    skipped: Counter[str]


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
        return join_answers({self.name: self.answer(batch, state, decided)})

    def answer(self, batch: TaskInput, state: OutcomeTracker, decided: BatchDecisions | None) -> Answers:
        """Turns what `predict` gave into records, and follows the calls."""
        windows = batch.windows
        series = np.array(batch.series, object)

        # 1. Recalibrate, and start a record for each close that may get one.
        decided = self.recalibrate(windows, batch.series, decided, state) if decided else None
        reasons = decided.reasons.tolist() if decided else ["no_library"] * len(windows)
        rows = np.array([row for row, reason in enumerate(reasons) if batch.abstentions or not reason], np.intp)
        headers = self.headers.write(batch.app, series[rows].tolist(), windows.time_us[rows], windows.reference[rows])
        records = dict(zip(rows.tolist(), headers, strict=True))

        # 2. Score the calls whose horizon has ended. A series that has drifted turns its new call into an abstention.
        ids = {row: record["id"] for row, record in records.items()}
        calls = self.open_calls(windows, batch.series, decided, ids) if decided else {}
        outcomes = state.update(windows, batch.series, self._step, reasons, calls, self.name)

        # 3. Finish the records.
        for row, record in records.items():
            if reasons[row]:
                record["reason"] = reasons[row]
            elif calls[row].alarm:
                record["alarm"] = calls[row].alarm
        if decided:
            self._add_evidence(records, decided, reasons, batch.abstentions)
        published = {row: record for row, record in records.items() if batch.abstentions or not reasons[row]}
        return Answers(published, outcomes, Counter(filter(None, reasons)))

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
        by_series = {name: self._refusal(library, name) for name in set(series)}
        refusals = np.array([by_series[name] for name in series], "U20")
        own_periods = library.mined_until_by_series_us
        mined_until_us = np.array([own_periods.get(name, library.mined_until_us) for name in series], np.int64)
        levels = levels_of(series, library.question, library.model.context.levels)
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
        self, windows: WindowBatch, series: Sequence[str], decided: BatchDecisions, state: OutcomeTracker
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
        samples = self._follow(windows, series, rows[picked], outcomes[picked], probabilities[picked], ids={})
        parameters = state.recalibrate(windows, series, self._step, samples, self._question_json)
        scaling = PlattScaling(parameters[rows], question.outcome.is_crossing)
        if scaling.is_neutral.all():
            return decided
        return self._apply_policy(decided.refusals, rows, decided.prediction, scaling)

    def open_calls(
        self, windows: WindowBatch, series: Sequence[str], decided: BatchDecisions, ids: Mapping[int, str]
    ) -> dict[int, OpenCall]:
        """The calls to follow to their outcomes, by row. One without an id gets no outcome record."""
        is_call = decided.reasons[decided.predicted] == ""
        decisions = decided.decisions[is_call]
        return self._follow(windows, series, decided.predicted[is_call], decisions.outcome, decisions.confidence, ids)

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
        series: Sequence[str],
        rows: np.ndarray,
        outcomes: np.ndarray,
        probabilities: np.ndarray,
        ids: Mapping[int, str],
    ) -> dict[int, OpenCall]:
        """An open call for each of these rows, of the outcome and at the probability that are given for it."""
        assert self.library
        base_rates = self.library.model.base_rates
        question = self._question_json
        own_levels = self.library.model.context.levels
        times_us = windows.time_us[rows]
        numbers = rows.tolist()
        columns = (outcomes, probabilities, np.take(base_rates, outcomes), windows.reference[rows])
        opened = map(
            OpenCall,
            map(ids.get, numbers, repeat("")),
            times_us.tolist(),
            self.headers.targets(times_us).tolist(),
            repeat(self._step),
            repeat(question),
            *map(np.ndarray.tolist, columns),
        )
        calls = dict(zip(numbers, opened, strict=True))
        if own_levels:
            for row, call in calls.items():
                call.level = own_levels.get(series[row])
        return calls

    def _add_evidence(
        self, records: Mapping[int, RecordDict], decided: BatchDecisions, reasons: list[str], abstentions: bool
    ) -> None:
        is_call = np.array([not reasons[row] for row in decided.predicted.tolist()], bool)
        is_shown = is_call | abstentions
        shown = [records[row] for row in decided.predicted[is_shown].tolist()]
        self._evidence.write(shown, decided.prediction[is_shown], decided.decisions[is_shown], is_call[is_shown])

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


def join_answers(by_question: Mapping[str, Answers]) -> TaskOutput:
    """Returns the output of all questions: in order of the closes and, within a close, of the questions."""
    records = [pair for answers in by_question.values() for pair in answers.records.items()]
    outcomes = [pair for answers in by_question.values() for pair in answers.outcomes.items()]
    output = TaskOutput(
        records=[record for _, record in sorted(records, key=itemgetter(0))],
        outcomes=[outcome for _, ended in sorted(outcomes, key=itemgetter(0)) for outcome in ended],
    )
    for question, answers in by_question.items():
        output.skipped += answers.skipped
        output.measures_by_question[question] = _measures_of(answers)
    return output


def _measures_of(answers: Answers) -> dict[str, float]:
    outcomes = [outcome for ended in answers.outcomes.values() for outcome in ended]
    kinds = Counter(record["kind"] for record in answers.records.values() if record["kind"] != "abstain")
    results = Counter(_RESULTS[outcome["hit"]] for outcome in outcomes)
    confidences = [outcome["confidence"] for outcome in outcomes if not outcome["void"]]
    return {**answers.skipped, **kinds, **results} | ({"promised": sum(confidences)} if confidences else {})
