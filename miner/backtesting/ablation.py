"""What each kind of evidence adds, found by mining again without it."""

from dataclasses import replace
from typing import get_args

from ...models.decisions.policy import Rulings
from ...schemas.backtest import Ablation
from ...schemas.settings.mining import EvidenceKind
from ..history import History
from ..mining import mine_history
from ..team import Team
from .measures import brier_score, error_at
from .walk import Trial, hear


def ablate(trial: Trial, history: History, team: Team) -> list[Ablation]:
    """All are mined up to the split and tested on everything after it, so they differ in nothing else."""
    job, full = trial.job, trial.libraries[0]
    if job.mining.rule != "weighted":
        return []
    unused = {"covariates": not job.layout.channels, "events": not full.model.context.tags}
    kinds = [kind for kind in get_args(EvidenceKind) if kind not in job.mining.without and not unused.get(kind)]
    variants: dict[str, list[str]] = {"everything": []} | {f"without {kind}": [kind] for kind in kinds}
    if "patterns" in kinds:
        variants["patterns alone"] = [kind for kind in kinds if kind != "patterns"]

    job = replace(job, companions=job.companions.model_copy(update={"forecasts": False}))  # no decision rests on them
    ablations, actual = [], trial.examples.outcomes.actual
    for name, left_out in variants.items():
        mining = job.mining.model_copy(update={"without": (*job.mining.without, *left_out)})
        with team.progress.within(name):
            library = (
                mine_history(history.until(trial.split_us), replace(job, mining=mining), team) if left_out else full
            )
        said = Rulings.join([rulings for _, rulings in hear(library, trial.examples, history)]).probabilities
        ablations.append(Ablation(evidence=name, error=error_at(said, actual, 0.9), brier=brier_score(said, actual)))
    return ablations
