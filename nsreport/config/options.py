"""Every option of a run, and what values each may take."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from nsreport.errors import ConfigError, did_you_mean

ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
_BACKENDS = (*ENGINES, *(f"{engine}:avx2" for engine in ENGINES))
_UNIT_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LEAST_MEMORY = 1000
_ROLES = ("values", "logits", "multilabel", "probabilities", "labels", "ignore")


class Options(BaseModel):
    """Raises ConfigError for a wrong value. docs/configuration.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: str = "nsreport"
    reference: str | None = None
    baseline: str | None = None
    candidate: str | None = None
    inputs: str | None = None
    base_ref: str | None = None
    backends: tuple[str, ...] = ()

    logits: bool = False
    outputs: tuple[str, ...] = ()
    read: dict[str, str] = {}
    mask: Literal["auto", "1-keeps", "0-keeps", "none"] = "auto"
    min_sqnr: float | None = Field(default=None, ge=-200, le=200)
    max_drop: float = Field(default=2, ge=0)
    accept_drop: bool = False
    metric: tuple[str, ...] = ()
    min_metric: float | None = None
    max_metric_drop: float | None = Field(default=None, ge=0)
    max_metric_loss: float | None = Field(default=None, ge=0)

    batch_size: int | None = Field(default=None, ge=1)
    max_samples: int | None = Field(default=None, ge=1)
    tokenizer: str | None = None
    preprocessor: str | None = None
    column: str | None = None
    label_column: str | None = None
    labels: Literal["auto", "last", "none"] = "auto"
    allow_pickle: bool = False

    skip: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    backend_config: str | None = None
    blame_batches: int | None = Field(default=None, ge=0)
    suggest: bool = False

    shard: tuple[int, int] | None = None
    max_memory: int | None = None
    timeout: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    threads: int | None = Field(default=None, ge=1, le=1024)

    out: str = "nsreport-out"
    notes: str | None = None
    templates: str | None = None

    def replace(self, **changes: object) -> "Options":
        return Options.model_validate({**vars(self), **changes})

    @property
    def is_partial(self) -> bool:
        """Whether the run is one of several shards."""
        return self.shard is not None and self.shard[1] > 1

    @property
    def limits_a_metric(self) -> bool:
        return any(
            limit is not None for limit in (self.min_metric, self.max_metric_drop, self.max_metric_loss)
        )

    @field_serializer("metric")
    def _record_one_metric_as_text(self, metrics: tuple[str, ...]) -> object:
        return list(metrics) if len(metrics) > 1 else next(iter(metrics), None)

    @field_validator("read", mode="before")
    @classmethod
    def _read_roles(cls, value: object) -> object:
        items = [value] if isinstance(value, str) else value
        pairs = [str(item).rpartition("=")[::2] for item in items] if isinstance(items, list | tuple) else []
        roles = {}
        for name, word in _dotted(items) if isinstance(items, Mapping) else pairs:
            found = re.fullmatch(r"(\w+)(?::(-?\d{1,2}))?", str(word).lower().replace(" ", ""))
            if not name.strip() or not found or found[1] not in _ROLES:
                hint = did_you_mean(found[1] if found else "", _ROLES) if name.strip() else ""
                raise ValueError(f"expected NAME=ROLE, where ROLE is one of {', '.join(_ROLES)}.{hint}")
            if found[2] and found[1] not in ("logits", "probabilities"):
                raise ValueError("only `logits` and `probabilities` take a class axis")
            roles[name.strip()] = found[0]
        return roles if isinstance(items, Mapping | list | tuple) else value

    @field_validator(
        *("min_sqnr", "max_drop", "min_metric", "max_metric_drop", "max_metric_loss", "timeout"),
        *("batch_size", "max_samples", "blame_batches", "seed", "threads"),
        mode="before",
    )
    @classmethod
    def _refuse_booleans(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("expected a number")
        return value

    @field_validator("backends", "outputs", "skip", "patterns", "metric", mode="before")
    @classmethod
    def _read_one_or_many(cls, value: object) -> object:
        values = [value] if isinstance(value, str | int) else [] if value is None else value
        if not isinstance(values, list | tuple):
            raise ValueError("expected a string or a list of strings")
        # The outputs of a tuple are named by number.
        return [str(item) if type(item) is int else item for item in values]

    @field_validator("*")
    @classmethod
    def _refuse_unreadable_text(cls, value: object) -> object:
        for text in value if isinstance(value, tuple) else [value]:
            if isinstance(text, str) and not text.strip():
                raise ValueError("it is empty. Give a value, or leave the option out")
            if isinstance(text, str) and re.search(r"[\x00-\x1f\x7f]", text):
                raise ValueError("it holds a control character. In a path, write / for \\")
        return value

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        # The name goes into an HTML comment, which `--` would end, and into artifact names.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or "--" in name:
            raise ValueError(
                "expected up to 64 letters, digits, dots, underscores and single dashes, "
                "starting with a letter or digit, such as `resnet18-int8`"
            )
        return name

    @field_validator("base_ref")
    @classmethod
    def _check_base_ref(cls, ref: str | None) -> str | None:
        if ref and ref.startswith("-"):
            raise ValueError("expected a branch, tag or commit, such as `origin/main`")
        return ref

    @field_validator("backends")
    @classmethod
    def _check_backends(cls, backends: tuple[str, ...]) -> tuple[str, ...]:
        for backend in backends:
            if backend not in _BACKENDS:
                hint = did_you_mean(backend.lower(), _BACKENDS)
                if re.search(r"[,\s]", backend.strip()):
                    hint = " For several, repeat `--backend` or write a list."
                raise ValueError(f"expected one of {', '.join(ENGINES)}, with or without `:avx2`.{hint}")
            if backends.count(backend) > 1:
                raise ValueError(f"`{backend}` is there twice. Name each backend once")
        return backends

    @field_validator("shard", mode="before")
    @classmethod
    def _read_shard(cls, value: object) -> object:
        if value is None:
            return None
        text = "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError("expected I/N with I from 1 to N, such as `1/4`")
        return int(match[1]), int(match[2])

    @field_validator("max_memory", mode="before")
    @classmethod
    def _read_memory(cls, value: object) -> object:
        if value is None:
            return None
        match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
        if match:
            size = round(float(match[1]) * (1024 if match[3] else 1000) ** _UNIT_POWERS[match[2] or ""])
            # A small bare number is a forgotten unit.
            if size >= _LEAST_MEMORY:
                return size
        raise ValueError("expected a size with its unit, such as `2GB` or `512MiB`")

    @model_validator(mode="after")
    def _check_combinations(self) -> "Options":
        if self.reference and self.base_ref:
            raise ConfigError(
                "`--reference` and `--base-ref` each choose the previous model, so give only one. "
                "To judge against another commit, drop `--reference` and give the float model as "
                "`--baseline`. To judge the candidate against `--baseline`, drop `--base-ref`."
            )
        if not self.metric and (self.min_metric is not None or self.max_metric_drop is not None):
            raise ConfigError("`--min-metric` and `--max-metric-drop` gate a metric. Give `--metric` too.")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _explain_problems(cls, values: Any, validate: Callable[[Any], "Options"]) -> "Options":
        try:
            return validate(values)
        except ValidationError as error:
            raise ConfigError("\n".join(_explain(problem) for problem in error.errors())) from None


def _dotted(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads the key `output.0` as a table in a table."""
    for key, value in table.items():
        yield from (
            _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]
        )


def _explain(problem: Mapping[str, Any]) -> str:
    key = str(problem["loc"][0]) if problem["loc"] else "options"
    if problem["type"] == "extra_forbidden":
        return f"There is no option `{key}`.{did_you_mean(key, Options.model_fields)}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    reason = reason.split(", unable to")[0]
    stop = "" if reason.endswith((".", "?")) else "."
    value = problem["input"]
    shown = repr(list(value) if isinstance(value, tuple) else value)[:200]
    return f"`{key.replace('_', '-')}` cannot be {shown}: {reason}{stop}"
