"""Writes miner/keyword_types.py, the typed keywords of the Python API, from the settings' models.

Usage: python docs/generate_keywords.py OUT
"""

import datetime
import inspect
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tercet import miner
from tercet.schemas.settings import Layout, Question, SettingsGroup, uses
from tercet.schemas.settings.mining import Amount, Confidences
from tercet.schemas.settings.uses import GROUPS, SETTINGS

HEADER = '''"""The settings that each function of the Python API takes as keywords, for editors and type checkers.

Do not edit it: `make docs` writes it from the settings' models. docs/reference/settings.md has their meanings.
"""

import datetime
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from .keywords import CommandOptions, FilePath, Names
'''

FIXED_BY_LIBRARY = uses.setting_names(Layout, Question)  # a call may repeat them

ACCEPTED = {
    "propose_settings": uses.PROPOSE,
    "bars": uses.BARS,
    "mine": uses.MINE,
    "backtest": uses.BACKTEST,
    "replay": (*uses.REPLAY, *FIXED_BY_LIBRARY),
    "explain": (*uses.EXPLAIN, *FIXED_BY_LIBRARY),
    "forecast": uses.FORECAST,
    "fit_regime_model": uses.FIT_REGIMES,
    "classify_regimes": uses.CLASSIFY_REGIMES,
    "find_scenes": uses.FIND_SCENES,
    "find_anomalies": uses.FIND_ANOMALIES,
    "search": uses.SEARCH,
    "find_matches": uses.FIND_MATCHES,
}

# What a caller may pass for a setting of each type. Any other type is parsed from text.
INPUT_TYPES = {
    bool: "bool",
    int: "int",
    float: "float",
    NoneType: "None",
    Path: "FilePath",
    datetime.time: "str | datetime.time",
    tuple: "Names",
    dict: "Mapping[str, Any]",
    Amount: "str | float",
    Confidences: "str | float",
}


def input_type(annotation: Any) -> str:
    origin = get_origin(annotation)
    if origin is Annotated:
        return input_type(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return " | ".join(map(input_type, get_args(annotation)))
    if annotation == tuple[Any, ...]:
        return "Any"
    if origin is Literal:
        return f"Literal{json.dumps(get_args(annotation))}"
    return INPUT_TYPES.get(origin or annotation, "str")


def typed_dict(name: str, bases: list[str], docstring: str, settings: Iterable[str]) -> str:
    arguments = [*bases, "total=False"]
    heading = f"class {name}({', '.join(arguments)}):"
    if len(heading) > 120:
        heading = "\n".join([f"class {name}(", *(f"    {argument}," for argument in arguments), "):"])
    fields = "".join(f"    {setting}: {input_type(SETTINGS[setting].annotation)}\n" for setting in settings)
    return f'{heading}\n    """{docstring}"""\n' + (f"\n{fields}" if fields else "")


def classes() -> Iterator[str]:
    """A class for each function, after a base class for each group of settings that it takes whole."""
    written: set[type[SettingsGroup]] = set()
    for function, accepted in ACCEPTED.items():
        parameters = inspect.signature(getattr(miner, function)).parameters
        keywords = [name for name in dict.fromkeys(accepted) if name not in parameters]
        groups = [group for group in GROUPS if set(group.model_fields) <= set(keywords)]
        for group in groups:
            if group not in written:
                written.add(group)
                docstring = f"The settings of `{group.__name__}`."
                yield typed_dict(f"_{group.__name__}", ["TypedDict"], docstring, group.model_fields)
        inherited = uses.setting_names(*groups)
        yield typed_dict(
            f"{function.title().replace('_', '')}Keywords",
            ["CommandOptions", *(f"_{group.__name__}" for group in groups)],
            f"The keywords of `{function}`.",
            [name for name in keywords if name not in inherited],
        )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n\n".join([HEADER, *classes()]))
