"""Opens ONNX Runtime's sessions: on a whole file, or on some of its nodes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx.inliner
import onnxruntime
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from nsreport.errors import SpecError, is_out_of_memory
from nsreport.runtimes.graphs.session import Arrays, Input
from nsreport.runtimes.onnx.file import OnnxFile
from nsreport.runtimes.onnx.graph.nodes import attribute, in_dataflow_order, inputs_of, outputs_of

_UNKNOWN_OP = re.compile(
    r"([\w.]*):(\w+)\(-?\d+\) is not a registered|No Op registered for ()(\w+)|implementation for ()(\w+)\("
)
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ ")


def open_session(file: OnnxFile, proto: ModelProto | None = None, *, optimised: bool = True) -> Any:
    """With the default optimisations, as the model's users get it, and as many threads as torch has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    # Idle threads would spin while the reference runs, and an arena would keep its largest batch for ever.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False
    if file.folder:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(file.folder)
        )
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = (file.proto if proto is None else proto).SerializeToString()
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # its errors share no base class
        if is_out_of_memory(error):
            raise
        raise SpecError(_why_refused(file.name, error)) from error


class OnnxSession:
    holds_cache = False

    def __init__(self, session: Any, file: OnnxFile) -> None:
        self._session, graph = session, file.proto.graph
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs: Sequence[Input] = [
            _input(each, graph) for each in graph.input if each.name not in stored
        ]

    def run(self, feed: Mapping[str, Any], continues: bool = False) -> Arrays:
        names = (each.name for each in self._session.get_outputs())
        return dict(zip(names, self._session.run(None, feed), strict=True))


def _input(declared: ValueInfoProto, graph: GraphProto) -> Input:
    kind = declared.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in kind.shape.dim)
    if shape[3:] and isinstance(shape[3], str):
        shape = (*shape[:3], _head_size(declared.name, graph) or shape[3], *shape[4:])
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type) if kind.elem_type else None
    return Input(declared.name, dtype, shape if kind.HasField("shape") else None)


def _head_size(past: str, graph: GraphProto) -> int:
    """onnxruntime-genai leaves it open in a cache's shape. The attention that reads the cache tells, or 0."""
    readers = (node for node in graph.node if past in node.input and node.op_type.endswith("Attention"))
    for node in readers:
        for each in (each for each in graph.value_info if each.name == node.output[0]):
            widths = [axis.dim_value for axis in each.type.tensor_type.shape.dim]
            return int(widths[2] // attribute(node, "num_heads", 1)) if len(widths) == 3 else 0
    return 0


def plain_words(error: Exception) -> str:
    return " ".join(_STATUS.sub("", str(error)).split())[:600]


def _why_refused(name: str, error: Exception) -> str:
    runtime = f"ONNX Runtime {onnxruntime.__version__}"
    if unknown := _UNKNOWN_OP.search(str(error)):
        op = ".".join(filter(None, unknown.groups()))
        return (
            f"{name} has the op `{op}`, for which {runtime} has no CPU kernel with these types. Export or "
            "quantize without it, or give a function of a batch that runs your own session. "
            f"It says: {plain_words(error)}"
        )
    return f"{name} is refused by {runtime}: {plain_words(error)}"


class SessionBuilder:
    """A file's nodes and initializers, from which other models are put together."""

    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.proto = onnx.inliner.inline_local_functions(file.proto) if file.proto.functions else file.proto
        self.nodes = in_dataflow_order(self.proto.graph.node)
        self.initializers = {tensor.name: tensor for tensor in self.proto.graph.initializer}
        self.inputs = [each for each in self.proto.graph.input if each.name not in self.initializers]
        self.outputs = [each.name for each in self.proto.graph.output]

    def add_constant(self, name: str, values: Any) -> str:
        self.initializers[name] = onnx.numpy_helper.from_array(values, name)
        return name

    def whole(self, taps: Iterable[str], *, optimised: bool, nodes: Sequence[NodeProto] = ()) -> Any:
        """A session on all the nodes, whose outputs are the model's and then these."""
        outputs = [*self.proto.graph.output]
        outputs += [ValueInfoProto(name=name) for name in dict.fromkeys(taps) if name not in self.outputs]
        model = self._model(nodes or self.nodes, self.inputs, outputs)
        model.graph.value_info.extend(self.proto.graph.value_info)
        return open_session(self.file, model, optimised=optimised)

    def part(
        self,
        nodes: Sequence[NodeProto],
        given: Mapping[str, Any],
        outputs: Sequence[str],
        optimised: bool = False,
    ) -> Any:
        """A session on the nodes that lead from values like these to the outputs."""
        wanted, needed = set(outputs), []
        for node in reversed(nodes):
            if wanted.intersection(outputs_of(node)).difference(given):
                needed.append(node)
                wanted.update(inputs_of(node))
        inputs = [_declared(name, value) for name, value in given.items()]
        model = self._model(needed[::-1], inputs, [ValueInfoProto(name=name) for name in outputs])
        return open_session(self.file, model, optimised=optimised)

    def _model(
        self, nodes: Sequence[NodeProto], inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> ModelProto:
        read = dict.fromkeys([*(name for node in nodes for name in inputs_of(node)), *self.outputs])
        # Before version 4, an initializer had to be listed as an input too.
        model = ModelProto(ir_version=max(self.proto.ir_version, 4), opset_import=self.proto.opset_import)
        if all(each.domain != "com.microsoft" for each in model.opset_import):
            model.opset_import.add(domain="com.microsoft", version=1)
        graph = model.graph
        graph.name = "twin"
        graph.node.extend(nodes)
        for number, node in enumerate(graph.node):  # the parts of a fused node share its name
            node.name = f"{node.name}#{number}"
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        graph.initializer.extend(self.initializers[name] for name in read if name in self.initializers)
        graph.sparse_initializer.extend(self.proto.graph.sparse_initializer)
        return model


def _declared(name: str, value: Any) -> ValueInfoProto:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
