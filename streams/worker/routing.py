"""Where each tick of a run goes: to a row of this partition, to another partition, or to the rejects."""

from collections.abc import Callable

import numpy as np

from ...models.events import EVERY_SERIES
from ...schemas.ticks import MAX_NAME_BYTES, RejectReason
from ..decode import DecodedTicks
from ..kafka.batches import KEY_END, KEY_START

ELSEWHERE, EVERYWHERE, REFUSED, _BAD_NAME, _NO_ROOM = range(-1, -6, -1)

_EVERY_SERIES = EVERY_SERIES.encode()
_UNKEYED = "on several partitions, ticks with no key lose their order: key them, or relay them with `tercet ingest`"
_WHY = {
    _BAD_NAME: (RejectReason.BAD_NAME, f"a series' name is 1 to {MAX_NAME_BYTES} bytes of UTF-8"),
    _NO_ROOM: (RejectReason.TOO_MANY_SERIES, "this partition already has --max-series series that ticked this week"),
    EVERYWHERE: (RejectReason.BAD_NAME, f"only an event may name the series {EVERY_SERIES}"),
}


def route(
    decoded: DecodedTicks, number: int, partitions: int, row_for: Callable[[bytes], int | None], resident: np.ndarray
) -> np.ndarray:
    """Each tick's row, or ELSEWHERE, or EVERYWHERE for an event of every series. Refusals are added to `decoded`.

    `resident` has the row of each of `decoded.names`, or ELSEWHERE if it is not in memory.
    """
    is_tick = np.ones(len(decoded.series), bool)
    is_tick[list(decoded.events)] = False
    if partitions > 1:
        # Some clients spread empty keys over the partitions as they do null ones.
        is_unkeyed = decoded.pieces.spans[:, KEY_END] == decoded.pieces.spans[:, KEY_START]
        for index in np.flatnonzero(is_tick & is_unkeyed).tolist():
            decoded.refused.setdefault(index, (RejectReason.UNKEYED, _UNKEYED))
    refused = list(decoded.refused)

    # Names that need a closer look, in the order of their first usable tick: that decides who gets the last room.
    is_foreign = decoded.hashes % partitions != number
    unknown = np.flatnonzero(resident < 0)
    lengths = np.fromiter(map(len, map(decoded.names.__getitem__, unknown.tolist())), np.int64)
    can_be_key = (lengths > len(_EVERY_SERIES)) & (lengths <= MAX_NAME_BYTES)  # then its home looks at the rest
    is_open_question = np.zeros(len(resident), bool)
    is_open_question[unknown] = ~(is_foreign[unknown] & can_be_key)
    needs_look = is_open_question[decoded.series]
    needs_look[refused] = False
    for name in dict.fromkeys(decoded.series[needs_look].tolist()):
        resident[name] = _place(decoded.names[name], is_foreign[name], row_for)

    rows = resident[decoded.series]
    rows[refused] = REFUSED
    for index in np.flatnonzero((rows < REFUSED) | ((rows == EVERYWHERE) & is_tick)).tolist():
        decoded.refused[index] = _WHY[rows[index]]
        rows[index] = REFUSED
    return rows


def _place(name: bytes, is_foreign: bool, row_for: Callable[[bytes], int | None]) -> int:
    if name == _EVERY_SERIES:
        return EVERYWHERE
    if not 0 < len(name) <= MAX_NAME_BYTES or name.decode(errors="replace").encode() != name:
        return _BAD_NAME
    row = ELSEWHERE if is_foreign else row_for(name)
    return _NO_ROOM if row is None else row
