"""The base of every group of settings, and the settings as a user gave them, before validation."""

import logging
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ..errors import TercetError, first_error

log = logging.getLogger(__name__)


class SettingsGroup(BaseModel):
    """Settings that are used together. A field's name is also its flag, its `TERCET_` variable and its TOML key.

    A field's docstring is its help text.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split)
"""Lets a tuple be given as one string, as in `a,b`."""


G = TypeVar("G", bound=SettingsGroup)


def flag(setting: str) -> str:
    """Returns a setting's command-line flag."""
    return "--" + setting.replace("_", "-")


def refuse_unknown(given: Iterable[str], known: Collection[str], where: str = "") -> None:
    """Raises TercetError, with a suggestion, if a given name is not known. `where` starts the message."""
    if unknown := set(given) - set(known):
        name = min(unknown)
        hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
        raise TercetError(f"{where}there is no setting called {name!r}.{hint}")


class Options:
    """Unvalidated values by setting name. A group is validated when a command asks for it.

    >>> from tercet.schemas.settings import Question
    >>> Options({"horizon": "3", "seed": 1}).get(Question).horizon
    3
    """

    def __init__(self, given: Mapping[str, Any], explicit: Iterable[str] | None = None) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}
        self.explicit = frozenset(self.given if explicit is None else explicit)
        """The names given to this command or call itself, and not in `tercet.toml` or a variable."""

    def warn_unused(self, names: Iterable[str], when: str) -> None:
        """Warns if any of these was given explicitly. `when` ends the sentence, as in `without --forecasts`."""
        if unused := sorted(self.explicit.intersection(names)):
            log.warning(f"{', '.join(map(flag, unused))} {'has' if len(unused) == 1 else 'have'} no effect {when}.")

    def get(self, group: type[G], defaults: SettingsGroup | None = None) -> G:
        """Validates one group, or raises TercetError that names the flag.

        Settings that were not given come from `defaults`, such as a library's, and then from the group's own defaults.
        """
        inherited = {name: getattr(defaults, name) for name in defaults.model_fields_set} if defaults else {}
        values = inherited | self.given
        try:
            return group.model_validate({name: values[name] for name in group.model_fields if name in values})
        except ValidationError as error:
            first = error.errors()[0]
            name = flag(str(first["loc"][0])) if first["loc"] else ""
            if first["type"] == "missing" and len(first["loc"]) == 1:
                help_text = group.model_fields[str(first["loc"][0])].description
                raise TercetError(f"{name} is needed. {help_text}") from None
            raise TercetError(first_error(error, name)) from None
