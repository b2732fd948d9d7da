"""Mines a library: fit on the earlier part of a history, then check on the rest."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.decisions.fit import fit_input_limits, fit_model
from ..models.decisions.outcomes import Examples
from ..models.decisions.policy import apply_policy
from ..models.history import History, group_rows
from ..models.parallel import Communicator
from ..models.statistics import overconfidence_p_value
from ..schemas.library import Library, Model, Policy, Score, Validation
from .companions import learn_companions
from .history import find_history_end
from .holdout import (
    SKILL_P_VALUE,
    TooLittleHistory,
    assess,
    can_be_fitted,
    evaluate_holdout,
    mined_periods,
    score_decisions,
    split_history,
)
from .job import MiningJob

_UNSEEN_SHORTFALL = 0.03
_TAIL_SHORTFALL_P_VALUE = 0.01


def mine_history(history: History, job: MiningJob, team: Communicator) -> Library:
    """Every rank returns the same library."""
    history = served_history(history, job)
    if (end_us := history.last_end_us()) is not None:
        history = history.until(end_us)  # a B bar that the end of the file cut short is no example
    with threadpool_limits(1, "blas"):  # sums in one order, and a core for each rank
        team.progress.stage("cutting windows")
        present = find_history_end(history, job.layout)
        if team.rank == 0:
            present.warn()
        split = split_history(history, job, present.end_us)
        fitting = split.fitting
        checking = split.checking
        mined_until_us, by_series_us = mined_periods(history, split, job, present.end_us)
        learnt_until_us = max([mined_until_us, *by_series_us.values()])
        input_limits = fit_input_limits(fitting, history.until(learnt_until_us), job.layout, job.mining.seed)
        check_from_us = int(checking.outcomes.time_us[0])
        companions, history = learn_companions(history, learnt_until_us, check_from_us, job, team, (fitting, checking))
        model, candidates = fit_model(fitting, history, job.layout, job.question, job.mining, team)
        team.progress.stage("checking on data that chose nothing")
        policy, checked, by_outcome = evaluate_holdout(model, checking, history, job, team)
        policy = _check_on_tails(model, policy, split.tails, history, job, team)
        unseen = _check_on_unseen_series(fitting, checking, history, job, team) if any(policy.proven) else None

    kept = {theme.name for theme in model.themes}
    return Library(
        layout=job.layout,
        question=job.question,
        columns=job.columns,
        series=history.series,
        mined_from_us=history.bars.start_us.min(),
        mined_until_us=mined_until_us,
        mined_until_by_series_us=by_series_us,
        input_limits=input_limits,
        policy=policy.model_copy(update={"serves_unseen": not history.named or _keeps_its_word(unseen)}),
        validation=Validation(
            fitted_occasions=len(fitting),
            check_from_us=check_from_us,
            check=checked,
            by_outcome=by_outcome,
            unseen_series=unseen,
            candidates=candidates,
            refused_themes=sorted(job.mining.themes.keys() - kept),
        ),
        model=model,
        companions=companions,
    )


def served_history(history: History, job: MiningJob) -> History:
    served = history.only(job.mining.serves)
    if history.series and not served.series:
        raise TooLittleHistory(f"no series of the history matches --serves {job.mining.serves!r}")
    return served


def _check_on_tails(
    model: Model, policy: Policy, tails: Examples, history: History, job: MiningJob, team: Communicator
) -> Policy:
    """A series that missed the check counts as checked if its calls prove themselves on its own last examples."""
    if not len(tails) or not any(policy.proven):
        return policy
    rulings = apply_policy(assess(model, tails, history, job, team), model, policy)
    called = rulings.confident & np.array(policy.proven)[rulings.outcome]
    passed = set()
    for name, rows in zip(history.series, group_rows(tails.occasions.series, len(history.series)), strict=True):
        own = score_decisions(rulings[rows], called[rows], tails.outcomes[rows], np.array(model.base_rates))
        if own.p_value <= SKILL_P_VALUE and overconfidence_p_value(own) > _TAIL_SHORTFALL_P_VALUE:
            passed.add(name)
    return policy.model_copy(update={"unchecked": tuple(name for name in policy.unchecked if name not in passed)})


def _check_on_unseen_series(
    fitting: Examples, checking: Examples, history: History, job: MiningJob, team: Communicator
) -> Score | None:
    """Fits afresh on half of the series, and checks on the other half. None if there are too few to try."""
    present = np.unique(fitting.occasions.series)
    shuffled = np.random.default_rng(job.mining.seed).permutation(present)
    # A series that is absent from the check, as when its clock is behind, can serve only for fitting.
    is_checked = np.isin(shuffled, checking.occasions.series)
    seen = shuffled[np.argsort(is_checked, kind="stable")][: (len(present) + 1) // 2]
    fitting = fitting[np.isin(fitting.occasions.series, seen)]
    checking = checking[~np.isin(checking.occasions.series, seen)]
    if len(present) < 2 or not len(checking) or not can_be_fitted(fitting.outcomes):
        return None
    # A new series comes with no attributes, and named themes belong to the full model's patterns.
    anonymous = replace(history, series={name: [] for name in history.series})
    job = replace(job, mining=job.mining.model_copy(update={"themes": {}}))
    with team.progress.within("on half the series"):
        return evaluate_holdout(
            fit_model(fitting, history, job.layout, job.question, job.mining, team).model,
            checking,
            anonymous,
            job,
            team,
        ).score


def _keeps_its_word(score: Score | None) -> bool:
    if score is None or score.hit_rate is None or score.stated is None:
        return False
    return score.p_value <= SKILL_P_VALUE and score.hit_rate >= score.stated - _UNSEEN_SHORTFALL
