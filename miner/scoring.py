"""Scores the calls of a backtest, beside those of the simpler methods."""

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
from ..schemas.library import Score
from ..schemas.time import DAY_US, from_us
from .random_walk import RandomWalkComparison, compare_with_random_walk, lean_of
from .walk_forward import BacktestRun

TERCET = "Tercet"


def score_backtest(trial: BacktestRun, ablations: list[Ablation]) -> Findings:
    rulings = trial.decisions
    outcomes = trial.examples.outcomes
    called = trial.called
    question = trial.job.question
    base_rates = np.array(trial.libraries[0].model.base_rates)

    def scored(rows: np.ndarray) -> Score:
        return score_decisions(rulings, rows, outcomes, base_rates)

    hits = (rulings.outcome == outcomes.actual)[called]
    settled = outcomes[called]
    always = not np.isnan(rulings.confidence).any()
    likeliest = rulings.probabilities.argmax(axis=1) == outcomes.actual
    methods = [
        Method(
            name=TERCET,
            on_calls=hit_rate_of(hits, settled),
            lead=None,
            on_all=hit_rate_of(likeliest, outcomes) if always else None,
        )
    ]
    for name, calls in trial.baselines.items():
        right = calls == outcomes.actual
        on_calls = hit_rate_of(right[called], settled)
        lead = lead_of(hits, right[called], settled)
        methods.append(Method(name=name, on_calls=on_calls, lead=lead, on_all=hit_rate_of(right, outcomes)))

    classes = question.outcome.classes
    by_outcome = {name: scored(called & (rulings.outcome == index)) for index, name in enumerate(classes)}
    recall = {name: _recall(trial, index) for index, name in enumerate(classes)}
    unproven = rulings.confident & (trial.heard.reasons == "no_proven_skill")
    by_entry = _hit_rate_by_entry(trial, called if called.any() else unproven)
    leading_unproven = scored(unproven & (rulings.outcome == 0) if question.outcome.is_crossing else unproven)
    lean = lean_of(rulings.probabilities, base_rates, trial.examples, question)
    walk = compare_with_random_walk(lean, trial.examples, question)
    evidence = VerdictInputs(
        outcome=question.outcome,
        calls=scored(called),
        by_outcome=by_outcome,
        recall=recall,
        unproven=leading_unproven,
        random_walk_p_value=walk.p_value,
        noise_kind=walk.noise_kind,
        baselines=methods[1:],
        by_entry=by_entry,
        drifted=int((trial.heard.reasons == "drifted").sum()),
        unfamiliar=int((trial.heard.reasons == "unfamiliar_input").sum()),
        horizons=_horizons(trial),
        history_us=int(outcomes.time_us[-1]) - trial.libraries[0].mined_from_us,
        history_needed_us=_history_needed(trial, scored(rulings.confident), leading_unproven, walk),
    )
    finding, verdict = reach_verdict(evidence)
    needed_us = evidence.history_needed_us if finding == "not_proven" else None
    return Findings(
        finding=finding,
        verdict=verdict,
        more_history_days=None if needed_us is None else max(needed_us - evidence.history_us, 0) / DAY_US,
        sample=_describe_sample(trial),
        question=describe_question(trial.libraries[0]),
        split=from_us(trial.split_us),
        until=from_us(int(outcomes.time_us[-1])),
        libraries=[library.id for library in trial.libraries],
        calls=evidence.calls,
        by_kind={"theme": scored(called & rulings.by_theme), "joint": scored(called & ~rulings.by_theme)},
        by_outcome=by_outcome,
        recall=recall,
        withheld=scored(rulings.confident & ~called),
        hit_rate_by_entry=by_entry,
        abstentions=dict(Counter(trial.heard.reasons[~called].tolist()).most_common()),
        methods=methods,
        calibration=calibration_of(rulings.probabilities, outcomes),
        ablations=ablations,
    )


def _recall(trial: BacktestRun, outcome: int) -> Recall:
    happened = trial.examples.outcomes.actual == outcome
    called = int((happened & trial.called & (trial.decisions.outcome == outcome)).sum())
    return Recall(happened=happened.sum(), called=called, rate=called / happened.sum() if happened.any() else None)


def _hit_rate_by_entry(trial: BacktestRun, rows: np.ndarray) -> dict[str, float]:
    question = trial.job.question
    comparable = rows & (trial.other_entry.actual != VOID)
    if not comparable.any() or not has_next_entry(question, trial.examples.occasions.bar):
        return {}
    own = (trial.decisions.outcome == trial.examples.outcomes.actual)[rows].mean()
    other = (trial.decisions.outcome == trial.other_entry.actual)[comparable].mean()
    return dict.fromkeys(("last", "next"), other) | {question.entry: own}


def _history_needed(trial: BacktestRun, whole: Score, leading: Score, walk: RandomWalkComparison) -> int | None:
    """How long a history must be for its check to prove calls that do as well as they did in this test."""
    until_us = trial.examples.outcomes.time_us[-1]
    tested_us = (until_us - trial.split_us) * (trial.sample.share_of_time if trial.sample else 1)
    # The comparison with a random walk gives no estimate where it saw no sign of skill at all.
    walk_p_value = walk.p_value if walk.p_value <= PROMISING_P_VALUE else 0
    return history_to_prove(max(whole.p_value, walk_p_value), leading.p_value, tested_us, _horizons(trial))


def _horizons(trial: BacktestRun) -> float:
    return len(np.unique(trial.examples.outcomes.time_us)) / trial.job.question.horizon


def _describe_sample(trial: BacktestRun) -> str | None:
    sample = trial.sample
    if sample is None:
        return None
    series = f"{len(sample.series):,} series"
    if sample.share_of_time == 1:
        return f"{series}, chosen at random and tested whole"
    stretches = len(sample.borders_us) // 2
    return f"{stretches} unbroken stretches of {series}, which cover {sample.share_of_time:.0%} of the time"
