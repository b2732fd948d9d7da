"""The look that all figures and pages share: colours, matplotlib's settings, and the HTML templates."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..schemas.errors import TercetError
from ..schemas.time import iso

INK = "#1c2733"
MUTED = "#66727f"
FAINT = "#c5ced8"
BLUE = "#1f62c4"
ORANGE = "#d9630d"
GREEN = "#12805c"
RED = "#c0362c"

PAGE_WIDTH = 10.2
"""The width in inches of a figure that spans a page."""
SMALL_FONT = 8.5

_STYLE = {
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "grid.color": "#edf0f4",
    "legend.frameon": False,
    "svg.hashsalt": "tercet",  # the same figure gives the same bytes
    "text.color": INK,
    "text.parse_math": False,  # a series called $x$ is not a formula
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}

Arguments = ParamSpec("Arguments")


class Picture(Figure):
    """A matplotlib figure that a notebook shows with no set-up."""

    def save(self, path: str | Path) -> None:
        """Writes it as PNG, SVG or PDF, by the path's suffix."""
        if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise TercetError(f"{path} must end in .png, .svg or .pdf")
        with rc_context(_STYLE):  # type: ignore[arg-type]
            self.savefig(path, dpi=150)

    def data_url(self) -> str:
        """Returns it as SVG in a URL, to embed in a page."""
        return "data:image/svg+xml;base64," + base64.b64encode(self._repr_svg_().encode()).decode()

    def _repr_svg_(self) -> str:
        svg = io.StringIO()
        with rc_context(_STYLE):  # type: ignore[arg-type]
            self.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return svg.getvalue()


def styled(draw: Callable[Arguments, Picture]) -> Callable[Arguments, Picture]:
    """Makes a function draw in the shared style, and leave the caller's matplotlib settings as they were."""

    @wraps(draw)
    def draw_in_style(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Picture:
        with rc_context(_STYLE):  # type: ignore[arg-type]
            return draw(*arguments, **keywords)

    return draw_in_style


def render(template: str, **values: object) -> str:
    """Fills one of `templates/`. The result is one page, with no script and nothing to fetch."""
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters["percent"] = lambda share, digits=1: "-" if share is None else f"{share:.{digits}%}"
    templates.filters["count"] = "{:,}".format
    templates.filters["iso"] = iso
    return templates.get_template(template).render(values)
