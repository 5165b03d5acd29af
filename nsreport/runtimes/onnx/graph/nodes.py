"""Small questions about ONNX nodes."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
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
    made = {name for node in nodes for name in outputs_of(node)}
    waiting = [made.intersection(inputs_of(node)) for node in nodes]
    readers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            readers[name].append(index)
    ready, ordered = [index for index, names in enumerate(waiting) if not names], []
    while ready:
        ordered.append(nodes[heapq.heappop(ready)])
        for name in outputs_of(ordered[-1]):
            for index in readers[name]:
                waiting[index].discard(name)
                if not waiting[index]:
                    heapq.heappush(ready, index)
    return ordered
