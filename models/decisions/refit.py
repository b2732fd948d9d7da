"""Trains the networks again once the holdout has tested them, so that they also learn from the latest examples."""

import numpy as np

from ...schemas.library import Model, StackingModel
from ...schemas.settings import Layout, Mining, Question
from ..history import History
from ..parallel import Communicator
from ..validation import PurgedFolds
from .fit import FittedModel
from .inputs import InputBuilder, normalise_in_passes, used_known_count
from .known_features import hide_at_random
from .network import assemble
from .outcomes import Examples, Outcomes
from .training import train


def refit_networks(
    fitted: FittedModel,
    training: Outcomes,
    holdout: Examples,
    history: History,
    layout: Layout,
    question: Question,
    mining: Mining,
    comm: Communicator,
) -> Model:
    """Returns the model with networks that have seen the holdout, and with the tested ones kept beside them.

    Each member is trained as a tested one was, without one fold, so that the stacking weights still suit it.
    """
    model = fitted.model
    rule = model.rule
    if not isinstance(rule, StackingModel):
        return model
    comm.progress.stage("training the networks on the holdout too")
    windows = normalise_in_passes(holdout.windows, layout)
    latest = InputBuilder(holdout, windows, layout, question, mining).extract(model.context, history, comm)
    inputs = np.concatenate([fitted.inputs.features.inputs, latest.features.inputs])
    centred = hide_at_random(inputs, used_known_count(model.context, mining), mining.seed) - rule.centre
    moves = np.concatenate([fitted.inputs.moves, latest.moves])
    classes = len(model.base_rates)
    one_hot = np.eye(classes)[np.concatenate([training.actual, holdout.outcomes.actual])]
    folds = PurgedFolds(training.time_us, training.until_us)

    def train_without(fold: int) -> np.ndarray:
        rows = np.flatnonzero(np.concatenate([folds.training(fold), np.ones(len(holdout), bool)]))
        return train(centred, one_hot, moves, rows, rule.sparsity, mining.seed + fold)

    networks = assemble(comm.parallel_map(train_without, folds.count), len(rule.centre), classes)
    refitted = rule.model_copy(update={"networks": networks, "tested_networks": rule.networks})
    return model.model_copy(update={"rule": refitted})


def as_tested(model: Model) -> Model:
    """Returns the model that the holdout tested. Only this one can be scored fairly on closes of the holdout."""
    rule = model.rule
    if not (isinstance(rule, StackingModel) and rule.tested_networks):
        return model
    return model.model_copy(update={"rule": rule.model_copy(update={"networks": rule.tested_networks})})
