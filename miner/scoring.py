"""Scores the calls of a backtest beside those of the simpler methods, and gathers the findings."""

from collections import Counter

import numpy as np

from ..models.decisions.evaluation import (
    PROMISING_P_VALUE,
    calibration_of,
    history_to_prove,
    hit_rate_of,
    lead_of,
    score_decisions,
)
from ..models.decisions.outcomes import VOID, has_next_entry
from ..reports.library import describe_question
from ..reports.verdict import VerdictInputs, reach_verdict
from ..schemas.backtest import Ablation, Findings, Method, Recall
from ..schemas.episodes import WarningFindings
from ..schemas.library import Score
from ..schemas.time import DAY_US, from_us
from .random_walk import RandomWalkComparison, compare_with_random_walk, lean_of
from .walk_forward import BacktestRun


def score_backtest(run: BacktestRun, ablations: list[Ablation], warnings: WarningFindings | None = None) -> Findings:
    """All that a backtest found, with its verdict."""
    decisions = run.decisions
    outcomes = run.examples.outcomes
    called = run.called
    baselines = _score_baselines(run)
    inputs = _verdict_inputs(run, baselines)
    finding, verdict = reach_verdict(inputs, warnings)
    more_history_days = None
    if finding == "not_proven" and inputs.history_needed_us is not None:
        more_history_days = max(inputs.history_needed_us - inputs.history_us, 0) / DAY_US
    return Findings(
        finding=finding,
        verdict=verdict,
        more_history_days=more_history_days,
        sample=_describe_sample(run),
        question=describe_question(run.libraries[0]),
        split=from_us(run.split_us),
        until=from_us(int(outcomes.time_us[-1])),
        libraries=[library.id for library in run.libraries],
        calls=inputs.calls,
        by_kind={"theme": _score(run, called & decisions.by_theme), "joint": _score(run, called & ~decisions.by_theme)},
        by_outcome=inputs.by_outcome,
        recall=inputs.recall,
        withheld=_score(run, decisions.confident & ~called),
        hit_rate_by_entry=inputs.by_entry,
        abstentions=dict(
            (Counter(run.reasons[~called].tolist()) + Counter(already_there=run.already_there)).most_common()
        ),
        methods=[_score_own_method(run), *baselines],
        calibration=calibration_of(decisions.probabilities, outcomes),
        ablations=ablations,
        warnings=warnings,
    )


def _verdict_inputs(run: BacktestRun, baselines: list[Method]) -> VerdictInputs:
    decisions = run.decisions
    question = run.job.question
    classes = question.outcome.classes
    called = run.called
    is_unproven = decisions.confident & (run.reasons == "no_proven_skill")
    # A crossing is judged by the calls of its first outcome. Those of the opposite are many and easy.
    unproven = _score(run, is_unproven & (decisions.outcome == 0) if question.outcome.is_crossing else is_unproven)
    lean = lean_of(decisions.probabilities, _base_rates(run), run.examples, question)
    walk = compare_with_random_walk(lean, run.examples, question)
    return VerdictInputs(
        outcome=question.outcome,
        calls=_score(run, called),
        by_outcome={name: _score(run, called & (decisions.outcome == index)) for index, name in enumerate(classes)},
        recall={name: _recall(run, index) for index, name in enumerate(classes)},
        unproven=unproven,
        random_walk_p_value=walk.p_value,
        noise_kind=walk.noise_kind,
        baselines=baselines,
        by_entry=_hit_rate_by_entry(run, called if called.any() else is_unproven),
        drifted=int((run.reasons == "drifted").sum()),
        unfamiliar=int((run.reasons == "unfamiliar_input").sum()),
        horizons=_tested_horizons(run),
        history_us=int(run.examples.outcomes.time_us[-1]) - run.libraries[0].mined_from_us,
        history_needed_us=_history_needed_us(run, unproven, walk),
    )


def _base_rates(run: BacktestRun) -> np.ndarray:
    """The outcomes' rates before the split."""
    return np.array(run.libraries[0].model.base_rates)


def _score(run: BacktestRun, rows: np.ndarray) -> Score:
    return score_decisions(run.decisions, rows, run.examples.outcomes, _base_rates(run))


def _hits(run: BacktestRun) -> np.ndarray:
    """Whether the outcome that was called, or came nearest to it, followed each close."""
    return run.decisions.outcome == run.examples.outcomes.actual


def _score_own_method(run: BacktestRun) -> Method:
    outcomes = run.examples.outcomes
    on_all = None
    if not np.isnan(run.decisions.confidence).any():  # the unanimous rule gives no probabilities at some closes
        on_all = hit_rate_of(run.decisions.probabilities.argmax(axis=1) == outcomes.actual, outcomes)
    on_calls = hit_rate_of(_hits(run)[run.called], outcomes[run.called])
    return Method(name="Tercet", on_calls=on_calls, lead=None, on_all=on_all)


def _score_baselines(run: BacktestRun) -> list[Method]:
    outcomes = run.examples.outcomes
    called = run.called
    own_hits = _hits(run)[called]
    methods = []
    for name, calls in run.baselines.items():
        hits = calls == outcomes.actual
        on_calls = hit_rate_of(hits[called], outcomes[called])
        lead = lead_of(own_hits, hits[called], outcomes[called])
        methods.append(Method(name=name, on_calls=on_calls, lead=lead, on_all=hit_rate_of(hits, outcomes)))
    return methods


def _recall(run: BacktestRun, outcome: int) -> Recall:
    happened = run.examples.outcomes.actual == outcome
    called = int((happened & run.called & (run.decisions.outcome == outcome)).sum())
    return Recall(happened=happened.sum(), called=called, rate=called / happened.sum() if happened.any() else None)


def _hit_rate_by_entry(run: BacktestRun, rows: np.ndarray) -> dict[str, float]:
    """The hit rate of these rows from the last tick and from the next. Empty if the question has no such choice."""
    question = run.job.question
    comparable = rows & (run.other_entry.actual != VOID)
    if not comparable.any() or not has_next_entry(question, run.closes.bar):
        return {}
    own_rate = _hits(run)[rows].mean()
    other_rate = (run.decisions.outcome == run.other_entry.actual)[comparable].mean()
    return {entry: own_rate if entry == question.entry else other_rate for entry in ("last", "next")}


def _history_needed_us(run: BacktestRun, unproven: Score, walk: RandomWalkComparison) -> int | None:
    """How long a history must be for its holdout to prove calls that do as well as they did in this test."""
    until_us = run.examples.outcomes.time_us[-1]
    tested_us = (until_us - run.split_us) * (run.sample.share_of_time if run.sample else 1)
    # The comparison with a random walk gives no estimate where it saw no sign of skill at all.
    walk_p_value = walk.p_value if walk.p_value <= PROMISING_P_VALUE else 0
    p_value = max(_score(run, run.decisions.confident).p_value, walk_p_value)
    return history_to_prove(p_value, unproven.p_value, tested_us, _tested_horizons(run))


def _tested_horizons(run: BacktestRun) -> float:
    """How many horizons the test held, end to end."""
    return len(np.unique(run.examples.outcomes.time_us)) / run.job.question.horizon


def _describe_sample(run: BacktestRun) -> str | None:
    sample = run.sample
    if sample is None:
        return None
    series = f"{len(sample.series):,} series"
    if sample.share_of_time == 1:
        return f"{series}, chosen at random and tested whole"
    stretches = len(sample.borders_us) // 2
    return f"{stretches} unbroken stretches of {series}, which cover {sample.share_of_time:.0%} of the time"
