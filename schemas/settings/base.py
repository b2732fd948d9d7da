"""What all groups of settings share."""

import logging
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ..errors import TercetError, first_error


class SettingsGroup(BaseModel):
    """Settings that travel together. A field's name is also its flag, its `TERCET_` variable and its TOML key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split)


# MERGED schemas/settings/options.py: Settings as the user gave them, and their checking.

log = logging.getLogger(__name__)

G = TypeVar("G", bound=SettingsGroup)


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def refuse_unknown(given: Iterable[str], known: Collection[str], where: str = "") -> None:
    for name in sorted(set(given) - set(known)):
        hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
        raise TercetError(f"{where}there is no setting called {name!r}.{hint}")


class Options:
    """Unchecked values by setting name. A group is checked when a command asks for it."""

    def __init__(self, given: Mapping[str, Any], explicit: Iterable[str] | None = None) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}
        self.explicit = frozenset(self.given if explicit is None else explicit)
        """Those given to this very command or call. `tercet.toml` and the variables serve every command."""

    def warn_unused(self, names: Iterable[str], when: str) -> None:
        """Warns if any of these was given explicitly. `when` ends the sentence, as in `without --forecasts`."""
        if unused := sorted(self.explicit.intersection(names)):
            log.warning(f"{', '.join(map(flag, unused))} {'has' if len(unused) == 1 else 'have'} no effect {when}.")

    def get(self, group: type[G], defaults: SettingsGroup | None = None) -> G:
        """The group's settings. Those not given come from `defaults`, such as a library's, and then from the group."""
        chosen = {name: getattr(defaults, name) for name in defaults.model_fields_set} if defaults else {}
        values = chosen | self.given
        try:
            return group.model_validate({name: values[name] for name in group.model_fields if name in values})
        except ValidationError as error:
            problem = error.errors()[0]
            name = flag(str(problem["loc"][0])) if problem["loc"] else ""
            if problem["type"] == "missing" and len(problem["loc"]) == 1:
                wanted = group.model_fields[str(problem["loc"][0])].description
                raise TercetError(f"{name} is needed. {wanted}") from None
            raise TercetError(first_error(error, name)) from None
