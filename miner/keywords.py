"""The keyword arguments of the Python API: their common types, how they become settings, and how errors name them."""

import datetime
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, get_args, get_origin

from ..schemas.errors import TercetError
from ..schemas.settings import Options
from ..schemas.settings.uses import SETTINGS, WITHOUT_KNOWN_INPUTS, call_options, warn_of_unused_known

if TYPE_CHECKING:
    from ..schemas.library import Library

Source: TypeAlias = Any
"""A path, a pandas or polars frame, or a list of them."""
Frame: TypeAlias = Any
"""A pandas frame if the source was one, and else a polars frame."""
FilePath = str | os.PathLike[str]
Libraries: TypeAlias = "Library | FilePath | Sequence[Library | FilePath] | Mapping[str, Library]"
"""A library or its file, a list of them, or what `mine` returns for several questions."""
QuestionTables = Mapping[str, Mapping[str, Any]]
"""Each question's own settings, by its name, as in `{"peak": {"outcome": "above:150", "horizon": 12}}`."""
Names = str | Sequence[str]
"""A list of names, or one string with commas between them."""
Time = str | datetime.datetime
"""A datetime, or ISO 8601 text such as 2018-03-01."""


class CommandOptions(TypedDict, total=False):
    """The keyword by which the `tercet` command calls an API function."""

    command_options: Options
    """The settings that the command has collected. They take the place of keywords, and errors then name flags."""


def as_sources(source: Source) -> list[Any]:
    """Returns one source, or several, as a list."""
    return list(source) if isinstance(source, list | tuple) else [source]


def is_pandas(source: Source) -> bool:
    """Whether a source is a pandas frame, or a list that starts with one. It does not import pandas."""
    return type(as_sources(source)[0]).__module__.startswith("pandas")


@contextmanager
def api_call(
    function: str, accepted: tuple[str, ...], keywords: Mapping[str, Any], libraries: "Sequence[Library]" = ()
) -> Iterator[Options]:
    """Gives the settings of a call to an API function, and words the errors of the block for its caller.

    The rest of the code names a setting by its flag. This is the one place that turns flags into keywords.
    It raises TercetError for a keyword that is not in `accepted`, unless it repeats a setting of `libraries`.
    """
    if options := keywords.get("command_options"):
        if accepted in WITHOUT_KNOWN_INPUTS:
            warn_of_unused_known(options)
        yield options
        return
    try:
        yield call_options(function, _without_settings_of(libraries, keywords), accepted)
    except TercetError as error:
        error.args = (flags_to_keywords(str(error)),)
        raise


def _without_settings_of(libraries: "Sequence[Library]", keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A library fixes its layout and question. Keywords may repeat those, but not change them."""
    rest = dict(keywords)
    for group in (group for library in libraries for group in (library.layout, library.question)):
        for name, fixed in group:
            rest.pop(name, None)
            repeated = Options({name: keywords.get(name)}).get(type(group), defaults=group)
            if getattr(repeated, name) != fixed:
                raise TercetError(f"{name} differs from the library's. To change it, mine another library")
    return rest


# A flag that is not part of a path or a quoted name, and then a colon or what may be its value.
_FLAG = re.compile(
    r"""(?<![\w/'"-])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/-])"""
    r"""(?:(?P<colon>:)|(?P<separator>[ =])(?P<word>'[^']*'|(?!--)[^\s()]*[^\s().,:;]))?"""
)
_PARAMETERS = {"from": "from_"} | {
    name: name for name in ("until", "step", "split", "like", "top", "within", "among", "compare", "warp", "ahead")
}
"""The flags that are parameters of a function, and not settings."""


def flags_to_keywords(message: str) -> str:
    """Returns a message with its flags written as Python keywords.

    >>> flags_to_keywords("--step is needed: the length of a bar, as in --step 1h")
    "step= is needed: the length of a bar, as in step='1h'"
    >>> flags_to_keywords("give a later --from, or use --horizon 2, or mine it with --forecasts")
    'give a later from_=, or use horizon=2, or mine it with forecasts=True'
    """
    return _FLAG.sub(_as_keyword, message)


def _as_keyword(match: re.Match[str]) -> str:
    name = match["flag"].replace("-", "_")
    if name not in SETTINGS and name not in _PARAMETERS:  # another program's flag, such as srun's
        return match[0]
    keyword = _PARAMETERS.get(name, name)
    if match["colon"]:
        return f"{keyword}:"

    types = _alternatives(SETTINGS[name].annotation) if name in SETTINGS else []
    word = match["word"]
    following_text = match["separator"] + word if word else ""
    if bool in types:
        return f"{keyword}=True{following_text}"
    if word and (match["separator"] == "=" or word in types or _looks_like_a_value(word)):
        is_literal = word.startswith("'") or int in types or float in types or name == "within"
        return f"{keyword}={word if is_literal else repr(word)}"
    return f"{keyword}={following_text}"


def _alternatives(annotation: Any) -> list[Any]:
    """The types and literal values that an annotation allows."""
    if get_origin(annotation) is None:
        return [annotation]
    return [alternative for part in get_args(annotation) for alternative in _alternatives(part)]


def _looks_like_a_value(word: str) -> bool:
    """False for a plain word, which goes on with the sentence. `serial` and `size` are values."""
    return word in ("serial", "size") or not (word.isalpha() and word.islower())
