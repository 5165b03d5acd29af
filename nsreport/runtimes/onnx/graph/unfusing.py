"""Spells out the nodes in which ONNX Runtime's optimisers join several layers, so that each can be tapped.

Only the twin is changed, and the runtime gap shows how well it follows the file.
"""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from nsreport.graph import kinds
from nsreport.runtimes.onnx.graph.constants import Constants
from nsreport.runtimes.onnx.graph.nodes import attribute, input_at, inputs_of
from nsreport.runtimes.onnx.graph.operators import kind_of
from nsreport.runtimes.onnx.sessions import SessionBuilder

_CONTRIB = "com.microsoft"
_ACTIVATION_PARAMETERS = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"]}


def unfuse(builder: SessionBuilder, weight_counts: Container[int]) -> None:
    """`weight_counts` has the sizes of the reference's weights, which say whether it joins Q, K and V."""
    constants = Constants(builder)
    used = {*builder.outputs, *(name for node in builder.nodes for name in inputs_of(node))}
    nodes = []
    for node in builder.nodes:
        speller = _Speller(node, builder, constants, used, weight_counts)
        if kind_of(node) in kinds.RECURRENT:
            speller.recurrent()
        elif node.domain == _CONTRIB and node.op_type in _SPELLINGS:
            _SPELLINGS[node.op_type](speller)
        nodes += speller.nodes or [node]
    builder.nodes = nodes


class _Speller:
    """Each new node keeps the name of the one that the file has."""

    def __init__(
        self,
        node: NodeProto,
        builder: SessionBuilder,
        constants: Constants,
        used: Container[str],
        weight_counts: Container[int],
    ) -> None:
        self.nodes: list[NodeProto] = []
        self._node, self._builder, self._constants = node, builder, constants
        self._used, self._weight_counts = used, weight_counts
        self._stem = next(filter(None, node.output))
        self._constants_made = 0

    def recurrent(self) -> None:
        """PyTorch's layer gives its last states too, whether or not anything reads them."""
        node = NodeProto.FromString(self._node.SerializeToString())
        count = 3 if kind_of(node) == "lstm" else 2
        node.output[:] = [self._output(at) or f"{self._stem}/{at}" for at in range(count)]
        self.nodes.append(node)

    def biased_gelu(self) -> None:
        if self._input(1):
            op_type = "Gelu" if self._node.op_type == "BiasGelu" else "FastGelu"
            self._add(op_type, self._add("Add", *self._node.input), out=self._stem, domain=_CONTRIB)

    def skip_norm(self) -> None:
        is_simple = "Simplified" in self._node.op_type
        if self._output(1) in self._used or self._output(2) in self._used:
            return
        value, bias = self._input(0), self._input(3 if is_simple else 4)
        total = self._add(
            "Add", self._add("Add", value, bias) if bias else value, self._input(1), out=self._output(3)
        )
        parameters = self._node.input[2 : 3 if is_simple else 4]
        self._norm(self._node.op_type.removeprefix("Skip"), total, *parameters)

    def embedding_norm(self) -> None:
        is_coded = self._node.op_type.startswith("Q")

        def real(at: int) -> str:
            scale, zero_point = self._input(at + 6), self._input(at + 11)
            return (
                self._add("DequantizeLinear", self._input(at), scale, zero_point)
                if is_coded
                else self._input(at)
            )

        positions = "" if is_coded else self._input(8)
        if not positions:
            length = self._add("Gather", self._add("Shape", self._input(0)), self._constant(1))
            steps = self._add("Range", self._constant(0), length, self._constant(1))
            positions = self._add("Reshape", steps, self._constant([1, -1]))
        total = self._add("Gather", real(2), self._input(0))
        if self._input(1) and self._input(4):
            total = self._add("Add", total, self._add("Gather", real(4), self._input(1)))
        total = self._add("Add", total, self._add("Gather", real(3), positions), out=self._output(2))
        self._norm("LayerNormalization", total, real(5), real(6))
        if self._output(1) in self._used:  # the length of each sample, which only the node itself defines
            lengths = NodeProto.FromString(self._node.SerializeToString())
            lengths.output[:] = [f"{self._stem}/unused", self._output(1)]
            self.nodes.append(lengths)

    def activated(self) -> None:
        """A `FusedConv` or a `FusedGemm`."""
        node, activation = self._node, attribute(self._node, "activation")
        own = {k.name: attribute(node, k.name) for k in node.attribute if not k.name.startswith("activation")}
        given = attribute(node, "activation_params", [])
        named = {name: attribute(node, f"activation_{name}") for name in ("alpha", "beta")}
        named |= dict(zip(_ACTIVATION_PARAMETERS.get(activation, []), given, strict=False))
        if activation not in ("Relu", "Sigmoid", "Tanh", "Clip", *_ACTIVATION_PARAMETERS):
            return
        value = self._add(node.op_type.removeprefix("Fused"), *node.input[:3], **own)
        value = self._add("Add", value, self._input(3)) if self._input(3) else value
        bounds = [self._constant(np.float32(each)) for each in given] if activation == "Clip" else []
        self._add(activation, value, *bounds, out=self._stem, **named)

    def attention(self) -> None:
        node, is_coded = self._node, self._node.op_type == "QAttention"
        mask, past, extra = (self._input(at) for at in ((5, 8, 9) if is_coded else (3, 4, 5)))
        if past or attribute(node, "do_rotary") or self._output(1) in self._used:
            return
        if not all(name in self._constants for name in node.input[1:3]):
            return
        weights = self._constants.array(node.input[1])
        sizes = attribute(node, "qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
        edges = [(sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(3)]
        if weights.size in self._weight_counts and weights.size // 3 not in self._weight_counts:
            joined = self._projection(is_coded, 0, weights.shape[1])
            bounds = [[self._constant([each]) for each in (*edge, -1)] for edge in edges]
            parts = [self._add("Slice", joined, *each) for each in bounds]
        else:
            parts = [self._projection(is_coded, *edge) for edge in edges]
        names = ("num_heads", "unidirectional", "scale", "mask_filter_value")
        settings = {name: attribute(node, name) for name in names}
        self._add("MultiHeadAttention", *parts, "", mask, extra, out=self._stem, domain=_CONTRIB, **settings)

    def _projection(self, is_coded: bool, start: int, stop: int) -> str:
        def columns(at: int) -> str:
            if not self._input(at):
                return ""
            array = self._constants.array(self._input(at))
            return self._constant(array[..., start:stop]) if array.size > 1 else self._input(at)

        if not is_coded:
            return self._add("Add", self._add("MatMul", self._input(0), columns(1)), columns(2))
        factors = self._input(0), columns(1), self._input(3), columns(4), self._input(6), columns(7)
        return self._add("MatMulIntegerToFloat", *factors, columns(2), domain=_CONTRIB)

    def _norm(self, op_type: str, *inputs: str) -> None:
        self._add(op_type, *inputs, out=self._stem, axis=-1, epsilon=attribute(self._node, "epsilon", 1e-12))

    def _add(self, op_type: str, *inputs: str, out: str = "", domain: str = "", **settings: Any) -> str:
        out = out or f"{self._stem}/{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op_type, inputs, [out], self._node.name, domain=domain, **settings)
        )
        return out

    def _constant(self, values: Any) -> str:
        self._constants_made += 1
        array = np.array(values, getattr(values, "dtype", np.int64), order="C")
        return self._builder.add_constant(f"{self._stem}/constant{self._constants_made}", array)

    def _input(self, position: int) -> str:
        return input_at(self._node, position)

    def _output(self, position: int) -> str:
        return self._node.output[position] if position < len(self._node.output) else ""


_SPELLINGS: dict[str, Callable[[_Speller], None]] = {
    "Attention": _Speller.attention,
    "QAttention": _Speller.attention,
    "BiasGelu": _Speller.biased_gelu,
    "FastGelu": _Speller.biased_gelu,
    "EmbedLayerNormalization": _Speller.embedding_norm,
    "QEmbedLayerNormalization": _Speller.embedding_norm,
    "FusedConv": _Speller.activated,
    "FusedGemm": _Speller.activated,
    "SkipLayerNormalization": _Speller.skip_norm,
    "SkipSimplifiedLayerNormalization": _Speller.skip_norm,
}
