"""The picture of a search: the matches laid over the example, with what followed them."""

import numpy as np
from matplotlib import colormaps

from ..schemas.text import for_terminal
from ..schemas.watches import Example
from .style import FAINT, INK, MUTED, PAGE_WIDTH, SMALL_FONT, Picture, styled

_NAMED_MATCHES = 10
_DRAWN_MATCHES = 100
_MAX_LABEL = 60


@styled
def draw_matches(
    title: str, example: Example, example_values: np.ndarray, matches: list[np.ndarray], labels: list[str]
) -> Picture:
    """Draws a panel for each channel. All values are (bars, channels), as compared, and run on past the example."""
    length = len(example.values)
    picture = Picture(figsize=(PAGE_WIDTH, 2.2 + 2.2 * len(example.columns)))
    panels = picture.subplots(len(example.columns), sharex=True, squeeze=False)[:, 0]
    lines = []
    for channel, (panel, name) in enumerate(zip(panels, example.columns, strict=True)):
        lines = panel.plot(np.arange(len(example_values)) - length + 1, example_values[:, channel], INK, lw=2.4)
        for rank, values in enumerate(matches[:_DRAWN_MATCHES]):
            is_named = rank < _NAMED_MATCHES
            colour = colormaps["tab10"](rank) if is_named else FAINT
            bars = np.arange(len(values)) - length + 1
            lines += panel.plot(bars, values[:, channel], color=colour, lw=1, alpha=0.8, zorder=1 + is_named / 2)
        panel.axvline(0, color=MUTED, lw=0.8, linestyle=":")
        panel.set_ylabel(f"{for_terminal(name)}, normalised")
    panels[-1].set_xlabel(f"bars of {example.step} after the end of the match")
    panels[0].set_title(for_terminal(title), loc="left")
    names = ["the example", *(for_terminal(label[-_MAX_LABEL:]) for label in labels[:_NAMED_MATCHES])]
    picture.legend(lines[: len(names)], names, loc="outside lower center", ncols=3, fontsize=SMALL_FONT)
    return picture
