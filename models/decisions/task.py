"""Decides, or says why not, at each B close."""

from collections import Counter
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Layout, Question
from ..bars import Bars
from ..bars.tables import FIRST_COVARIATE
from ..bars.windows import NO_LAGS, WindowBatch, WindowStore
from ..events import EventLog
from ..task import TaskOutput
from ..task_set import Company
from .features import season_lags
from .monitor import OpenCall, OutcomeTracker
from .policy import Decisions, apply_policy
from .predictor import Prediction, Predictor
from .records import EvidenceWriter, HeaderWriter, RecordDict
from .screening import InputScreen


class Decided(NamedTuple):
    records: list[RecordDict]
    """Ready for JSON, as `schemas.records.Decision` defines them."""
    abstained: Counter[str]
    """By reason, whether or not their records were asked for."""
    outcomes: list[RecordDict]
    """Of earlier calls whose horizon has now passed, as `schemas.records.Outcome` defines them."""
    companions: Mapping[str, TaskOutput] = {}
    """By kind."""


class Hearing(NamedTuple):
    reasons: np.ndarray
    """Why each occasion gets no call, or "" if it gets one."""
    assessed: np.ndarray
    """The rows of the occasions that the other two are about."""
    prediction: Prediction
    decisions: Decisions


class DecisionTask:
    """Applies one library, or none. It keeps no state about any series, so it can be replaced between batches."""

    def __init__(
        self,
        layout: Layout,
        library: Library | None = None,
        companions: Collection[str] = (),
        thresholds: list[float] | None = None,
    ) -> None:
        """`thresholds` replace the library's least confidence for each outcome."""
        self.layout = layout
        self.library = library
        self.company = Company(library, companions)
        self.serves = library.policy.serves if library else "*"
        self.lags_us = season_lags(layout, library.question) if library else NO_LAGS
        self.heading = HeaderWriter(
            layout, library.question if library else Question(), library.id if library else None
        )
        if library:
            self._predictor = Predictor(layout, library.question, library.model, library.series)
            self.inputs = InputScreen(library)
            self._findings = EvidenceWriter(library)
            self._policy = library.policy.model_copy(update={"thresholds": thresholds or library.policy.thresholds})
            self._checked = library.series.keys() - library.policy.unchecked
            self._muted = set(library.policy.muted)

    def decide(
        self,
        occasions: WindowBatch,
        names: list[str],
        events: EventLog,
        docket: OutcomeTracker,
        app: str,
        abstentions: bool,
    ) -> Decided:
        """`occasions.series` indexes `names`."""
        series = np.array([names[row] for row in occasions.series.tolist()], object)
        # 1. What the evidence says.
        hearing = self.predict(occasions, series, events, assess_all=abstentions) if self.library else None
        reasons = hearing.reasons.tolist() if hearing else ["no_library"] * len(occasions)
        shown = np.array([row for row, reason in enumerate(reasons) if abstentions or not reason], np.intp)
        headed = self.heading.write(app, series[shown].tolist(), occasions.time_us[shown], occasions.reference[shown])
        records = dict(zip(shown.tolist(), headed, strict=True))
        # 2. What came of earlier calls, which may silence these.
        calls = self._calls(occasions, hearing, records) if hearing else {}
        outcomes = docket.update(occasions, series.tolist(), str(self.layout.layers.step), reasons, calls)
        # 3. The records.
        for row, record in records.items():
            if reasons[row]:
                record["reason"] = reasons[row]
        if hearing:
            called = np.array([not reasons[row] for row in hearing.assessed.tolist()], bool)
            wanted = called | abstentions
            findings = self._findings.write(hearing.prediction[wanted], hearing.decisions[wanted], called[wanted])
            for row, fields in zip(hearing.assessed[wanted].tolist(), findings, strict=True):
                records[row].update(fields)
        kept = [record for record in headed if abstentions or "reason" not in record]
        return Decided(kept, Counter(filter(None, reasons)), outcomes)

    def _calls(self, occasions: WindowBatch, hearing: Hearing, records: dict[int, RecordDict]) -> dict[int, OpenCall]:
        assert self.library
        made = hearing.reasons[hearing.assessed] == ""
        rows = hearing.assessed[made]
        rulings = hearing.decisions[made]
        base_rates = self.library.model.base_rates
        step = str(self.layout.layers.step)
        question = self.library.question.model_dump_json()
        times = occasions.time_us[rows]
        entries = occasions.reference[rows]
        columns = rows, times, self.heading.targets(times), rulings.outcome, rulings.confidence, entries
        return {
            row: OpenCall(
                records[row]["id"], time, target, step, question, outcome, confidence, base_rates[outcome], entry
            )
            for row, time, target, outcome, confidence, entry in zip(*(each.tolist() for each in columns), strict=True)
        }

    def predict(self, occasions: WindowBatch, series: np.ndarray, events: EventLog, assess_all: bool) -> Hearing:
        """Unless `assess_all`, no time is spent on an occasion that would get no call whatever its evidence."""
        library = self.library
        assert library
        full = occasions.depth >= library.model.window
        proven = np.array(library.policy.proven)
        service = np.array([self._service(library, name) for name in series], "U20")
        own_periods = library.mined_until_by_series_us
        mined_until_us = np.array([own_periods.get(name, library.mined_until_us) for name in series], np.int64)
        reasons = np.select(
            [service == "unknown_series", ~full, occasions.time_us <= mined_until_us, ~proven.any()],
            [service, "warming_up", "mined_period", "no_proven_skill"],
            service,
        )
        assessed = np.flatnonzero(full if assess_all else reasons == "")
        despiked = occasions[assessed]  # a copy, as screening changes it
        names = series[assessed].tolist()
        is_unfamiliar = self.inputs.screen(despiked, names)
        assessment = self._predictor.predict(despiked, names, events)
        rulings = apply_policy(assessment, library.model, self._policy)
        objection = np.where(rulings.confident & ~proven[rulings.outcome], "no_proven_skill", rulings.abstain_reason)
        objection = np.where(is_unfamiliar, "unfamiliar_input", objection)
        reasons[assessed] = np.where(reasons[assessed] == "", objection, reasons[assessed])
        return Hearing(reasons, assessed, assessment, rulings)

    def _service(self, library: Library, series: str) -> str:
        policy = library.policy
        if not (policy.serves_unseen or series in self._checked) or not fnmatchcase(series, policy.serves):
            return "unknown_series"
        return "no_proven_skill" if series in self._muted else ""

    def warm_up(self) -> None:
        """Compiles the kernels on a made-up series. Raises TercetError if the library's parts do not fit together."""
        layout = self.layout.model_copy(update={"max_gap": None})  # there is one made-up C bar in each B bar
        windows = WindowStore(layout)
        windows.state.reset(0)
        count = max(layout.b_bars, layout.c_bars) + 2
        starts = np.arange(count) * layout.layers.step.us + layout.layers.step.us // 2
        values = np.ones((count, FIRST_COVARIATE + len(layout.channels)))
        bars = Bars(np.zeros(count, np.int64), starts, starts + 1, values)
        try:
            list(windows.push(bars[:-2]))
            for occasions in windows.push(bars[-2:], self.lags_us, self.company.trail):
                self.company.warm_up(occasions.lookbacks)
                self.decide(occasions, [""], EventLog(), OutcomeTracker(), "", abstentions=True)
        except (ValueError, IndexError) as error:
            raise TercetError(f"the library is damaged: {error}") from None
