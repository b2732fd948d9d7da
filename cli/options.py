"""Settings from flags, then `TERCET_*` variables, then `tercet.toml`."""

import os
import tomllib
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_origin

from ..schemas.errors import TercetError
from ..schemas.settings import SETTINGS, Options, SettingsGroup
from ..schemas.settings.base import flag, refuse_unknown
from ..schemas.settings.uses import setting_names

FILE_HELP = "A table of any usual kind, a glob, or - for stdin."
SETTINGS_FILE = Path("tercet.toml")

# A script may hand every command the same flags, as tercet.toml hands them the same settings.
_SHARED = {
    *("broker", "app", "partitions", "session_timeout"),
    *("time", "series", "value", "name", "channels", "events", "timezone", "lateness"),
    *("layers", "horizon", "outcome", "min_confidence"),
}


# Whoever repeats one of these may expect an answer for each value. Any other is repeated to override it.
_NEVER_OVERRIDDEN = {"outcome", "value", "series", "events", "serves", "library"}


class Parser(ArgumentParser):
    """Notices a flag that is repeated with another value, where argparse would keep the last without a word."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.register("action", None, _StoreLast)


class _StoreLast(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        _note_repeat(self, namespace, value)
        setattr(namespace, self.dest, value)


class _Switch(BooleanOptionalAction):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        _note_repeat(self, namespace, option)
        super().__call__(parser, namespace, value, option)


class _JoinList(Action):
    """`--channels a --channels b` means `--channels a,b`."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, value if earlier in (None, value) else f"{earlier},{value}")


def _note_repeat(action: Action, namespace: Namespace, value: Any) -> None:
    first_values = vars(namespace).setdefault("first_values", {})
    if first_values.setdefault(action.dest, value) == value:
        return
    if action.dest in _NEVER_OVERRIDDEN:
        raise ArgumentError(action, "it is given twice with different values, and takes only one")
    vars(namespace).setdefault("overridden_flags", set()).add(action.option_strings[0])  # the values may be secrets


def add_settings(parser: ArgumentParser, *wanted: type[SettingsGroup] | str) -> None:
    """Gives a command a flag for each of these settings, or for each in these groups."""
    names = dict.fromkeys(setting_names(*wanted))
    for name in _SHARED.difference(names):
        with suppress(ArgumentError):  # the command has its own flag of that name
            parser.add_argument(
                flag(name), dest="idle_flags", action="append", type=partial(_named, name), help=SUPPRESS
            )
    for name in names:
        field = SETTINGS[name]
        if field.json_schema_extra == {"toml_only": True}:
            continue
        shown = (
            ""
            if field.is_required() or field.default in (None, ()) or field.annotation is bool
            else f" Default: {field.default}."
        )
        described = f"{field.description}{shown}".replace("`", "").replace("%", "%%")
        if field.annotation is bool:
            parser.add_argument(flag(name), action=_Switch, help=described)
        else:
            action = _JoinList if get_origin(field.annotation) is tuple else _StoreLast
            parser.add_argument(
                flag(name), dest=name, action=action, metavar=name.split("_")[-1].upper(), help=described
            )


def _named(name: str, _value: str) -> str:
    return flag(name)


def collect_options(arguments: Namespace) -> Options:
    flags = {name: value for name, value in vars(arguments).items() if name in SETTINGS and value is not None}
    variables = {name: value for name in SETTINGS if (value := os.environ.get(f"TERCET_{name.upper()}"))}
    return Options(_read_settings_file() | variables | flags, explicit=flags)


def _read_settings_file() -> dict[str, Any]:
    if not SETTINGS_FILE.exists():
        return {}
    try:
        written = tomllib.loads(SETTINGS_FILE.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise TercetError(f"cannot read {SETTINGS_FILE}: {error}") from None
    settings = {name.replace("-", "_"): value for name, value in written.items()}
    refuse_unknown(settings, SETTINGS, f"{SETTINGS_FILE}: ")
    return settings
