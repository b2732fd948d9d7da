"""Everything that says what to mine."""

from dataclasses import dataclass
from typing import Self

from ..schemas.errors import TercetError
from ..schemas.settings import Columns, Extras, Layout, Mining, Options, Question


@dataclass(frozen=True)
class Job:
    layout: Layout
    question: Question
    columns: Columns
    extras: Extras
    mining: Mining

    @classmethod
    def of(cls, options: Options) -> Self:
        get = options.get
        return cls(get(Layout), get(Question), get(Columns), get(Extras), get(Mining))

    def __post_init__(self) -> None:
        classes = self.question.outcome.classes
        for outcome, _ in self.mining.min_confidence.by_outcome:
            if outcome not in classes:
                raise TercetError(f"--min-confidence: {outcome!r} is not one of the outcomes {', '.join(classes)}")
        if self.window > self.layout.points:
            raise TercetError(f"--window {self.window} is longer than the {self.layout.points} --points that are kept")

    @property
    def window(self) -> int:
        return self.mining.window or self.layout.points * 2 // 3
