"""An exporter's files as the one flat graph that a first step runs."""

from collections.abc import Callable, Mapping

import onnx.inliner
from onnx import GraphProto, ModelProto, helper

from nsreport.runtimes.graphs.decoders import CACHE_SWITCH, ENCODED
from nsreport.runtimes.onnx.file import OnnxFile, in_one_folder
from nsreport.runtimes.onnx.graph.nodes import attribute


def first_step(main: OnnxFile, encoder: OnnxFile | None, wires: Mapping[str, str]) -> OnnxFile:
    if encoder is None and all(each.name != CACHE_SWITCH for each in main.proto.graph.input):
        return main
    model = _copy(main)
    graph = model.graph
    _take_first_branch(graph)
    if encoder is None:
        return OnnxFile(main.name, model, main.folder)
    before = _copy(encoder)
    folder = in_one_folder([(model, main.folder), (before, encoder.folder)])
    ends = {each.name: wires.get(each.name, each.name) for each in (*graph.input, *graph.output)}
    _rename(graph, lambda name: ends.get(name, f"decoder/{name}"))
    encoded = before.graph.output[0].name
    _rename(before.graph, lambda name: ENCODED if name == encoded else name)
    given = {ENCODED, *(each.name for each in before.graph.input)}
    inputs = [*before.graph.input, *(each for each in graph.input if each.name not in given)]
    nodes = [*before.graph.node, *graph.node]
    for field, values in (("input", inputs), ("node", nodes)):
        graph.ClearField(field)
        getattr(graph, field).extend(values)
    graph.output.append(before.graph.output[0])
    graph.initializer.extend(before.graph.initializer)
    domains = {each.domain for each in model.opset_import}
    model.opset_import.extend(each for each in before.opset_import if each.domain not in domains)
    return OnnxFile(main.name, model, folder)


def _copy(file: OnnxFile) -> ModelProto:
    if file.proto.functions:
        return onnx.inliner.inline_local_functions(file.proto)
    model = ModelProto()
    model.CopyFrom(file.proto)
    return model


def _take_first_branch(graph: GraphProto) -> None:
    """A merged decoder is an `If`, whose other branch reads the cache."""
    for node in [each for each in graph.node if each.op_type == "If" and each.input[0] == CACHE_SWITCH]:
        branch = attribute(node, "else_branch")
        ends = zip((each.name for each in branch.output), node.output, strict=True)
        graph.node.extend(branch.node)
        graph.node.extend(
            helper.make_node("Identity", [inner], [outer]) for inner, outer in ends if inner != outer
        )
        graph.initializer.extend(branch.initializer)
        graph.node.remove(node)


def _rename(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    for each in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        each.name = new_name(each.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and new_name(name) for name in names]
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            _rename(inner, new_name)
