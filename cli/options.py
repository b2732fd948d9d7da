"""Makes flags from the settings' models, and collects settings from flags, `TERCET_*` variables and `tercet.toml`."""

import logging
import os
import tomllib
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_origin

from pydantic.fields import FieldInfo

from ..schemas.errors import TercetError
from ..schemas.settings import Options, SettingsGroup
from ..schemas.settings.base import flag, refuse_unknown
from ..schemas.settings.uses import ADVANCED, SETTINGS, TITLES, setting_names

log = logging.getLogger(__name__)

RunCommand = Callable[[Namespace, Options], int | None]
"""It may return an exit status."""

FILE_HELP = "CSV, Excel, Parquet or another table, a glob, or - for stdin."
FILE_FLAGS = ("time", "value", "series", "timezone")
"""The main settings of a command that reads files."""
SETTINGS_FILE = Path("tercet.toml")

# A script may hand every command the same flags, as tercet.toml hands them the same settings.
_ACCEPTED_EVERYWHERE = {
    *("broker", "app", "partitions", "session_timeout"),
    *("time", "series", "value", "name", "channels", "events", "timezone", "lateness"),
    *("layers", "horizon", "outcome", "min_confidence", "question"),
}

# Whoever repeats one of these may expect an answer for each value. Any other is repeated to override it.
_NEVER_OVERRIDDEN = {"outcome", "value", "series", "events", "serves", "library", "question"}


class CommandParser(ArgumentParser):
    """A parser that notices a flag repeated with another value, where argparse would silently keep the last."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.register("action", None, _StoreLast)


class _ShowAllHelp(Action):
    """Prints the help with the flags that `--help` leaves out. `const` has their help, by action."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        parser.usage = parser.format_usage().removeprefix("usage: ")  # it stays short
        for action, text in self.const.items():
            action.help = text
        parser.print_help()
        parser.exit()


class _StoreLast(Action):
    """Stores a flag's last value, and records that it overrode another."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        _record_override(self, namespace, value)
        setattr(namespace, self.dest, value)


class _StoreSwitch(BooleanOptionalAction):
    """Stores `--name` or `--no-name`, and records that one overrode the other."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        _record_override(self, namespace, option)
        super().__call__(parser, namespace, value, option)


class _JoinList(Action):
    """Reads `--channels a --channels b` as `--channels a,b`."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, value if earlier in (None, value) else f"{earlier},{value}")


def _record_override(action: Action, namespace: Namespace, value: Any) -> None:
    first_values = vars(namespace).setdefault("first_values", {})
    if first_values.setdefault(action.dest, value) == value:
        return
    if action.dest in _NEVER_OVERRIDDEN:
        raise ArgumentError(action, "it is given twice with different values, and takes only one")
    vars(namespace).setdefault("overridden_flags", set()).add(action.option_strings[0])  # the values may be secrets


def add_command(
    subparsers: Any, name: str, run: RunCommand, dest: str = "action", allow_abbrev: bool = False
) -> ArgumentParser:
    """Adds a command or one of its actions, and returns its parser.

    `run` is stored in the parsed arguments as `dest`, and its docstring is the help.
    """
    parser = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=allow_abbrev)
    parser.set_defaults(**{dest: run})
    return parser


def add_settings(parser: ArgumentParser, *wanted: type[SettingsGroup] | str, main: Sequence[str] = ()) -> None:
    """Gives a command a flag for each of these settings, or for each in these groups.

    `--help` shows those of `main`, and `--broker` and `--app`. `--help-all` shows the rest under their headings.
    """
    names = list(dict.fromkeys(setting_names(*wanted)))
    for name in _ACCEPTED_EVERYWHERE.difference(names):
        with suppress(ArgumentError):  # the command has its own flag of that name
            add_unused_flag(parser, flag(name))
    shown = [*main, *(("broker", "app") if "broker" in names else ())]
    for name in shown:
        names.remove(name)
        _add_setting(parser, name, _help_for(SETTINGS[name]))

    section = cache(parser.add_argument_group)  # argparse prints none whose flags are all hidden
    further_help = {}
    for name in names:
        field = SETTINGS[name]
        if field.json_schema_extra != {"toml_only": True}:
            action = _add_setting(section(TITLES[name]), name, SUPPRESS)
            if name not in ADVANCED:
                further_help[action] = _help_for(field)
    if further_help:
        text = f"Show {len(further_help)} more flags."
        parser.add_argument("--help-all", action=_ShowAllHelp, nargs=0, const=further_help, default=SUPPRESS, help=text)


def _add_setting(section: Any, name: str, help_text: str) -> Action:
    annotation = SETTINGS[name].annotation
    if annotation is bool:
        return section.add_argument(flag(name), action=_StoreSwitch, help=help_text)
    action = _JoinList if get_origin(annotation) is tuple else _StoreLast
    metavar = name.split("_")[-1].upper()
    return section.add_argument(flag(name), dest=name, action=action, metavar=metavar, help=help_text)


def add_question_flag(parser: ArgumentParser) -> None:
    """Gives a command that works on every question the flag that picks one. No file or variable sets it."""
    parser.add_argument("--question", metavar="NAME", help="Only the question of this name.")


def add_yes_flag(parser: ArgumentParser) -> None:
    """Gives a command that destroys something the flag that answers its question. No file or variable sets it."""
    parser.add_argument("--yes", action="store_true", help="Do not ask first.")


def add_unused_flag(parser: ArgumentParser, option: str) -> None:
    """Adds a hidden flag that the command accepts with a warning, and does not use."""
    parser.add_argument(option, dest="unused_flags", action="append", type=lambda _: option, help=SUPPRESS)


def _help_for(field: FieldInfo) -> str:
    text = str(field.description)
    if not (field.is_required() or field.default in (None, ()) or field.annotation is bool):
        text += f" Default: {field.default}."
    return text.replace("`", "").replace("%", "%%")


def warn_of_unused_flags(arguments: Namespace) -> None:
    """Names each flag that the command does not use, or that a later one overrode."""
    if unused := getattr(arguments, "unused_flags", None):
        log.warning(f"This command makes no use of {', '.join(unused)}.")
    for overridden in sorted(getattr(arguments, "overridden_flags", ())):
        log.warning(f"{overridden} is given more than once, and only the last counts.")


def collect_options(arguments: Namespace) -> Options:
    """Returns the settings of a command. Flags override variables, which override `tercet.toml`."""
    flags = {name: value for name, value in vars(arguments).items() if name in SETTINGS and value is not None}
    variables = {name: value for name in SETTINGS if (value := os.environ.get(f"TERCET_{name.upper()}"))}
    return Options(_read_settings_file() | variables | flags, explicit=flags)


def _read_settings_file() -> dict[str, Any]:
    if not SETTINGS_FILE.exists():
        return {}
    try:
        table = tomllib.loads(SETTINGS_FILE.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise TercetError(f"cannot read {SETTINGS_FILE}: {error}") from None
    settings = {name.replace("-", "_"): value for name, value in table.items()}
    refuse_unknown(settings, SETTINGS, f"{SETTINGS_FILE}: ")
    return settings
