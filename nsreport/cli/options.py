"""A flag for each field of `Options`. A flag that is not given leaves the configuration's value alone."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from nsreport.config.options import Options

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _value(flag: str, metavar: str, text: str, kind: Any = str) -> Any:
    return click.option(flag, metavar=metavar, help=text, type=kind)


def _repeated(flag: str, field: str, metavar: str, text: str) -> Any:
    return click.option(flag, field, metavar=metavar, multiple=True, help=f"{text} Repeatable.")


def _switch(name: str, text: str) -> Any:
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


_FLAGS = {
    "baseline": _value(
        "--baseline", "SPEC", "The model to compare with: file.py:name, module:name or a file."
    ),
    "candidate": _value("--candidate", "SPEC", "The model under test."),
    "inputs": _value("--inputs", "SPEC", "The batches: an iterable, a factory of one, or a file."),
    "reference": _value(
        "--reference", "SPEC", "The truth that both baseline and candidate are measured against."
    ),
    "base_ref": _value("--base-ref", "REF", "Judge against the same specs at this git commit."),
    "backends": _repeated("--backend", "backends", "NAME", "x86, fbgemm, onednn or qnnpack; or x86:avx2."),
    "logits": _switch("logits", "Treat the first output as logits."),
    "outputs": _repeated("--output", "outputs", "NAME", "An output that counts; all do by default."),
    "read": _repeated(
        "--read",
        "read",
        "NAME=ROLE[:AXIS]",
        "What an output holds: values, logits, multilabel, probabilities or labels; or ignore.",
    ),
    "mask": _value("--mask", "auto|1-keeps|0-keeps|none", "What `attention_mask` means. Default: auto."),
    "min_sqnr": _value("--min-sqnr", "DB", "Fail below this SQNR.", float),
    "max_drop": _value(
        "--max-drop", "DB", "Fail above this drop, and warn above half of it. Default: 2.", float
    ),
    "accept_drop": _switch("accept-drop", "Waive a drop, or a base that cannot be built."),
    "metric": _repeated(
        "--metric", "metric", "SPEC", "Your own metric: a function or a torchmetrics object."
    ),
    "min_metric": _value("--min-metric", "VALUE", "Fail if the metric is below this.", float),
    "max_metric_drop": _value("--max-metric-drop", "VALUE", "Fail if the metric drops by more.", float),
    "max_metric_loss": _value(
        "--max-metric-loss", "VALUE", "Fail if a metric is more than this worse than the reference's.", float
    ),
    "batch_size": _value("--batch-size", "N", "Samples a batch. Larger batches are cut to it.", int),
    "max_samples": _value("--max-samples", "N", "Use only the first N samples.", int),
    "tokenizer": _value("--tokenizer", "SPEC", "The tokenizer for a text file of inputs."),
    "preprocessor": _value("--preprocessor", "SPEC", "What turns a folder's images into a batch."),
    "column": _value("--column", "NAME", "A table's column of text. Default: text, sentence or prompt."),
    "label_column": _value("--label-column", "NAME", "A table's column of labels. Default: label."),
    "labels": _value(
        "--labels", "auto|last|none", "Whether a tuple's last item is its labels. Default: auto."
    ),
    "allow_pickle": _switch("allow-pickle", "Load whole pickled models, which can run any code."),
    "skip": _repeated("--skip", "skip", "NAME", "A module, by name or class, to treat as one op."),
    "patterns": _repeated("--pattern", "patterns", "PATTERN", "An extra fusion pattern."),
    "backend_config": _value("--backend-config", "SPEC", "A BackendConfig to use in place of the engine's."),
    "blame_batches": _value("--blame-batches", "N", "Batches to spend on blame; 0 turns it off.", int),
    "suggest": _switch("suggest", "Rebuild once with the worst layers in float, and measure the gain."),
    "shard": _value("--shard", "I/N", "Measure the I-th of N parts of the batches, for `nsreport merge`."),
    "max_memory": _value("--max-memory", "SIZE", "The most that nsreport itself may hold, such as 2GB."),
    "timeout": _value("--timeout", "SECONDS", "Stop a worker that runs longer.", float),
    "seed": _value("--seed", "N", "Set before each factory and each pass. Default: 0.", int),
    "threads": _value("--threads", "N", "torch's thread count.", int),
    "name": _value("--name", "NAME", "The report's name; each name has a comment of its own."),
    "notes": _value("--notes", "FILE.md", "Your own text, to add to the report."),
    "templates": _value("--templates", "DIR", "Templates that override the built-in ones."),
    "out": _value("--out", "DIR", "Where the reports go. Default: nsreport-out."),
    "config": _value(
        "--config", "FILE", "Default: nsreport.toml or pyproject.toml.", click.Path(path_type=Path)
    ),
}


def option_flags(*fields: str) -> Callable[[_Command], _Command]:
    """Adds the flags of these `Options` fields, or of `config`, to a command; with no names, all."""

    def decorate(command: _Command) -> _Command:
        for field in reversed(fields or list(_FLAGS)):
            command = _FLAGS[field](command)
        return command

    return decorate


def read_options(flags: Mapping[str, Any]) -> "Options":
    """The configuration file's options under the values that click parsed for `option_flags`."""
    from nsreport.config.file import load_options

    given = dict(flags)
    return load_options(given.pop("config", None), given)
