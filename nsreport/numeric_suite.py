"""Results in the nested form of PyTorch's Numeric Suite."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from nsreport.api import read_batches
from nsreport.config.options import Options
from nsreport.errors import ComparisonError, ConfigError, did_you_mean
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.matching.layers import Pair
from nsreport.measuring.comparison import Models, open_comparison
from nsreport.measuring.layers.tensor_keeper import Slot, keep_tensors
from nsreport.measuring.loop import Loop
from nsreport.report.schema import Layer
from nsreport.runtimes.torch.engine import use_engine

Results = dict[str, dict[str, dict[str, list[dict[str, Any]]]]]


def numeric_suite_results(
    name_a: str,
    model_a: Callable[..., Any],
    name_b: str,
    model_b: Callable[..., Any],
    inputs: object,
    *,
    keep: Collection[str] = (),
    shadow: bool = False,
    backend: str | None = None,
) -> Results:
    """Layer -> `weight`, `node_input` or `node_output` -> model name -> list of results.

    `model_a` is the reference. `values` is empty except for the layers that `keep` names, by name or glob:
    there it holds the weight, or one tensor for each batch. `model_b`'s results have `comparisons`, one SQNR
    over all the batches: for `node_output` the cumulative one, or with `shadow` the local one.
    """
    if name_a == name_b:
        raise ConfigError(f"Both models are named `{name_a}`. Give them different names.")
    options = Options(local_batches="all" if shadow else 1, blame_batches=0)
    wanted = [keep] if isinstance(keep, str) else keep
    with (
        use_engine(backend) as engine,
        read_batches(inputs, options, model_a) as (batches, _),
        open_comparison(Models(model_a, model_b), Loop(batches, options, engine)) as comparison,
    ):
        (candidate,) = comparison.candidates
        if candidate.layers is None:
            raise ComparisonError(candidate.why_no_layers)
        watcher = candidate.layers.watcher
        pairs = {pair.name: pair for pair in watcher.plan.matching.pairs}
        layers = judge_measurement(comparison.measure()[0], options.seed).layers
        kept = keep_tensors(watcher, comparison.loop, _chosen(layers, wanted), shadow)
    names = (name_a, name_b)
    return {k.name: _layer_results(k, pairs.get(k.name), names, kept, shadow) for k in layers}


def _chosen(layers: Sequence[Layer], wanted: Collection[str]) -> set[str]:
    chosen: set[str] = set()
    names = [layer.name for layer in layers]
    for word in wanted:
        matches = [name for name in names if name == word or fnmatchcase(name, word)]
        if not matches:
            raise ConfigError(f"`keep` names `{word}`, which is no layer.{did_you_mean(word, names)}")
        chosen.update(matches)
    return chosen


def _layer_results(
    layer: Layer, pair: Pair | None, names: tuple[str, str], kept: dict[Slot, list[Tensor]], shadow: bool
) -> dict[str, dict[str, list[dict[str, Any]]]]:
    # (type, number, index of the argument, index within it, producer, SQNR)
    rows = [("weight", n, 0, n, layer.name, each.sqnr_db) for n, each in enumerate(layer.weights)]
    rows += [
        ("node_input", n, each.index_of_arg, each.index_within_arg, each.producer or "input", each.sqnr_db)
        for n, each in enumerate(layer.inputs)
    ]
    rows.append(
        ("node_output", 0, 0, 0, layer.name, layer.local_sqnr_db if shadow else layer.cumulative_sqnr_db)
    )
    chains = (pair.reference.ops, pair.candidate.ops) if pair else ((), ())
    results: defaultdict[str, dict[str, list[dict[str, Any]]]] = defaultdict(
        lambda: {name: [] for name in names}
    )
    for kind, number, index_of_arg, index_within_arg, producer, figure in rows:
        for side, model_name in enumerate(names):
            target = chains[side][0].function if chains[side] else layer.kind
            entry = {
                "type": kind,
                "values": kept.get(Slot(layer.name, kind, number, side), []),
                "prev_node_name": producer,
                "prev_node_target_type": target if kind != "node_input" else "",
                "ref_node_name": layer.name,
                "ref_node_target_type": target,
                "index_of_arg": index_of_arg,
                "index_within_arg": index_within_arg,
                "fqn": layer.scope,
                "qconfig_str": json.dumps(layer.settings.model_dump(exclude_none=True)) if side else "",
            }
            if side:
                comparison = torch.tensor(torch.nan if figure is None else figure)
                entry |= {"comparisons": [comparison], "comparison_fn_name": "sqnr"}
            results[kind][model_name].append(entry)
    return dict(results)
