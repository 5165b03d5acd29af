"""How any option's value is checked, and written as text."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator
from typing_extensions import Self

from nsreport.config import values
from nsreport.config.options.row import Mark, Row, row_of
from nsreport.errors import ConfigError, did_you_mean


class OptionError(ConfigError):
    """The options in `keys` have wrong values."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class CheckedOptions(BaseModel):
    """Raises ConfigError for a wrong value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: object) -> Self:
        return self.model_validate({**vars(self), **changes})

    def as_text(self, key: str) -> str:
        """A value of `base_options`."""
        value = getattr(self, key)
        return value if isinstance(value, str) else "" if value in (None, (), {}) else json.dumps(value)

    def as_words(self, key: str) -> list[str]:
        """A value as flags would give it, with a word for each flag."""
        value = getattr(self, key)
        if self.row(key).kind is tuple:
            return list(map("=".join, value.items()) if isinstance(value, dict) else value)
        if isinstance(value, bool | float):
            return [json.dumps(value).removesuffix(".0")]
        return [] if value is None else ["/".join(map(str, value)) if key == "shard" else str(value)]

    @field_validator("*", mode="before")
    @classmethod
    def _parse(cls, value: object, info: ValidationInfo) -> object:
        row = cls.row(str(info.field_name))
        if row.parse:
            return None if value is None else row.parse(value)
        if row.kind in (int, float) and isinstance(value, bool):
            raise ValueError("expected a number")
        return values.one_or_many(value) if row.kind is tuple else value

    @field_validator("*")
    @classmethod
    def _check(cls, value: object, info: ValidationInfo) -> object:
        row = cls.row(str(info.field_name))
        if Mark.COMMAND not in row.marks:
            values.check_text(value)
        if value is not None and (check := row.check):
            check(value)
        return value

    @model_validator(mode="wrap")
    @classmethod
    def _explain_problems(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            keys = [str(key) for problem in error.errors() for key in problem["loc"][:1]]
            raise OptionError("\n".join(_explain(each, cls) for each in error.errors()), *keys) from None

    @classmethod
    def row(cls, key: str) -> Row:
        return row_of(key, cls.model_fields[key])

    def _from_text(self, key: str, text: str) -> object:
        field = type(self).model_fields.get(key)
        if field is None or not text:
            return field.default if field else text
        if self.row(key).kind is not tuple:
            return text
        with suppress(ValueError):
            if isinstance(value := json.loads(text), list | dict):
                return value
        return values.items_in(key, text)


def _explain(problem: Mapping[str, Any], options: type[BaseModel]) -> str:
    key = str(problem["loc"][0]) if problem["loc"] else "options"
    if problem["type"] == "extra_forbidden":
        return f"There is no option `{key}`.{did_you_mean(key, options.model_fields)}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    reason = reason.split(", unable to")[0]
    stop = "" if reason.endswith((".", "?")) else "."
    value = problem["input"]
    shown = repr(list(value) if isinstance(value, tuple) else value)[:200]
    shown = "as given" if key == "prepare" else shown  # its text may hold a secret
    return f"`{key.replace('_', '-')}` cannot be {shown}: {reason}{stop}"
