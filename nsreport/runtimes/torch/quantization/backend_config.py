"""Reads torch's BackendConfig. The one place that needs torch.ao.quantization, which is deprecated."""

import importlib
import re
from collections import defaultdict
from typing import Any

from nsreport.errors import ConfigError
from nsreport.graph import kinds
from nsreport.graph.tensors import dtype_name
from nsreport.matching.backend_rules import BackendRules, DtypeRule, TensorRule

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CLASS_NAMES = {
    "ReLU": "relu",
    "ReLU6": "relu6",
    "LeakyReLU": "leaky_relu",
    "PReLU": "prelu",
    "SiLU": "silu",
    "LSTMCell": "lstm_cell",
    "GRUCell": "gru_cell",
    "RNNCell": "rnn_cell",
    "MatchAllNode": "_",
}


def rules_for(engine: str, config: object | None = None) -> BackendRules:
    """The rules of the user's BackendConfig, or of a function that gives one; else the engine's own."""
    if config is not None:
        config = config() if callable(config) else config
        if not hasattr(config, "configs"):
            raise ConfigError(
                f"--backend-config gives a {type(config).__name__}. Name a torch BackendConfig."
            )
        return read_rules(config)
    try:
        importlib.import_module("torch.ao.quantization.backend_config.utils")  # a cold import fails without
        module = importlib.import_module(f"torch.ao.quantization.backend_config.{engine}")
    except (ImportError, AttributeError):  # the package is gone, or the dtypes that it names
        return BackendRules(engine)
    return read_rules(getattr(module, f"get_{engine}_backend_config")())


def read_rules(config: Any) -> BackendRules:
    fusions: dict[str, None] = {}
    dtypes: defaultdict[str, dict[DtypeRule, None]] = defaultdict(dict)
    sharing: set[tuple[str, int | None]] = set()
    fixed_range = set()
    for entry in config.configs:
        text = pattern_text(entry)
        if "(" in text:
            fusions[text] = None
            continue
        dtypes[text].update(dict.fromkeys(map(_dtype_rule, entry.dtype_configs)))
        observers = entry._num_tensor_args_to_observation_type or {None: entry.observation_type}
        sharing |= {(text, count) for count, observer in observers.items() if "SHARE" in observer.name}
        if any(rule.output_dtype_with_constraints.scale_exact_match for rule in entry.dtype_configs):
            fixed_range.add(text)
    return BackendRules(
        config.name or "the backend",
        tuple(fusions),
        {kind: tuple(rules) for kind, rules in dtypes.items()},
        frozenset(sharing),
        frozenset(fixed_range),
    )


def pattern_text(entry: Any) -> str:
    """torch writes a pattern forwards, (conv, relu), or backwards and nested, (relu, (add, conv, any))."""
    if entry.pattern is None:
        return _nested_text(entry._pattern_complex_format)
    first, *rest = entry.pattern if isinstance(entry.pattern, tuple) else (entry.pattern,)
    text = _kind(first)
    for step in rest:
        text = f"{_kind(step)}({text})"
    return text


def _nested_text(pattern: Any) -> str:
    if not isinstance(pattern, tuple):
        return _kind(pattern)
    return f"{_kind(pattern[0])}({', '.join(map(_nested_text, pattern[1:]))})"


def _kind(step: Any) -> str:
    name = step if isinstance(step, str) else step.__name__
    if name in _CLASS_NAMES:
        return _CLASS_NAMES[name]
    return kinds.kinds_of(_WORD_START.sub("_", name).lower())[0]


def _dtype_rule(config: Any) -> DtypeRule:
    def rule(part: str) -> TensorRule:
        limits = getattr(config, f"{part}_dtype_with_constraints")
        dtype = None if limits.dtype is None else dtype_name(limits.dtype)
        return TensorRule(
            dtype, limits.scale_min_lower_bound, limits.quant_min_lower_bound, limits.quant_max_upper_bound
        )

    return DtypeRule(rule("input"), rule("weight"), rule("output"), bool(config.is_dynamic))
