"""The options that every stage may read, and how any option's value is checked."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from nsreport.config import values
from nsreport.config.options.row import (
    ACTION,
    COMMAND,
    COMPARE,
    GATE,
    SPEC,
    TRACE,
    TUNE,
    Row,
    option,
    row_of,
)
from nsreport.errors import ConfigError, did_you_mean


class OptionError(ConfigError):
    """The options in `keys` have wrong values."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class CommonOptions(BaseModel):
    """Raises ConfigError for a wrong value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: str = option(
        "nsreport",
        "NAME",
        "The report's name; each name has a comment of its own.",
        ACTION | COMPARE,
        check=values.check_name,
    )
    model: tuple[str, ...] = option(
        (), "NAME", "One of the configuration's [models.NAME]; all by default.", GATE | ACTION | TUNE | TRACE
    )
    seed: int = option(
        0, "N", "Set before each factory and each pass.", GATE | COMPARE | TUNE | TRACE, ge=0, lt=2**32
    )
    metric: tuple[str, ...] = option(
        (),
        "SPEC",
        "Your own metric: a function or a torchmetrics object.",
        SPEC | GATE | ACTION | COMPARE,
        alias="metrics",
    )
    shard: tuple[int, int] | None = option(
        None,
        "I/N",
        "Measure the I-th of N parts of the batches, for `nsreport merge`.",
        GATE | ACTION,
        parse=values.parse_shard,
    )
    max_memory: int | None = option(
        None,
        "SIZE",
        "The most that nsreport itself may hold, such as 2GB.",
        COMPARE | TUNE,
        parse=values.parse_size,
    )
    accept_drop: bool = option(False, "", "Waive a drop, or a base that cannot be built.", GATE | COMPARE)
    base_options: dict[str, str] = option(
        {},
        "KEY=VALUE",
        "A flag that the base commit was given otherwise; no VALUE if it was not given.",
        flag="base-option",
        parse=values.parse_assignments,
    )

    def replace(self, **changes: object) -> Self:
        return self.model_validate({**vars(self), **changes})

    @property
    def is_partial(self) -> bool:
        """Whether the run is one of several shards."""
        return self.shard is not None and self.shard[1] > 1

    @property
    def is_accepted(self) -> bool:
        """A change cannot accept itself in the configuration."""
        return self.accept_drop and self.at_base().accept_drop

    def at_base(self) -> Self:
        """These options as the base commit has them."""
        changes = {key: self._from_text(key, text) for key, text in self.base_options.items()}
        return self.replace(**changes, base_options={}) if changes else self

    def as_text(self, key: str) -> str:
        """A value of `base_options`."""
        value = getattr(self, key)
        return value if isinstance(value, str) else "" if value in (None, (), {}) else json.dumps(value)

    @field_serializer("metric")
    def _record_one_metric_as_text(self, metrics: tuple[str, ...]) -> object:
        return list(metrics) if len(metrics) > 1 else next(iter(metrics), None)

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
        if COMMAND not in row.marks:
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
        lines = [line.strip() for line in text.splitlines()]
        return text.replace(",", " ").split() if key == "backends" else lines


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
