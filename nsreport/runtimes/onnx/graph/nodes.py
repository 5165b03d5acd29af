"""Small questions about ONNX nodes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from typing import Any

from onnx import NodeProto, TensorProto, helper


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)
    return found.decode() if isinstance(found, bytes) else found


def type_name(data_type: int) -> str:
    """Of a type that holds levels, as NumPy has it: `int4`, `float8_e4m3fn`."""
    return re.sub(r"(?<=\d)e", "_e", TensorProto.DataType.Name(data_type).lower(), count=1)


def input_at(node: NodeProto, position: int) -> str:
    """Empty for an optional input that is left out."""
    return node.input[position] if position < len(node.input) else ""


def inputs_of(node: NodeProto) -> list[str]:
    """With the outer tensors that its branches or its body read."""
    names = [name for name in node.input if name]
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own |= {name for inner in graph.node for name in inner.output}
        read = [*(name for inner in graph.node for name in inputs_of(inner)), *(o.name for o in graph.output)]
        names += [name for name in dict.fromkeys(read) if name not in own]
    return names


def outputs_of(node: NodeProto) -> list[str]:
    return [name for name in node.output if name]


def readers_in(nodes: Iterable[NodeProto]) -> defaultdict[str, list[NodeProto]]:
    readers = defaultdict(list)
    for node in nodes:
        for name in dict.fromkeys(inputs_of(node)):
            readers[name].append(node)
    return readers


def in_dataflow_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """As near to the file's order as can be. Converters append nodes wherever they like."""
    producers = {name: index for index, node in enumerate(nodes) for name in outputs_of(node)}
    sources = ([producers[name] for name in inputs_of(node) if name in producers] for node in nodes)
    sorter, ready, ordered = TopologicalSorter(dict(enumerate(sources))), list[int](), []
    sorter.prepare()
    while ready := sorted([*ready, *sorter.get_ready()]):
        ordered.append(nodes[ready[0]])
        sorter.done(ready.pop(0))
    return ordered
