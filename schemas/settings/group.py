"""What all groups of settings share."""

from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Group(BaseModel):
    """Settings that travel together. A field's name is also its flag, its `TERCET_` variable and its TOML key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split)
