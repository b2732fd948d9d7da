"""Pictures of a library's patterns, and of the windows behind one decision."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ..models.decisions.themes import pattern_name
from ..schemas.library import Library, Patterns
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.time import Span
from .style import BLUE, FAINT, INK, MUTED, ORANGE, PAGE_WIDTH, SMALL_FONT, Picture, styled

_MEMBERS_SHOWN = 8
_MEMBER_STRIDE = 3
_EPISODE_COLOURS = (BLUE, ORANGE, MUTED)


@styled
def draw_patterns(library: Library) -> Picture:
    """Draws a row of patterns for each layer. Each is its target, over some of its members in the residual set."""
    layers = library.model.layers
    scales = (library.layout.layers.a, library.layout.layers.b, library.layout.layers.c)
    picture = Picture((PAGE_WIDTH, 3.9))
    grid = picture.subplots(len(LAYER_NAMES), max(len(layer.shapes) for layer in layers), squeeze=False, sharey=True)
    for name, spans, layer, row in zip(LAYER_NAMES, scales, layers, grid, strict=True):
        for index, axes in enumerate(row):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if index < len(layer.shapes):
                _draw_pattern(axes, layer, index)
                axes.set_title(f"{pattern_name(name, index)}  {layer.shares[index]:.0%}", fontsize=SMALL_FONT)
        row[0].set_ylabel(f"{layer.shapes.shape[1]} x {spans[0]}")
    return picture


def _draw_pattern(axes: Axes, layer: Patterns, index: int) -> None:
    for member in np.flatnonzero(layer.residual_patterns == index)[::_MEMBER_STRIDE][:_MEMBERS_SHOWN]:
        window = layer.residual[member, : layer.residual_lengths[member], 0]
        axes.plot(np.linspace(0, 1, len(window)), window, color=FAINT, linewidth=0.6)
    shape = layer.shapes[index, :, 0]
    colour = BLUE if layer.origins[index] == "centre" else ORANGE
    axes.plot(np.linspace(0, 1, len(shape)), shape, color=colour, linewidth=1.8)


class LayerPlot(NamedTuple):
    """The curves of one layer in the picture of a decision."""

    span: Span
    window: np.ndarray
    pattern: np.ndarray | None
    """The pattern that `window` matched, if any."""
    recent: np.ndarray
    episodes: np.ndarray
    """(episodes, points): those nearest to `recent`."""


@styled
def draw_decision(headline: str, evidence: dict[str, Any], layers: list[LayerPlot]) -> Picture:
    """Draws each layer's window over its pattern, and below that over the nearest past episodes."""
    picture = Picture((PAGE_WIDTH, 5.4))
    picture.suptitle(headline, x=0.01, ha="left", fontsize=11, wrap=True)
    top_row, bottom_row = picture.subplots(2, len(LAYER_NAMES))
    for name, layer, top, bottom in zip(LAYER_NAMES, layers, top_row, bottom_row, strict=True):
        _draw_match(top, name, layer, evidence["layers"][name])
        _draw_episodes(bottom, name, layer, evidence["episodes"])
    for axes in picture.axes:
        axes.set_yticks([])
        axes.locator_params("x", integer=True)
    picture.legend(*bottom_row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=SMALL_FONT)
    return picture


def _draw_match(axes: Axes, name: str, layer: LayerPlot, match: dict[str, Any]) -> None:
    offsets = np.arange(1 - len(layer.window), 1)
    if layer.pattern is not None:
        axes.plot(offsets, layer.pattern, color=BLUE, linewidth=4, alpha=0.35)
    axes.plot(offsets, layer.window, ".-", color=INK, linewidth=1.2)
    matched = f"pattern {match['pattern']}" if match["pattern"] else "no pattern"
    axes.set_title(f"{name}: {matched}, votes {match['vote']}", loc="left")


def _draw_episodes(axes: Axes, name: str, layer: LayerPlot, episodes: list[dict[str, Any]]) -> None:
    offsets = np.arange(1 - len(layer.recent), 1)
    axes.plot(offsets, layer.recent, ".-", color=INK, linewidth=1.2, zorder=3, label="now")
    for window, episode, colour in zip(layer.episodes, episodes, _EPISODE_COLOURS, strict=False):
        minute = episode["time"][: len("2000-01-01T00:00")].replace("T", " ")
        axes.plot(offsets, window, color=colour, linewidth=1, label=f"{minute}, then {episode['outcome']}")
    axes.set_title(f"{name}: nearest episodes", loc="left")
    axes.set_xlabel(f"points of {layer.span} before the decision")
