"""Settings from flags, then `TERCET_*` variables, then `tercet.toml`."""

import os
import tomllib
from argparse import SUPPRESS, ArgumentError, ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..schemas.errors import TercetError
from ..schemas.settings import SETTINGS, Group, Options
from ..schemas.settings.options import flag, refuse_unknown

FILE_HELP = "A table of any usual kind, a glob, or - for stdin."
SETTINGS_FILE = Path("tercet.toml")

# A script may hand every command the same flags, as tercet.toml hands them the same settings.
_SHARED = {
    *("broker", "app", "partitions", "session_timeout"),
    *("time", "series", "value", "name", "channels", "events", "timezone", "lateness"),
    *("layers", "horizon", "outcome", "min_confidence"),
}


def add_settings(parser: ArgumentParser, *wanted: type[Group] | str) -> None:
    """Gives a command a flag for each of these settings, or for each in these groups."""
    names = [name for item in wanted for name in ([item] if isinstance(item, str) else item.model_fields)]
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
            parser.add_argument(flag(name), action=BooleanOptionalAction, help=described)
        else:
            parser.add_argument(flag(name), dest=name, metavar=name.split("_")[-1].upper(), help=described)


def _named(name: str, _value: str) -> str:
    return flag(name)


def gather(arguments: Namespace) -> Options:
    flags = {name: value for name, value in vars(arguments).items() if name in SETTINGS and value is not None}
    variables = {name: value for name in SETTINGS if (value := os.environ.get(f"TERCET_{name.upper()}"))}
    return Options(_read_settings_file() | variables | flags)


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
