"""The options of each stage. A stage takes its own class, and so cannot read another's."""

from typing import Literal

from pydantic import JsonValue, field_serializer, model_validator
from typing_extensions import Self

from nsreport.config import values
from nsreport.config.options.checked import CheckedOptions, OptionError
from nsreport.config.options.row import Mark, option

SPEC, HUB_NAME, PATH, COMMAND, GATE, AT_BASE, ACTION, COMPARE, TUNE, TRACE = Mark
# The marks that every option of a kind has.
_BATCHES = GATE | COMPARE | TUNE | TRACE
_ENCODER = _BATCHES | SPEC | HUB_NAME | AT_BASE
_LOADED = SPEC | GATE | AT_BASE | ACTION
_GGUF = GATE | AT_BASE | ACTION | COMPARE | TUNE
_LIMIT = GATE | ACTION | COMPARE


class CommonOptions(CheckedOptions):
    """Those that every stage may read."""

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
    seed: int = option(0, "N", "Set before each factory and each pass.", _BATCHES, ge=0, lt=2**32)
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

    @field_serializer("metric")
    def _record_one_metric_as_text(self, metrics: tuple[str, ...]) -> object:
        return list(metrics) if len(metrics) > 1 else next(iter(metrics), None)


class InputOptions(CommonOptions):
    inputs: str | None = option(
        None, "SPEC", "The batches: an iterable, a factory of one, or a file.", _LOADED | TUNE | TRACE
    )
    batch_size: int | None = option(
        None, "N", "Samples a batch. Larger batches are cut to it.", _BATCHES, ge=1
    )
    max_samples: int | None = option(None, "N", "Use only the first N samples.", GATE | COMPARE | TUNE, ge=1)
    tokenizer: str | None = option(
        None, "SPEC", "The tokenizer for inputs of text. Default: the baseline's own.", _ENCODER
    )
    preprocessor: str | None = option(
        None,
        "SPEC",
        "What turns a folder's images or sounds into a batch. Default: the baseline's own.",
        _ENCODER,
    )
    context: int | None = option(
        None,
        "N",
        "The most tokens in a sample. Default: 512, or the model's if less.",
        _BATCHES | ACTION,
        ge=8,
    )
    column: str | None = option(
        None,
        "NAME",
        "A table's column of text. Default: text, sentence, prompt or messages.",
        _BATCHES | AT_BASE,
    )
    label_column: str | None = option(
        None, "NAME", "A table's column of labels. Default: label.", _BATCHES | AT_BASE
    )
    labels: Literal["auto", "last", "none"] = option(
        "auto", "auto|last|none", "Whether a tuple's last item is its labels.", _BATCHES | AT_BASE
    )
    allow_pickle: bool = option(
        False, "", "Load whole pickled models, which can run any code.", AT_BASE | COMPARE | TUNE | TRACE
    )


class MeasuringOptions(InputOptions):
    logits: bool = option(False, "", "Treat the first output as logits.", GATE | ACTION | COMPARE | TUNE)
    outputs: tuple[str, ...] = option(
        (), "NAME", "An output that counts; all do by default.", GATE | COMPARE | TUNE, flag="output"
    )
    read: dict[str, str] = option(
        {},
        "NAME=ROLE[:AXIS]",
        "What an output holds: values, logits, multilabel, probabilities, "
        "labels, text, detections or embedding; or ignore.",
        GATE | ACTION | COMPARE | TUNE,
        parse=values.parse_roles,
    )
    mask: Literal["auto", "1-keeps", "0-keeps", "none"] = option(
        "auto", "auto|1-keeps|0-keeps|none", "What `attention_mask` means.", GATE | COMPARE | TUNE
    )
    skip: tuple[str, ...] = option(
        (), "NAME", "A module, by name or class, to treat as one op.", AT_BASE | COMPARE | TUNE | TRACE
    )
    patterns: tuple[str, ...] = option(
        (), "PATTERN", "An extra fusion pattern.", COMPARE | TUNE | TRACE, flag="pattern"
    )
    explain: bool = option(False, "", "Measure the layers even if the run passes.", ACTION)
    local_batches: int | Literal["all"] | None = option(
        None,
        "N|all",
        "Batches to spend on local SQNR. Default: 8, and those that stand out.",
        COMPARE | TUNE,
        parse=values.parse_batch_count,
    )
    blame_batches: int | None = option(
        None, "N", "Batches to spend on blame; 0 turns it off.", COMPARE | TUNE, ge=0
    )
    generate: int | None = option(
        None,
        "N",
        "Show both models' next N greedy tokens after the first prompts.",
        ACTION | COMPARE,
        ge=1,
        le=1024,
    )
    latency: bool = option(False, "", "Time plain calls of what ships. It never gates.", ACTION | COMPARE)
    gguf_cache: Literal["f32", "f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"] = option(
        "f16", "TYPE", "The type of llama.cpp's cache: f32, f16, q8_0, q5_1, q5_0, q4_1 or q4_0.", _GGUF
    )
    gguf_weights_only: bool = option(
        False, "", "Judge a GGUF file's weights in PyTorch, without llama.cpp.", _GGUF
    )

    @property
    def asks_for_layers(self) -> bool:
        """A shard cannot know whether the merged run will pass."""
        return bool(self.explain or self.local_batches or self.blame_batches or self.is_partial)


class LimitOptions(CommonOptions):
    min_sqnr: float | None = option(None, "DB", "Fail below this SQNR.", _LIMIT, ge=-200, le=200)
    min_agreement: float | None = option(
        None,
        "X",
        "Fail if a smaller share of the answers agree with the reference's.",
        _LIMIT,
        parse=values.parse_share,
        ge=0,
        le=1,
    )
    max_drop: float = option(2, "DB", "Fail above this drop, and warn above half of it.", _LIMIT, ge=0)
    max_answer_loss: float = option(
        0.02,
        "X",
        "Fail if agreement or accuracy falls by more, beyond chance.",
        _LIMIT,
        parse=values.parse_share,
        ge=0,
        le=1,
    )
    max_drift: float | None = option(
        None, "DB", "Fail above this drop since the anchor. Default: as --max-drop.", GATE | ACTION, ge=0
    )
    max_kl: float | None = option(None, "NATS", "Fail above this mean KL of the logits.", _LIMIT, ge=0)
    max_growth: float | None = option(
        None, "PERCENT", "Fail if the weights' bytes grow by more.", _LIMIT, parse=values.parse_percent, ge=0
    )
    min_metric: float | None = option(None, "VALUE", "Fail if the metric is below this.", _LIMIT)
    max_metric_drop: float | None = option(None, "VALUE", "Fail if the metric drops by more.", _LIMIT, ge=0)
    max_metric_loss: float | None = option(
        None, "VALUE", "Fail if a metric is more than this worse than the reference's.", _LIMIT, ge=0
    )


class ModelOptions(CommonOptions):
    reference: str | None = option(
        None,
        "SPEC",
        "The truth that both baseline and candidate are measured against.",
        SPEC | GATE | ACTION | TUNE,
    )
    baseline: str | None = option(
        None, "SPEC", "The model to compare with: file.py:name, module:name or a file.", _LOADED | TUNE
    )
    candidate: str | None = option(None, "SPEC", "The model under test.", _LOADED | TUNE)
    shipped: str | None = option(
        None, "SPEC", "What really ships. Its outputs are gated, and the candidate gives the layers.", _LOADED
    )
    prepare: str | None = option(
        None,
        "COMMAND",
        "A shell command that writes the model's files. It runs once for each commit.",
        COMMAND | GATE | AT_BASE | ACTION | TUNE | TRACE,
        parse=values.parse_command,
    )
    base_ref: str | None = option(
        None, "REF", "Judge against the same specs at this git commit.", GATE | ACTION, check=values.check_ref
    )
    previous: str | None = option(
        None, "REPORT.json", "Judge against the model in this stored report.", PATH | GATE | ACTION
    )
    anchor: str | None = option(
        None,
        "REF|REPORT.json",
        "Also judge against this older commit or stored report, such as a release.",
        GATE | ACTION,
        check=values.check_ref,
    )
    backends: tuple[str, ...] = option(
        (),
        "NAME",
        "x86, fbgemm, onednn or qnnpack; or x86:avx2.",
        GATE | ACTION | TUNE | TRACE,
        flag="backend",
        check=values.check_backends,
    )
    backend_config: str | None = option(
        None, "SPEC", "A BackendConfig to use in place of the engine's.", SPEC | AT_BASE
    )
    recipes: dict[str, str] = option(
        {},
        "NAME=SPEC",
        "Another way to quantize the same model.",
        SPEC | ACTION | COMPARE | TUNE,
        flag="recipe",
        parse=values.parse_recipes,
    )


class Options(LimitOptions, MeasuringOptions, ModelOptions):
    suggest: bool = option(False, "", "Rebuild once with the worst layers in float, and measure the gain.")
    timeout: float | None = option(None, "SECONDS", "Stop a worker that runs longer.", TUNE | TRACE, gt=0)
    threads: int | None = option(None, "N", "torch's thread count.", TUNE, ge=1, le=1024)
    out: str = option("nsreport-out", "DIR", "Where the reports go.", PATH)
    notes: str | None = option(None, "FILE.md", "Your own text, to add to the report.", PATH)
    templates: str | None = option(None, "DIR", "Templates that override the built-in ones.", PATH)

    def recorded(self) -> dict[str, JsonValue]:
        """As a report holds them."""
        return self.model_dump(mode="json", exclude={"out"})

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
