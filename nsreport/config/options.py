"""Every option of a run, each declared once. Flags, keys, help and the Action's inputs derive from here."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from nsreport.config import values
from nsreport.config.recipes import parse_recipes
from nsreport.config.row import Mark, Row, row_of
from nsreport.errors import ConfigError, did_you_mean

SPEC, HUB_NAME, PATH, GATE, AT_BASE = Mark.SPEC, Mark.HUB_NAME, Mark.PATH, Mark.GATE, Mark.AT_BASE
ACTION, COMPARE, TUNE, TRACE = Mark.ACTION, Mark.COMPARE, Mark.TUNE, Mark.TRACE


class OptionError(ConfigError):
    """The options in `keys` have wrong values."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class Options(BaseModel):
    """Raises ConfigError for a wrong value. docs/configuration.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: Annotated[
        str,
        Row(
            "NAME",
            "The report's name; each name has a comment of its own.",
            ACTION | COMPARE,
            check=values.check_name,
        ),
    ] = "nsreport"
    model: Annotated[
        tuple[str, ...],
        Row(
            "NAME", "One of the configuration's [models.NAME]; all by default.", GATE | ACTION | TUNE | TRACE
        ),
    ] = ()
    reference: Annotated[
        str | None,
        Row(
            "SPEC",
            "The truth that both baseline and candidate are measured against.",
            SPEC | GATE | ACTION | TUNE,
        ),
    ] = None
    baseline: Annotated[
        str | None,
        Row(
            "SPEC",
            "The model to compare with: file.py:name, module:name or a file.",
            SPEC | GATE | AT_BASE | ACTION | TUNE,
        ),
    ] = None
    candidate: Annotated[
        str | None, Row("SPEC", "The model under test.", SPEC | GATE | AT_BASE | ACTION | TUNE)
    ] = None
    shipped: Annotated[
        str | None,
        Row(
            "SPEC",
            "What really ships. Its outputs are gated, and the candidate gives the layers.",
            SPEC | GATE | AT_BASE | ACTION,
        ),
    ] = None
    inputs: Annotated[
        str | None,
        Row(
            "SPEC",
            "The batches: an iterable, a factory of one, or a file.",
            SPEC | GATE | AT_BASE | ACTION | TUNE | TRACE,
        ),
    ] = None
    prepare: Annotated[
        str | None,
        Row(
            "COMMAND",
            "A shell command that writes the model's files. It runs once for each commit.",
            Mark.COMMAND | GATE | AT_BASE | ACTION | TUNE | TRACE,
            parse=values.parse_command,
        ),
    ] = None
    base_ref: Annotated[
        str | None,
        Row("REF", "Judge against the same specs at this git commit.", GATE | ACTION, check=values.check_ref),
    ] = None
    base_options: Annotated[
        dict[str, str],
        Row(
            "KEY=VALUE",
            "A flag that the base commit was given otherwise; no VALUE if it was not given.",
            flag="base-option",
            parse=values.parse_assignments,
        ),
    ] = {}
    previous: Annotated[
        str | None, Row("REPORT.json", "Judge against the model in this stored report.", PATH | GATE | ACTION)
    ] = None
    anchor: Annotated[
        str | None,
        Row(
            "REF|REPORT.json",
            "Also judge against this older commit or stored report, such as a release.",
            GATE | ACTION,
            check=values.check_ref,
        ),
    ] = None
    backends: Annotated[
        tuple[str, ...],
        Row(
            "NAME",
            "x86, fbgemm, onednn or qnnpack; or x86:avx2.",
            GATE | ACTION | TUNE | TRACE,
            flag="backend",
            check=values.check_backends,
        ),
    ] = ()

    logits: Annotated[bool, Row("", "Treat the first output as logits.", GATE | ACTION | COMPARE | TUNE)] = (
        False
    )
    outputs: Annotated[
        tuple[str, ...],
        Row("NAME", "An output that counts; all do by default.", GATE | COMPARE | TUNE, flag="output"),
    ] = ()
    read: Annotated[
        dict[str, str],
        Row(
            "NAME=ROLE[:AXIS]",
            "What an output holds: values, logits, multilabel, probabilities or labels; or ignore.",
            GATE | ACTION | COMPARE | TUNE,
            parse=values.parse_roles,
        ),
    ] = {}
    mask: Annotated[
        Literal["auto", "1-keeps", "0-keeps", "none"],
        Row("auto|1-keeps|0-keeps|none", "What `attention_mask` means.", GATE | COMPARE | TUNE),
    ] = "auto"
    min_sqnr: Annotated[
        float | None, Row("DB", "Fail below this SQNR.", GATE | ACTION | COMPARE), Field(ge=-200, le=200)
    ] = None
    min_agreement: Annotated[
        float | None,
        Row(
            "X",
            "Fail if a smaller share of the answers agree with the reference's.",
            GATE | ACTION | COMPARE,
            parse=values.parse_share,
        ),
        Field(ge=0, le=1),
    ] = None
    max_drop: Annotated[
        float,
        Row("DB", "Fail above this drop, and warn above half of it.", GATE | ACTION | COMPARE),
        Field(ge=0),
    ] = 2
    max_answer_loss: Annotated[
        float,
        Row(
            "X",
            "Fail if agreement or accuracy falls by more, beyond chance.",
            GATE | ACTION | COMPARE,
            parse=values.parse_share,
        ),
        Field(ge=0, le=1),
    ] = 0.02
    max_drift: Annotated[
        float | None,
        Row("DB", "Fail above this drop since the anchor. Default: as --max-drop.", GATE | ACTION),
        Field(ge=0),
    ] = None
    max_kl: Annotated[
        float | None,
        Row("NATS", "Fail above this mean KL of the logits.", GATE | ACTION | COMPARE),
        Field(ge=0),
    ] = None
    max_growth: Annotated[
        float | None,
        Row(
            "PERCENT",
            "Fail if the weights' bytes grow by more.",
            GATE | ACTION | COMPARE,
            parse=values.parse_percent,
        ),
        Field(ge=0),
    ] = None
    accept_drop: Annotated[bool, Row("", "Waive a drop, or a base that cannot be built.", GATE | COMPARE)] = (
        False
    )
    metric: Annotated[
        tuple[str, ...],
        Row(
            "SPEC",
            "Your own metric: a function or a torchmetrics object.",
            SPEC | GATE | ACTION | COMPARE,
            alias="metrics",
        ),
    ] = ()
    min_metric: Annotated[
        float | None, Row("VALUE", "Fail if the metric is below this.", GATE | ACTION | COMPARE)
    ] = None
    max_metric_drop: Annotated[
        float | None, Row("VALUE", "Fail if the metric drops by more.", GATE | ACTION | COMPARE), Field(ge=0)
    ] = None
    max_metric_loss: Annotated[
        float | None,
        Row(
            "VALUE", "Fail if a metric is more than this worse than the reference's.", GATE | ACTION | COMPARE
        ),
        Field(ge=0),
    ] = None

    batch_size: Annotated[
        int | None,
        Row("N", "Samples a batch. Larger batches are cut to it.", GATE | COMPARE | TUNE | TRACE),
        Field(ge=1),
    ] = None
    max_samples: Annotated[
        int | None, Row("N", "Use only the first N samples.", GATE | COMPARE | TUNE), Field(ge=1)
    ] = None
    tokenizer: Annotated[
        str | None,
        Row(
            "SPEC",
            "The tokenizer for a text file of inputs.",
            SPEC | HUB_NAME | GATE | AT_BASE | COMPARE | TUNE | TRACE,
        ),
    ] = None
    preprocessor: Annotated[
        str | None,
        Row(
            "SPEC",
            "What turns a folder's images into a batch.",
            SPEC | HUB_NAME | GATE | AT_BASE | COMPARE | TUNE | TRACE,
        ),
    ] = None
    column: Annotated[
        str | None,
        Row(
            "NAME",
            "A table's column of text. Default: text, sentence or prompt.",
            GATE | AT_BASE | COMPARE | TUNE | TRACE,
        ),
    ] = None
    label_column: Annotated[
        str | None,
        Row("NAME", "A table's column of labels. Default: label.", GATE | AT_BASE | COMPARE | TUNE | TRACE),
    ] = None
    labels: Annotated[
        Literal["auto", "last", "none"],
        Row(
            "auto|last|none",
            "Whether a tuple's last item is its labels.",
            GATE | AT_BASE | COMPARE | TUNE | TRACE,
        ),
    ] = "auto"
    allow_pickle: Annotated[
        bool, Row("", "Load whole pickled models, which can run any code.", AT_BASE | COMPARE | TUNE | TRACE)
    ] = False

    skip: Annotated[
        tuple[str, ...],
        Row("NAME", "A module, by name or class, to treat as one op.", AT_BASE | COMPARE | TUNE | TRACE),
    ] = ()
    patterns: Annotated[
        tuple[str, ...], Row("PATTERN", "An extra fusion pattern.", COMPARE | TUNE | TRACE, flag="pattern")
    ] = ()
    backend_config: Annotated[
        str | None, Row("SPEC", "A BackendConfig to use in place of the engine's.", SPEC | AT_BASE)
    ] = None
    local_batches: Annotated[
        int | Literal["all"] | None,
        Row(
            "N|all",
            "Batches to spend on local SQNR. Default: 8, and those that stand out.",
            COMPARE | TUNE,
            parse=values.parse_batch_count,
        ),
    ] = None
    blame_batches: Annotated[
        int | None, Row("N", "Batches to spend on blame; 0 turns it off.", COMPARE | TUNE), Field(ge=0)
    ] = None
    suggest: Annotated[
        bool, Row("", "Rebuild once with the worst layers in float, and measure the gain.")
    ] = False
    generate: Annotated[
        int | None,
        Row("N", "Show both models' next N greedy tokens after the first prompts.", ACTION | COMPARE),
        Field(ge=1, le=1024),
    ] = None
    latency: Annotated[bool, Row("", "Time plain calls of what ships. It never gates.", ACTION | COMPARE)] = (
        False
    )
    recipes: Annotated[
        dict[str, str],
        Row(
            "NAME=SPEC",
            "Another way to quantize the same model.",
            SPEC | ACTION | COMPARE | TUNE,
            flag="recipe",
            parse=parse_recipes,
        ),
    ] = {}

    shard: Annotated[
        tuple[int, int] | None,
        Row(
            "I/N",
            "Measure the I-th of N parts of the batches, for `nsreport merge`.",
            GATE | ACTION,
            parse=values.parse_shard,
        ),
    ] = None
    max_memory: Annotated[
        int | None,
        Row(
            "SIZE",
            "The most that nsreport itself may hold, such as 2GB.",
            COMPARE | TUNE,
            parse=values.parse_size,
        ),
    ] = None
    timeout: Annotated[
        float | None, Row("SECONDS", "Stop a worker that runs longer.", TUNE | TRACE), Field(gt=0)
    ] = None
    seed: Annotated[
        int,
        Row("N", "Set before each factory and each pass.", GATE | COMPARE | TUNE | TRACE),
        Field(ge=0, lt=2**32),
    ] = 0
    threads: Annotated[int | None, Row("N", "torch's thread count.", TUNE), Field(ge=1, le=1024)] = None

    out: Annotated[str, Row("DIR", "Where the reports go.", PATH)] = "nsreport-out"
    notes: Annotated[str | None, Row("FILE.md", "Your own text, to add to the report.", PATH)] = None
    templates: Annotated[str | None, Row("DIR", "Templates that override the built-in ones.", PATH)] = None

    def replace(self, **changes: object) -> "Options":
        return Options.model_validate({**vars(self), **changes})

    @property
    def is_partial(self) -> bool:
        """Whether the run is one of several shards."""
        return self.shard is not None and self.shard[1] > 1

    @property
    def is_accepted(self) -> bool:
        """A change cannot accept itself in the configuration."""
        return self.accept_drop and self.at_base().accept_drop

    def at_base(self) -> "Options":
        """These options as the base commit has them."""
        changes = {key: _from_text(key, text) for key, text in self.base_options.items()}
        return self.replace(**changes, base_options={}) if changes else self

    def recorded(self) -> dict[str, JsonValue]:
        """As a report holds them."""
        return self.model_dump(mode="json", exclude={"out"})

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
        row = ROWS[str(info.field_name)]
        if row.parse:
            return None if value is None else row.parse(value)
        if row.kind in (int, float) and isinstance(value, bool):
            raise ValueError("expected a number")
        return values.one_or_many(value) if row.kind is tuple else value

    @field_validator("*")
    @classmethod
    def _check(cls, value: object, info: ValidationInfo) -> object:
        if Mark.COMMAND not in ROWS[str(info.field_name)].marks:
            values.check_text(value)
        if value is not None and (check := ROWS[str(info.field_name)].check):
            check(value)
        return value

    @model_validator(mode="after")
    def _check_combinations(self) -> "Options":
        if self.reference and self.base_ref:
            raise OptionError(
                "`--reference` and `--base-ref` each choose the previous model, so give only one. "
                "To judge against another commit, drop `--reference` and give the float model as "
                "`--baseline`. To judge the candidate against `--baseline`, drop `--base-ref`.",
                "reference",
                "base_ref",
            )
        if self.previous and (self.reference or self.base_ref):
            other = "reference" if self.reference else "base_ref"
            raise OptionError(
                f"`--previous` and `--{other.replace('_', '-')}` each choose the previous model, so give "
                "only one. To judge against a stored report as well, give it as `--anchor`.",
                "previous",
                other,
            )
        if not self.metric and (self.min_metric is not None or self.max_metric_drop is not None):
            raise OptionError(
                "`--min-metric` and `--max-metric-drop` gate a metric. Give `--metric` too.",
                "min_metric",
                "max_metric_drop",
            )
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _explain_problems(cls, given: Any, validate: Callable[[Any], "Options"]) -> "Options":
        try:
            return validate(given)
        except ValidationError as error:
            keys = [str(key) for problem in error.errors() for key in problem["loc"][:1]]
            raise OptionError("\n".join(map(_explain, error.errors())), *keys) from None


ROWS = {key: row_of(key, field) for key, field in Options.model_fields.items()}


def marked(marks: Mark) -> list[str]:
    """The options that have all of these marks."""
    return [key for key, row in ROWS.items() if marks in row.marks]


def _from_text(key: str, text: str) -> object:
    if not text or key not in ROWS:
        return Options.model_fields[key].default if key in ROWS else text
    if ROWS[key].kind is not tuple:
        return text
    with suppress(ValueError):
        if isinstance(value := json.loads(text), list | dict):
            return value
    return (
        text.replace(",", " ").split() if key == "backends" else [line.strip() for line in text.splitlines()]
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
    shown = "as given" if key == "prepare" else shown  # its text may hold a secret
    return f"`{key.replace('_', '-')}` cannot be {shown}: {reason}{stop}"
