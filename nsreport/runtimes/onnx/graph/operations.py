"""Groups a file's nodes into operations. Only an integer product takes more than one node."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from onnx import NodeProto

from nsreport.graph.ops import Grid
from nsreport.runtimes.graphs.lifting import Node
from nsreport.runtimes.onnx.graph import operators
from nsreport.runtimes.onnx.graph.constants import Constants
from nsreport.runtimes.onnx.graph.nodes import input_at, inputs_of, outputs_of, readers_in
from nsreport.runtimes.onnx.graph.operators import Triple
from nsreport.runtimes.onnx.sessions import SessionBuilder

DYNAMIC = Grid("uint8", 0, 255)
_DYNAMIC_KERNELS = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


@dataclass(frozen=True)
class Operation(Node):
    node: NodeProto | None = None  # None for an input of the model
    nodes: list[NodeProto] = field(default_factory=list)
    input_grid: Grid | None = None
    bias: str = ""
    # Of an integer product, whose own node has no scales.
    weight_scale: str = ""
    coded_inputs: list[Triple] = field(default_factory=list)


class Grouper:
    def __init__(self, builder: SessionBuilder, constants: Constants, nodes: Sequence[NodeProto]) -> None:
        """`nodes` are those that an input reaches."""
        self._builder, self._constants, self._nodes = builder, constants, nodes
        self._producers = {name: node for node in builder.nodes for name in outputs_of(node)}
        self._readers = readers_in(nodes)

    def operations(self) -> list[Operation]:
        joined = {id(each.nodes[-1]): each for node in self._nodes if (each := self._integer_product(node))}
        inner = {id(node) for each in joined.values() for node in each.nodes}
        needed, operations = set(self._builder.outputs), []
        for node in reversed(self._nodes):
            operation = joined.get(id(node)) or self._single(node)
            # Products share the node that quantizes their input, and something else may read it too.
            if id(node) in joined or id(node) not in inner or needed.intersection(node.output):
                needed.update(operation.inputs)
                operations.append(operation)
        return operations[::-1]

    def _single(self, node: NodeProto) -> Operation:
        return Operation(
            name=node.name or outputs_of(node)[0],
            function=node.op_type,
            kind=operators.kind_of(node),
            inputs=[name for name in inputs_of(node) if name not in self._constants],
            outputs=outputs_of(node),
            node=node,
            nodes=[node],
            input_grid=DYNAMIC if node.op_type in _DYNAMIC_KERNELS else None,
            bias=operators.bias_of(node),
        )

    def _integer_product(self, node: NodeProto) -> Operation | None:
        """With the nodes that quantize its inputs at run time, and those that scale its result."""
        if node.op_type not in ("MatMulInteger", "ConvInteger", "MatMulIntegerToFloat"):
            return None
        single = self._single(node)
        nodes, bias = [node], single.bias
        if node.op_type == "MatMulIntegerToFloat":
            scales, zero_point = [node.input[2], node.input[3]], input_at(node, 4)
        else:
            for op_type in ("Add", "Cast", "Mul"):
                readers = self._readers[nodes[-1].output[0]]
                if [reader.op_type for reader in readers] == [op_type]:
                    nodes += readers
                elif op_type != "Add":
                    return None
            bias = _other_input(nodes[1], node) if len(nodes) == 4 else ""
            both, zero_point = _other_input(nodes[-1], nodes[-2]), input_at(node, 2)
            scales = self._both_scales(node, both)
            if scales and both not in self._constants:
                nodes.insert(0, self._producers[both])
        if not scales:
            return None
        steps = [self._producers.get(name) for name in dict.fromkeys(node.input[:2])]
        dynamic = [step for step in steps if step is not None and step.op_type == "DynamicQuantizeLinear"]
        nodes = [*dynamic, *nodes]
        made = {name for each in nodes for name in each.output}
        read = dict.fromkeys(name for each in nodes for name in inputs_of(each))
        return replace(
            single,
            inputs=[name for name in read if name not in made and name not in self._constants],
            outputs=[*nodes[-1].output],
            nodes=nodes,
            input_grid=DYNAMIC if dynamic else None,
            bias=bias,
            weight_scale=scales[1],
            coded_inputs=[] if dynamic else [(node.input[0], scales[0], zero_point)],
        )

    def _both_scales(self, node: NodeProto, product: str) -> list[str]:
        """The first factor's and the second's, from their product. Empty if they cannot be told."""
        multiplier, step = self._producers.get(product), self._producers.get(node.input[0])
        if multiplier is not None and multiplier.op_type == "Mul":
            return sorted(multiplier.input, key=lambda name: name in self._constants)
        if step is None or step.op_type != "QuantizeLinear":
            return []
        if not (product in self._constants and step.input[1] in self._constants):
            return []
        quotient = self._constants.array(product) / self._constants.array(step.input[1])
        return [step.input[1], self._builder.add_constant(f"{node.output[0]}/scale", quotient.reshape(-1))]


def _other_input(node: NodeProto, producer: NodeProto) -> str:
    return str(next((name for name in node.input if name not in producer.output), ""))
