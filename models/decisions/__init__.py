"""The decisions task: calls the outcome of a question at each B close, or abstains.

`task.py` runs these steps on each batch of windows:

1. `screening` replaces wild values, and flags input that is unlike any that was mined.
2. `predictor` gives each outcome a probability. It draws on `patterns`, `themes`, `neighbours`, `features` and
   `network`, and combines them by `stacking` or by the `unanimous` rule.
3. `policy` turns the probabilities into a call or an abstention, and `records` writes that down.
4. `monitor` follows each call to its outcome, and withholds a series' calls once they stop coming true.

`fit.py` learns the model from examples, which `outcomes` labels.
"""
