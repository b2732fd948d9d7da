"""The ensemble and its interval, one close at a time, with dictionaries and river's plain RMSProp."""

import math
from collections import defaultdict

import numpy as np
from river import optim

from tercet.models.forecasts.ensemble import ALL_MEMBERS, CLOSE
from tercet.models.forecasts.state import step_ensembles


def forecast_once(state, number, members, actual=0.0, usual_move=1.0, measures=None):
    """Has the real ensemble learn from bar `number`, and returns its forecast of the next."""
    closes = np.zeros(1, CLOSE)
    closes[["number", "actual", "usual_move"]] = number, actual, usual_move
    padded = [*members, *[np.nan] * (len(ALL_MEMBERS) - len(members))]
    closes["forecast"] = number + 1, padded, 0, 0, 0, 1, False
    step_ensembles([state], closes, defaultdict(float) if measures is None else measures)
    return closes["forecast"].view(np.recarray)[0]


def capped_mean(mean, error, gain):
    return mean + gain * (min(error, 8 * mean) - mean)


class Ensemble:
    def __init__(self, params, coverage):
        self.regrets = dict(params.regrets)
        self.weights = dict(params.weights)
        self.optimizer = optim.RMSProp(0.004, rho=0.98, eps=0.05)
        self.optimizer.g2 = dict(params.slopes)
        self.usual = params.usual_error
        self.coverage = coverage
        self.bars = params.bars
        self.recent = params.recent_error
        self.reach = params.reach + 0.6 / math.sqrt(params.bars + 10)
        self.large = []
        self.small = []
        self.age = 17
        self.pending = None
        self.never_negative = True

    def combine(self, members):
        leader = members[min(members, key=self.regrets.get)]
        near = {
            name: np.clip(value, leader - 8 * self.usual, leader + 8 * self.usual) for name, value in members.items()
        }
        hedged = np.average(list(near.values()), weights=[math.exp(-self.regrets[name] / 2) for name in near])
        departures = {name: value - hedged for name, value in near.items()}
        correction = sum(self.weights[name] * departures[name] for name in near)
        share = 1 / (1 + math.exp(self.regrets["correction"] / 2))
        return hedged, departures, correction, hedged + share * correction

    def adapt(self, error, inside, least, is_outlier):
        self.bars += 1
        if error > least or self.recent > self.usual / 2 + least:
            rate = max(0.05, (self.bars + 10) ** -0.5) * math.sqrt(0.1 / (1 - self.coverage))
            self.reach = np.clip(self.reach + rate * (self.coverage - inside), -math.log(100), math.log(100))
        if error > least and not is_outlier:
            self.large = [*self.large, error] if error > 6 * self.recent else []
            self.small = [*self.small, error] if error < self.recent / 4 else []
            if len(self.large) == 2 or len(self.small) == 8:
                self.recent = min(self.large) if self.large else max(self.small)
                self.large = []
                self.small = []
                self.age = 1
                return
        is_settling = self.age < 17 and not is_outlier
        self.age += is_settling
        self.recent = capped_mean(self.recent, max(error, least), 1 / self.age if is_settling else 0.06)

    def learn(self, close):
        _, members, (lower, value, upper), spread = self.pending
        actual = close["actual"]
        least = 1e-4 * close["usual_move"]
        self.adapt(abs(actual - value) / spread, bool(lower <= actual <= upper), least, close["is_outlier"])
        hedged, departures, correction, combined = self.combine(members)
        for name, forecast in (members | {"correction": hedged + correction}).items():
            excess = np.clip((abs(actual - forecast) - abs(actual - hedged)) / self.usual, -8, 8)
            self.regrets[name] = min(0.997 * self.regrets[name] + excess, 20)
        slope = optim.losses.Absolute().gradient(actual, hedged + correction) / self.usual
        self.optimizer.step(self.weights, {name: slope * each for name, each in departures.items()})
        self.usual = capped_mean(self.usual, max(abs(actual - combined), least), 0.01)
        if self.age < 17:
            self.usual = max(self.usual, self.recent / 16)

    def step(self, close):
        """Takes a `CLOSE`, and returns the lower end, the value and the upper end."""
        if self.pending and self.pending[0] == close["number"]:
            self.learn(close)
        given = close["forecast"]
        self.never_negative &= given["never_negative"] and given["members"][0] >= 0
        floor = 0 if self.never_negative else -math.inf
        named = zip(ALL_MEMBERS, given["members"], strict=True)
        members = {name: max(value, floor) for name, value in named if math.isfinite(value)}
        for name in members.keys() - self.weights.keys():
            self.regrets[name] = min(self.regrets[known] for known in self.weights)
            self.weights[name] = 0
            self.optimizer.g2[name] = 1
        value = max(self.combine(members)[-1], floor)
        move = close["season_move"]
        moved = members.get("seasonal_naive", math.nan) - members["last"]
        if abs(move) > max(50 * self.usual, 2 * abs(value - members["last"])) and abs(moved - move) < abs(move) / 2:
            value = members["seasonal_naive"]
        half = given["spread"] * math.exp(self.reach) * (self.recent + min(self.usual / 4, self.recent))
        covered = [value, close["actual"]] if close["is_rival"] else [value]
        lower = min(max(each - half, floor if each >= floor else -math.inf) for each in covered)
        self.pending = given["target_number"], members, (lower, value, max(covered) + half), given["spread"]
        return self.pending[2]
