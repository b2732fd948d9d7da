"""Running scores of calls whose outcome is known."""


class Scorecard:
    def __init__(self, calls: float = 0, stated: float = 0.0, hit_rate: float = 0.0) -> None:
        self.state = calls, stated, hit_rate
        """The number of calls, their mean confidence and their hit rate."""

    def add(self, confidence: float, hit: float, weight: float = 1) -> None:
        calls, stated, hit_rate = self.state
        share = weight / (calls + weight) if weight else 0
        self.state = calls + weight, stated + share * (confidence - stated), hit_rate + share * (hit - hit_rate)
