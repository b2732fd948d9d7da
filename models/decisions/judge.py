"""Decides, or says why not, at each B close."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from ...schemas.errors import TercetError
from ...schemas.library import Library
from ...schemas.settings import Layout, Question
from ..bars import Bars
from ..bars.batches import FIRST_COVARIATE
from ..events import EventLog
from ..fusion.features import season_lags
from ..windows import Occasions, Windows
from ..windows.history import NO_LAGS
from ..windows.shapes import are_full
from .policy import Rulings, apply_policy
from .predictor import Assessment, Predictor
from .records import Findings, Heading, Record


class Decided(NamedTuple):
    records: list[Record]
    """Ready for JSON, as `schemas.records.Decision` defines them."""
    abstained: Counter[str]
    """By reason, whether or not their records were asked for."""


class Hearing(NamedTuple):
    reasons: np.ndarray
    """Why each occasion gets no call, or "" if it gets one."""
    assessed: np.ndarray
    """The rows of the occasions that the other two are about."""
    assessment: Assessment
    rulings: Rulings


class Judge:
    """Applies one library, or none. It keeps no state about any series, so it can be replaced between batches."""

    def __init__(self, layout: Layout, library: Library | None = None) -> None:
        self.layout, self.library = layout, library
        self.lags_us = season_lags(layout, library.question) if library else NO_LAGS
        self.heading = Heading(layout, library.question if library else Question(), library.id if library else None)
        if library:
            self._predictor = Predictor(layout, library.question, library.model, library.series)
            self._findings = Findings(library)
            self._muted = set(library.policy.muted)

    def decide(self, occasions: Occasions, names: list[str], events: EventLog, app: str, abstentions: bool) -> Decided:
        """`occasions.series` indexes `names`."""
        series = np.array([names[row] for row in occasions.series.tolist()], object)
        hearing = self.hear(occasions, series, events, assess_all=abstentions) if self.library else None
        reasons = hearing.reasons if hearing else np.full(len(occasions), "no_library")
        shown = np.flatnonzero((reasons == "") | abstentions)
        records = self.heading.write(app, series[shown].tolist(), occasions.time_us[shown], occasions.reference[shown])
        for record, reason in zip(records, reasons[shown].tolist(), strict=True):
            if reason:
                record["reason"] = reason
        if hearing:
            called = reasons[hearing.assessed] == ""
            wanted = called | abstentions
            findings = self._findings.write(hearing.assessment[wanted], hearing.rulings[wanted], called[wanted])
            for place, fields in zip(np.searchsorted(shown, hearing.assessed[wanted]).tolist(), findings, strict=True):
                records[place].update(fields)
        return Decided(records, Counter(reasons[reasons != ""].tolist()))

    def hear(self, occasions: Occasions, series: np.ndarray, events: EventLog, assess_all: bool) -> Hearing:
        """Unless `assess_all`, no time is spent on an occasion that would get no call whatever its evidence."""
        library = self.library
        assert library
        full, proven = are_full(occasions, library.model.layers[0].shapes.shape[1]), np.array(library.policy.proven)
        standing = np.array([self._standing(library, name) for name in series], "U20")
        reasons = np.select(
            [standing == "unknown_series", ~full, occasions.time_us <= library.mined_until_us, ~proven.any()],
            [standing, "warming_up", "mined_period", "no_proven_skill"],
            standing,
        )
        assessed = np.flatnonzero(full if assess_all else reasons == "")
        assessment = self._predictor.assess(occasions[assessed], series[assessed].tolist(), events)
        rulings = apply_policy(assessment, library.model, library.policy)
        objection = np.where(rulings.confident & ~proven[rulings.outcome], "no_proven_skill", rulings.objection)
        reasons[assessed] = np.where(reasons[assessed] == "", objection, reasons[assessed])
        return Hearing(reasons, assessed, assessment, rulings)

    def _standing(self, library: Library, series: str) -> str:
        policy = library.policy
        if not (policy.serves_unseen or series in library.series) or not fnmatchcase(series, policy.serves):
            return "unknown_series"
        return "no_proven_skill" if series in self._muted else ""

    def warm_up(self) -> None:
        """Compiles the kernels on a made-up series. Raises TercetError if the library's parts do not fit together."""
        windows, layout = Windows(self.layout), self.layout
        windows.state.reset(0)
        count = max(layout.b_bars, layout.c_bars) + 2
        starts = np.arange(count) * (
            layout.layers.step.us + layout.layers.step.us // 8 * bool(layout.layers.step.months)
        )
        values = np.ones((count, FIRST_COVARIATE + len(layout.channels)))
        bars = Bars(np.zeros(count, np.int64), starts, starts + 1, values)
        try:
            for occasions in windows.push(bars, self.lags_us):
                self.decide(occasions[-2:], [""], EventLog(), "", abstentions=True)
        except (ValueError, IndexError) as error:
            raise TercetError(f"the library is damaged: {error}") from None
