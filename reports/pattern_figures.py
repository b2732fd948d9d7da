"""Pictures of a library's patterns, and of one decision."""

import numpy as np

from ..miner.explanation import Explanation
from ..models.decisions.patterns import NO_MATCH
from ..models.decisions.themes import pattern_name
from ..schemas.library import Library
from ..schemas.settings.layout import LAYER_NAMES
from .style import BLUE, FAINT, INK, MUTED, ORANGE, Picture, styled

_MEMBERS_SHOWN = 8


@styled
def draw_patterns(library: Library) -> Picture:
    """Each pattern's target, over some windows of the residual set that belong to it."""
    layers = library.model.layers
    spans = library.layout.layers
    picture = Picture((10.2, 3.9))
    grid = picture.subplots(3, max(len(layer.shapes) for layer in layers), squeeze=False, sharey=True)
    for name, span, layer, row in zip(LAYER_NAMES, (spans.a, spans.b, spans.c), layers, grid, strict=True):
        for index, axes in enumerate(row):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if index < len(layer.shapes):
                for member in np.flatnonzero(layer.residual_patterns == index)[::3][:_MEMBERS_SHOWN]:
                    line = layer.residual[member, : layer.residual_lengths[member], 0]
                    axes.plot(np.linspace(0, 1, len(line)), line, color=FAINT, linewidth=0.6)
                colour = BLUE if layer.origins[index] == "centre" else ORANGE
                shape = layer.shapes[index, :, 0]
                axes.plot(np.linspace(0, 1, len(shape)), shape, color=colour, linewidth=1.8)
                axes.set_title(f"{pattern_name(name, index)}  {layer.shares[index]:.0%}", fontsize=8.5)
        row[0].set_ylabel(f"{layer.shapes.shape[1]} x {span[0]}")
    return picture


@styled
def draw_decision(explanation: Explanation) -> Picture:
    """Above, the live windows over their patterns. Below, over the nearest past episodes."""
    record = explanation.record
    model = explanation.library.model
    picture = Picture((10.2, 5.4))
    picture.suptitle(explanation.headline, x=0.01, ha="left", fontsize=11, wrap=True)
    above, below = picture.subplots(2, 3)
    for layer, name in enumerate(LAYER_NAMES):
        seen = explanation.layers[layer]
        found = record["evidence"]["layers"][name]
        back = np.arange(1 - len(seen.window), 1)
        if seen.pattern != NO_MATCH:
            above[layer].plot(back, model.layers[layer].shapes[seen.pattern, :, 0], color=BLUE, linewidth=4, alpha=0.35)
        above[layer].plot(back, seen.window, ".-", color=INK, linewidth=1.2)
        matched = f"pattern {found['pattern']}" if found["pattern"] else "no pattern"
        above[layer].set_title(f"{name}: {matched}, votes {found['vote']}", loc="left")

        back = np.arange(1 - len(seen.recent), 1)
        below[layer].plot(back, seen.recent, ".-", color=INK, linewidth=1.2, zorder=3, label="now")
        for row, episode, colour in zip(
            explanation.episodes, record["evidence"]["episodes"], (BLUE, ORANGE, MUTED), strict=False
        ):
            label = f"{episode['time'][:16].replace('T', ' ')}, then {episode['outcome']}"
            below[layer].plot(back, model.episodes.windows[layer][row, :, 0], color=colour, linewidth=1, label=label)
        below[layer].set_title(f"{name}: nearest episodes", loc="left")
        below[layer].set_xlabel(f"points of {seen.span} before the decision")
    for axes in picture.axes:
        axes.set_yticks([])
        axes.locator_params("x", integer=True)
    picture.legend(*below[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=8.5)
    return picture
