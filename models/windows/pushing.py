"""Takes C bars into the rings, and closes B bars."""

import numpy as np

from ..bars.batches import CLOSE, COUNT, FIRST_COVARIATE, HIGH, LOW, MEAN, OPEN
from ..bars.grid import Grid, bar_around
from ..kernels import compiled, inlined
from .cutting import cut
from .rings import B_AGE, B_CLOSED, B_HIGH, B_LOW, B_OPEN, BY_SUM, C_AGE, merged
from .trails import FIRST_CHANNEL, LAST, WEIGHT


@compiled
def push_bars(
    integers: np.ndarray,
    reals: np.ndarray,
    bars: tuple,
    grid: Grid,
    c_grid: Grid,
    max_gap: int,
    rings: np.ndarray,
    scales: np.ndarray,
    aggregates: np.ndarray,
    recall: tuple[np.ndarray, int],
    wanted: np.ndarray,
    tally: np.ndarray,
    out: tuple,
) -> int:
    """Returns how many occasions it wrote. `tally` counts the closes, and `wanted` says which to write, if not all."""
    series, starts, ends, values = bars
    count, b_slots, c_slots = 0, rings[0, 1], rings[1, 1]
    heard_column = FIRST_CHANNEL + len(aggregates)
    for bar in range(len(series)):
        row = series[bar]
        clock, kept = integers[row], reals[row]
        b = (clock[B_AGE] - 1) % b_slots
        if _closes(clock, kept, b, starts[bar], heard_column, wanted, tally):
            cut(row, clock, kept, rings, scales, aggregates, recall, grid.step_us, out, count)
            count += 1

        heard = 0
        for channel in range(1, len(aggregates)):
            value = values[bar, FIRST_COVARIATE + channel - 1]
            heard |= (aggregates[channel] == BY_SUM or not np.isnan(value)) << channel
            if aggregates[channel] == BY_SUM:  # no ticks add up to nothing
                kept[-1, FIRST_CHANNEL + channel] = 0.0 if np.isnan(value) else value
            elif not np.isnan(value):
                kept[-1, FIRST_CHANNEL + channel] = value
        if heard_column < kept.shape[1] and ends[bar] > starts[bar]:
            before = kept[-1, heard_column]
            kept[-1, heard_column] = heard | (0 if np.isnan(before) else int(before))
        weight = values[bar, COUNT]
        if weight:
            c = b_slots + (clock[C_AGE] - 1) % c_slots
            if not clock[C_AGE] or clock[c] <= starts[bar]:
                start, end = bar_around(c_grid, starts[bar])
                if start - clock[c] > max_gap:
                    clock[C_AGE] = clock[B_AGE] = 0
                c = b_slots + clock[C_AGE] % c_slots
                clock[C_AGE] += 1
                clock[c], kept[c, WEIGHT] = end, 0.0
            if not clock[B_AGE] or clock[b] <= starts[bar]:
                b = clock[B_AGE] % b_slots
                clock[B_AGE] += 1
                clock[b], kept[b, WEIGHT], clock[B_CLOSED] = bar_around(grid, starts[bar])[1], 0.0, False
                kept[-1, B_OPEN], kept[-1, B_HIGH], kept[-1, B_LOW] = values[bar, OPEN], -np.inf, np.inf
            kept[-1, B_HIGH] = max(kept[-1, B_HIGH], values[bar, HIGH])
            kept[-1, B_LOW] = min(kept[-1, B_LOW], values[bar, LOW])
            for slot in (c, b):
                is_new = kept[slot, WEIGHT] == 0
                kept[slot, WEIGHT] += weight
                kept[slot, LAST] = values[bar, CLOSE]
                for channel in range(len(aggregates)):
                    column = FIRST_CHANNEL + channel
                    earlier, later = kept[slot, column], kept[-1, column] if channel else values[bar, MEAN]
                    share = weight / kept[slot, WEIGHT]
                    kept[slot, column] = later if is_new else merged(aggregates[channel], earlier, later, share)

        if _closes(clock, kept, b, ends[bar], heard_column, wanted, tally):
            cut(row, clock, kept, rings, scales, aggregates, recall, grid.step_us, out, count)
            count += 1
    return count


@inlined
def _closes(
    clock: np.ndarray, kept: np.ndarray, b: int, now_us: int, heard_column: int, wanted: np.ndarray, tally: np.ndarray
) -> bool:
    """Closes the open B bar if it has ended. Returns whether it did, and that close is wanted."""
    if not clock[B_AGE] or clock[B_CLOSED] or clock[b] > now_us:
        return False
    clock[B_CLOSED] = True
    if heard_column < kept.shape[1]:
        kept[b, heard_column], kept[-1, heard_column] = kept[-1, heard_column], 0
    tally[0] += 1
    return not len(wanted) or (tally[0] <= len(wanted) and wanted[tally[0] - 1])
