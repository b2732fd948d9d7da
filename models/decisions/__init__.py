"""The decisions task: calls the outcome of a question at each B close, or abstains.

`questions.py` runs the questions side by side, and `task.py` these steps for each, on a batch of windows:

1. `screening` replaces wild values, and flags input that is unlike any that was mined.
2. `predictor` gives each outcome a probability. It draws on `patterns`, `themes`, `neighbours`, `features`,
   `known_features` and `network`, and combines them by `stacking` or by the `unanimous` rule.
3. `recalibration` corrects the probabilities by the series' own outcomes.
4. `policy` turns the probabilities into a call or an abstention, and `records` writes that down.
5. `following` takes each call to its outcome. `monitor` scores it, and withholds a series' calls while the test in
   `drift` finds that they have stopped coming true.

`fit.py` learns the model from examples, which `outcomes` labels and `joint` shares among questions. `fallbacks` has
the weights for a missing known input.

A warning is a call that a series will cross its level, from `levels`. `monitor` joins warnings into alarms live, and
`alarms` does so over a history.
"""
