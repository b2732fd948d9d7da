"""Running scores of calls whose outcome is known."""

from river.stats import Mean


class Scorecard:
    def __init__(self) -> None:
        self._stated, self._base_rate, self._hits = Mean(), Mean(), Mean()

    def add(self, confidence: float, base_rate: float, hit: bool) -> None:
        self._stated.update(confidence)
        self._base_rate.update(base_rate)
        self._hits.update(hit)

    @property
    def calls(self) -> int:
        return int(self._hits.n)

    @property
    def stated(self) -> float:
        return self._stated.get()

    @property
    def base_rate(self) -> float:
        return self._base_rate.get()

    @property
    def hit_rate(self) -> float:
        return self._hits.get()
