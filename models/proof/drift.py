"""Tells when calls have stopped coming true, and when they have started again.

It is Page's CUSUM (1954) of a likelihood ratio. While the promise is kept, the ratio's expectation is at most 1, so
however often it is looked at, a false alarm takes on average more than e ** _ALARM independent calls (Lorden, 1971).
"""

from math import log

from msgspec import Struct, field

_ALARM = log(2000)
# Shares of a call's stated lead on its base rate. The first allows for the wobble of a real series, and its bad days.
_KEPT, _BROKEN = 0.85, 0.3


class _Test(Struct, array_like=True):
    silenced: bool = False
    evidence: float = 0.0
    """For the opposite of the present state."""

    def add(self, against: float) -> None:
        self.evidence = max(0.0, self.evidence + (-against if self.silenced else against))
        if self.evidence >= _ALARM:
            self.silenced, self.evidence = not self.silenced, 0.0


class Drift(Struct, array_like=True):
    """One test of all of a series' calls, and one for each outcome, as a common one's hits hide a rare one's misses."""

    whole: _Test = field(default_factory=_Test)
    by_outcome: dict[int, _Test] = field(default_factory=dict)

    def update(self, outcome: int, hit: bool, confidence: float, base_rate: float, horizon: int) -> None:
        """Calls overlap `horizon` deep, so each counts for that much less."""
        kept, broken = (base_rate + share * (confidence - base_rate) for share in (_KEPT, _BROKEN))
        against = log(broken / kept if hit else (1 - broken) / (1 - kept)) / horizon
        self.whole.add(against)
        self.by_outcome.setdefault(outcome, _Test()).add(against)

    def silences(self, outcome: int) -> bool:
        return self.whole.silenced or (outcome in self.by_outcome and self.by_outcome[outcome].silenced)
