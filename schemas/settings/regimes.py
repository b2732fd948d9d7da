"""What a regime is called, and which windows it is told from."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from ..spans import Span
from .group import CommaSeparated, Group

MemberName = Literal["hmm", "entropy", "dtw", "convolutions"]
LONGEST_TRAIL = 4096


class Regimes(Group):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str | None = Field(None, min_length=1)
    """The column that names each tick's regime."""
    regime_versus: str | None = Field(None, min_length=1)
    """Tell this one label from all others, which become `not` and the label."""
    regime_window: int = Field(24, ge=2, le=LONGEST_TRAIL)
    """How many of the latest B bars a regime is told from. `regimes fit` takes a day's if labels change daily."""
    regime_every: Span | None = None
    """Label only the closes that end such a stretch, as in `1d`. By default, every B close."""
    regime_gaps: Literal["wait", "join"] | None = None
    """After a gap, `wait` for a whole window, or `join` the bars on either side. By default, join if most have one."""
    regime_members: Annotated[tuple[MemberName, ...], CommaSeparated] = ()
    """Use just these of hmm, entropy, dtw and convolutions. By default, cross-validation chooses."""
    regime_samples: int = Field(2000, ge=2, le=10_000)
    """The most windows to learn from. More are thinned, so that labelling costs the same for any history."""

    @property
    def trail(self) -> int:
        """How many B bars the live classifier looks at."""
        return self.regime_window
