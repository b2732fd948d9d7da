"""Finds steady cycles that no calendar shows, such as the tide or a machine's duty cycle."""

import numpy as np

_MOST_CYCLES = 8
_MOST_BARS = 1 << 18
_PADDING = 16  # a period must be exact enough to keep its phase long after the history ends
_FEWEST_TURNS = 20
_SURPRISE = 8  # noise has a peak so high about once in e ** 8 histories


def find_cycles(times_us: np.ndarray, moves: np.ndarray, step_us: int) -> list[float]:
    """The periods, in microseconds, at which the moves' periodogram stands far above its surroundings."""
    recent = times_us > times_us.max() - _MOST_BARS * step_us
    slots = np.rint((times_us[recent] - times_us[recent].min()) / step_us).astype(int)
    span = int(slots.max()) + 1
    size = 1 << int(np.ceil(np.log2(span * _PADDING)))
    power = np.abs(np.fft.rfft(np.bincount(slots, moves[recent] - moves[recent].mean()), size)) ** 2
    bands = np.array_split(power, int(np.clip(span // 200, 1, 64)))
    ratio = np.concatenate([band * np.log(2) / (np.median(band) + 1e-9) for band in bands])
    ratio[: _FEWEST_TURNS * size // span] = 0
    periods: list[float] = []
    lobe = 4 * size // span
    while len(periods) < _MOST_CYCLES and ratio.max() > np.log(span) + _SURPRISE:
        peak = int(ratio.argmax())
        periods.append(size * step_us / peak)
        ratio[max(0, peak - lobe) : peak + lobe] = 0
    return periods
