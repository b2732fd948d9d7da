"""Running scores of calls whose outcome is known."""

from river.stats import Mean


class Scorecard:
    def __init__(self, calls: float = 0, stated: float = 0.0, hit_rate: float = 0.0) -> None:
        self._stated, self._hits = Mean(), Mean()
        if calls:
            self.add(stated, hit_rate, calls)

    def add(self, confidence: float, hit: float, weight: float = 1) -> None:
        self._stated.update(confidence, weight)
        self._hits.update(hit, weight)

    @property
    def state(self) -> tuple[float, float, float]:
        """The number of calls, their mean confidence and their hit rate."""
        return self._hits.n, self._stated.get(), self._hits.get()
