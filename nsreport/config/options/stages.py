"""The options of each stage. A stage takes its own class, and so cannot read another's."""

from typing import Literal

from nsreport.config import values
from nsreport.config.options.common import CommonOptions
from nsreport.config.options.row import (
    ACTION,
    AT_BASE,
    COMMAND,
    COMPARE,
    GATE,
    HUB_NAME,
    PATH,
    SPEC,
    TRACE,
    TUNE,
    option,
)


class InputOptions(CommonOptions):
    inputs: str | None = option(
        None,
        "SPEC",
        "The batches: an iterable, a factory of one, or a file.",
        SPEC | GATE | AT_BASE | ACTION | TUNE | TRACE,
    )
    batch_size: int | None = option(
        None, "N", "Samples a batch. Larger batches are cut to it.", GATE | COMPARE | TUNE | TRACE, ge=1
    )
    max_samples: int | None = option(None, "N", "Use only the first N samples.", GATE | COMPARE | TUNE, ge=1)
    tokenizer: str | None = option(
        None,
        "SPEC",
        "The tokenizer for inputs of text. Default: the baseline's own.",
        SPEC | HUB_NAME | GATE | AT_BASE | COMPARE | TUNE | TRACE,
    )
    preprocessor: str | None = option(
        None,
        "SPEC",
        "What turns a folder's images or sounds into a batch. Default: the baseline's own.",
        SPEC | HUB_NAME | GATE | AT_BASE | COMPARE | TUNE | TRACE,
    )
    context: int | None = option(
        None,
        "N",
        "The most tokens in a sample. Default: 512, or the model's if less.",
        GATE | ACTION | COMPARE | TUNE | TRACE,
        ge=8,
    )
    column: str | None = option(
        None,
        "NAME",
        "A table's column of text. Default: text, sentence, prompt or messages.",
        GATE | AT_BASE | COMPARE | TUNE | TRACE,
    )
    label_column: str | None = option(
        None, "NAME", "A table's column of labels. Default: label.", GATE | AT_BASE | COMPARE | TUNE | TRACE
    )
    labels: Literal["auto", "last", "none"] = option(
        "auto",
        "auto|last|none",
        "Whether a tuple's last item is its labels.",
        GATE | AT_BASE | COMPARE | TUNE | TRACE,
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

    @property
    def asks_for_layers(self) -> bool:
        """A shard cannot know whether the merged run will pass."""
        return bool(self.explain or self.local_batches or self.blame_batches or self.is_partial)

    gguf_cache: Literal["f32", "f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"] = option(
        "f16",
        "TYPE",
        "The type of llama.cpp's cache: f32, f16, q8_0, q5_1, q5_0, q4_1 or q4_0.",
        GATE | AT_BASE | ACTION | COMPARE | TUNE,
    )
    gguf_weights_only: bool = option(
        False,
        "",
        "Judge a GGUF file's weights in PyTorch, without llama.cpp.",
        GATE | AT_BASE | ACTION | COMPARE | TUNE,
    )


class LimitOptions(CommonOptions):
    min_sqnr: float | None = option(
        None, "DB", "Fail below this SQNR.", GATE | ACTION | COMPARE, ge=-200, le=200
    )
    min_agreement: float | None = option(
        None,
        "X",
        "Fail if a smaller share of the answers agree with the reference's.",
        GATE | ACTION | COMPARE,
        parse=values.parse_share,
        ge=0,
        le=1,
    )
    max_drop: float = option(
        2, "DB", "Fail above this drop, and warn above half of it.", GATE | ACTION | COMPARE, ge=0
    )
    max_answer_loss: float = option(
        0.02,
        "X",
        "Fail if agreement or accuracy falls by more, beyond chance.",
        GATE | ACTION | COMPARE,
        parse=values.parse_share,
        ge=0,
        le=1,
    )
    max_drift: float | None = option(
        None, "DB", "Fail above this drop since the anchor. Default: as --max-drop.", GATE | ACTION, ge=0
    )
    max_kl: float | None = option(
        None, "NATS", "Fail above this mean KL of the logits.", GATE | ACTION | COMPARE, ge=0
    )
    max_growth: float | None = option(
        None,
        "PERCENT",
        "Fail if the weights' bytes grow by more.",
        GATE | ACTION | COMPARE,
        parse=values.parse_percent,
        ge=0,
    )
    min_metric: float | None = option(
        None, "VALUE", "Fail if the metric is below this.", GATE | ACTION | COMPARE
    )
    max_metric_drop: float | None = option(
        None, "VALUE", "Fail if the metric drops by more.", GATE | ACTION | COMPARE, ge=0
    )
    max_metric_loss: float | None = option(
        None,
        "VALUE",
        "Fail if a metric is more than this worse than the reference's.",
        GATE | ACTION | COMPARE,
        ge=0,
    )


class ModelOptions(CommonOptions):
    reference: str | None = option(
        None,
        "SPEC",
        "The truth that both baseline and candidate are measured against.",
        SPEC | GATE | ACTION | TUNE,
    )
    baseline: str | None = option(
        None,
        "SPEC",
        "The model to compare with: file.py:name, module:name or a file.",
        SPEC | GATE | AT_BASE | ACTION | TUNE,
    )
    candidate: str | None = option(
        None, "SPEC", "The model under test.", SPEC | GATE | AT_BASE | ACTION | TUNE
    )
    shipped: str | None = option(
        None,
        "SPEC",
        "What really ships. Its outputs are gated, and the candidate gives the layers.",
        SPEC | GATE | AT_BASE | ACTION,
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
