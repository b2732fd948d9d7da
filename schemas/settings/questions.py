"""Several named questions at once: the `[questions.NAME]` tables, and the settings that each question ends up with."""

import logging
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from ..errors import TercetError, list_names
from .base import Options, SettingsGroup, flag, refuse_unknown
from .mining import Mining, Question, QuestionName, is_default, question_order

log = logging.getLogger(__name__)

MAX_QUESTIONS = 32
MAX_TOTAL_HORIZON = 2000
"""In B bars. A series has an open call for each, and they all travel in one Kafka message."""

_OWN_SETTINGS = [name for group in (Question, Mining) for name in group.model_fields if name != "question"]


class Questions(SettingsGroup):
    """Questions that are mined and tested together."""

    questions: dict[QuestionName, dict[str, Any]] = Field({}, json_schema_extra={"toml_only": True})
    """A table for each named question, with its `outcome`, `horizon` and any setting of how it is mined."""


def options_by_question(options: Options, known: Iterable[str]) -> list[Options]:
    """Returns the options of each question that is asked: the one that `--question` names, or else of every table.

    A table overrides the other settings, but not the flags of a command. `known` has the names of all settings.
    """
    tables = options.get(Questions).questions
    if not tables:
        return [options]
    names = sorted(tables, key=question_order)
    if "question" in options.given:
        name = Options({"question": options.given["question"]}).get(Question).name
        if name in tables:
            names = [name]
        elif is_default(name) or options.explicit & {"outcome", "horizon"}:
            return [options]
        else:
            raise TercetError(f"--question: there is no table for {name!r}. The questions are {list_names(names)}")

    # Keywords that are given beside the tables are their defaults, as is the top of `tercet.toml`.
    flags = {} if "questions" in options.explicit else {name: options.given[name] for name in options.explicit}
    settings = {name: _table_settings(name, tables[name], known) for name in names}
    if len(names) > 1 and (overridden := sorted(flags.keys() & set().union(*settings.values()))):
        log.warning(f"{', '.join(map(flag, overridden))} overrides every question's table. --question picks one.")
    return [
        Options(options.given | own | flags | {"question": name}, options.explicit) for name, own in settings.items()
    ]


def about_question(name: str, message: Exception | str) -> str:
    """Returns a message after the name of the question that it is about, unless that is the default."""
    return str(message) if is_default(name) else f"question {name}: {message}"


def check_question_limits(questions: Iterable[Question]) -> None:
    """Raises TercetError if these are more than an app can ask. Of several with one name, a series is asked one."""
    horizons: dict[str, int] = {}
    for question in questions:
        horizons[question.name] = max(question.horizon, horizons.get(question.name, 0))
    if len(horizons) > MAX_QUESTIONS:
        raise TercetError(f"that makes {len(horizons):,} questions, and an app may ask at most {MAX_QUESTIONS}")
    if (total := sum(horizons.values())) > MAX_TOTAL_HORIZON:
        raise TercetError(f"the questions' horizons add up to {total:,} bars, and the most is {MAX_TOTAL_HORIZON:,}")


def _table_settings(name: str, table: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    if shared := sorted(settings.keys() & set(known) - set(_OWN_SETTINGS)):
        raise TercetError(f"questions.{name}: {shared[0]} is the same for every question, so set it outside the table")
    refuse_unknown(settings, _OWN_SETTINGS, f"questions.{name}: ")
    return settings
