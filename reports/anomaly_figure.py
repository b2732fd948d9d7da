"""The picture of one anomaly."""

from typing import Any

import numpy as np

from .style import BLUE, INK, ORANGE, PAGE_WIDTH, SMALL_FONT, Picture, styled


@styled
def draw_anomaly(headline: str, record: dict[str, Any]) -> Picture:
    """Draws the record's window over the nearest earlier stretch, with the range that its last value has left."""
    picture = Picture((PAGE_WIDTH, 3.6))
    picture.suptitle(headline, x=0.01, ha="left", fontsize=11, wrap=True)
    axes = picture.subplots()
    nearest = record["nearest"]
    offsets = np.arange(1 - len(record["values"]), 1)
    axes.plot(offsets, nearest["values"], ".-", color=BLUE, label=f"nearest, until {nearest['end']}")
    axes.plot(offsets, record["values"], ".-", color=INK, label="now")
    if "usual" in record:
        axes.vlines(0, *record["usual"], color=ORANGE, linewidth=10, alpha=0.35, label="usual range")
    axes.set_xlabel(f"points of {record['step']} before the anomaly")
    axes.set_ylabel("typical move" if record["kind"] == "spread" else "value")
    axes.locator_params("x", integer=True)
    picture.legend(loc="outside lower center", ncols=3, fontsize=SMALL_FONT)
    return picture
