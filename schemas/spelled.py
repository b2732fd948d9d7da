"""Values that users write as short text, such as `2h` or `below:40`."""

from abc import ABC, abstractmethod
from typing import Any, Self

from pydantic_core import core_schema


class Spelled(ABC):
    """Has one spelling in flags, variables, `tercet.toml` and JSON. Pydantic reads and writes it as that string."""

    @classmethod
    @abstractmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with the cause."""

    @abstractmethod
    def __str__(self) -> str: ...

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.parse(str(value).strip()),
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(when_used="unless-none"),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, str]:
        return {"type": "string"}
