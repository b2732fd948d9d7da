"""Scores a trial, and says in plain words what it shows."""

from collections import Counter

import numpy as np

from ...models.outcomes import VOID, has_next_entry
from ...models.statistics import chance_of_shortfall
from ...schemas.backtest import Ablation, Finding, Findings, Method
from ...schemas.library import Score
from ...schemas.times import from_us
from ..checking import SKILL_P_VALUE, score
from ..summary import describe_question
from .measures import calibration_of, lead_of, rate_of
from .walk import Trial

TERCET = "Tercet"
_TOLERATED_SHORTFALL = 0.03
_NOTABLE_ENTRY_LOSS = 0.03


def find(trial: Trial, ablations: list[Ablation]) -> Findings:
    rulings, outcomes, called, question = trial.rulings, trial.examples.outcomes, trial.called, trial.job.question
    base_rates = np.array(trial.libraries[0].model.base_rates)

    def scored(rows: np.ndarray) -> Score:
        return score(rulings, rows, outcomes, base_rates)

    hits, settled = (rulings.outcome == outcomes.actual)[called], outcomes[called]
    always = not np.isnan(rulings.confidence).any()
    likeliest = rulings.probabilities.argmax(axis=1) == outcomes.actual
    methods = [
        Method(
            name=TERCET,
            on_calls=rate_of(hits, settled),
            lead=None,
            on_all=rate_of(likeliest, outcomes) if always else None,
        )
    ]
    for name, calls in trial.baselines.items():
        right = calls == outcomes.actual
        on_calls, lead = rate_of(right[called], settled), lead_of(hits, right[called], settled)
        methods.append(Method(name=name, on_calls=on_calls, lead=lead, on_all=rate_of(right, outcomes)))

    by_entry, comparable = {}, called & (trial.other_entry.actual != VOID)
    if comparable.any() and has_next_entry(question, trial.examples.occasions.bar):
        other_hits = (rulings.outcome == trial.other_entry.actual)[comparable]
        by_entry = dict.fromkeys(("last", "next"), other_hits.mean()) | {question.entry: hits.mean()}

    calls_score, withheld = scored(called), scored(rulings.confident & ~called)
    drifted = int((trial.heard.reasons == "drifted").sum())
    by_outcome = {
        name: scored(called & (rulings.outcome == index)) for index, name in enumerate(question.outcome.classes)
    }
    finding = _finding(calls_score, by_outcome)
    verdict = _verdict(finding, calls_score, withheld, methods[1:], by_entry)
    for name, own in by_outcome.items():
        if _falls_short(own):
            verdict.append(f"Calls of {name} stated {own.stated:.1%}, and came true {own.hit_rate:.1%} of the time.")
    if drifted:
        verdict.append(f"The drift rule held back {drifted:,} more calls, at times when they had stopped coming true.")
    return Findings(
        finding=finding,
        verdict=" ".join(verdict),
        question=describe_question(trial.libraries[0]),
        split=from_us(trial.split_us),
        until=from_us(int(outcomes.time_us[-1])),
        libraries=[library.id for library in trial.libraries],
        calls=calls_score,
        by_kind={"theme": scored(called & rulings.by_theme), "joint": scored(called & ~rulings.by_theme)},
        by_outcome=by_outcome,
        withheld=withheld,
        hit_rate_by_entry=by_entry,
        abstentions=dict(Counter(trial.heard.reasons[~called].tolist()).most_common()),
        methods=methods,
        calibration=calibration_of(rulings.probabilities, outcomes),
        ablations=ablations,
    )


def _falls_short(calls: Score) -> bool:
    return (calls.stated or 0) - (calls.hit_rate or 0) > _TOLERATED_SHORTFALL and chance_of_shortfall(calls) < 0.025


def _finding(calls: Score, by_outcome: dict[str, Score]) -> Finding:
    if not calls.calls:
        return "no_skill"
    short = any(map(_falls_short, (calls, *by_outcome.values())))
    if calls.p_value <= SKILL_P_VALUE:
        return "overconfident" if short else "works"
    return "failed" if short else "unclear"


def _verdict(finding: Finding, calls: Score, withheld: Score, rivals: list[Method], by_entry: dict) -> list[str]:
    if finding == "no_skill":
        said = ["No skill was found, so Tercet would have stayed silent. Do not act on this question."]
        if withheld.calls:
            said.append(
                f"It withheld {withheld.calls:,} unproven calls, which would have come true {withheld.hit_rate:.1%} of "
                f"the time against a base rate of {withheld.base_rate:.1%}."
            )
        return said
    said = [
        {
            "works": "It works on this data, and kept its word.",
            "overconfident": "It beats the base rate, but promised more than it delivered.",
            "unclear": "There were too few independent calls to tell whether it works. Test on more history.",
            "failed": "It did not hold up: the series changed after it was mined. Do not act on these calls.",
        }[finding],
        f"It called on {calls.calls / calls.occasions:.0%} of the occasions, stated {calls.stated:.1%} and was right "
        f"{calls.hit_rate:.1%} of the time, against a base rate of {calls.base_rate:.1%}.",
    ]
    best = max(rivals, key=lambda method: method.on_calls.rate if method.on_calls else 0)
    if best.lead and best.on_calls:
        standing = "clearly ahead of" if best.lead[0] > 0 else "behind" if best.lead[1] < 0 else "not clearly ahead of"
        said.append(f"That is {standing} the best simpler method, {best.name}, at {best.on_calls.rate:.1%}.")
    if by_entry and by_entry["last"] - by_entry["next"] > _NOTABLE_ENTRY_LOSS:
        said.append(
            f"Measured from the first tick after each decision, it was right {by_entry['next']:.1%} of the time. If "
            "you can act only from that tick on, as in trading, use --entry next."
        )
    return said
