"""Runs a file one operation at a time, so that a listener can read and replace its values."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from nsreport.graph.calls import Call, Listener
from nsreport.graph.ops import Graph, Op
from nsreport.runtimes.onnx.graph.lifting import FileGraph


@dataclass(frozen=True)
class _Deferred:
    """A tensor of a type that NumPy cannot hold. Each step that reads it makes it again."""

    nodes: list[NodeProto]
    given: dict[str, Any]


class Stepper:
    def __init__(self, file: FileGraph) -> None:
        self._file = file
        self._sessions: dict[int, Any] = {}
        self._last_use = {name: at for at, each in enumerate(file.operations) for name in each.inputs}

    def run(self, graph: Graph, feed: Mapping[str, Any], listener: Listener) -> None:
        arrays: dict[str, Any] = {}
        for op, operation in zip(graph.ops, self._file.operations, strict=True):
            given = {name: arrays[name] for name in operation.inputs}
            operands = tuple(self._tensor(name, given[name]) for name in operation.inputs)
            call = Call(
                op.key, op.kinds, op.function, partial(self._again, op, given), operands, {}, op.scope
            )
            listener.before(call)
            made = [feed[operation.name].copy()] if operation.node is None else self._step(op, given)
            results = tuple(map(self._tensor, operation.outputs, made))
            for name, array, tensor in zip(
                operation.outputs, made, listener.after(call, results), strict=True
            ):
                arrays[name] = self._array(name, array, tensor)
            for name in operation.inputs:
                if self._last_use[name] == op.index:
                    arrays.pop(name, None)

    def _again(self, op: Op, given: Mapping[str, Any], *operands: Tensor) -> list[Tensor]:
        """The operation on other operands."""
        operation = self._file.operations[op.index]
        inputs = {
            name: self._array(name, given[name], each)
            for name, each in zip(operation.inputs, operands, strict=True)
        }
        return list(map(self._tensor, operation.outputs, self._step(op, inputs)))

    def _step(self, op: Op, inputs: dict[str, Any]) -> list[Any]:
        file, operation = self._file, self._file.operations[op.index]
        deferred = [each for each in inputs.values() if isinstance(each, _Deferred)]
        given = {name: each for name, each in inputs.items() if not isinstance(each, _Deferred)}
        given |= {name: array for each in deferred for name, array in each.given.items()}
        nodes = [*(node for each in deferred for node in each.nodes), *operation.nodes]
        if file.unfetchable.intersection(operation.outputs):
            return [_Deferred(nodes, given)] * len(operation.outputs)
        if op.index not in self._sessions:
            nodes = [*file.constants.nodes, *nodes]
            self._sessions[op.index] = file.builder.part(nodes, given, operation.outputs)
        made: list[Any] = self._sessions[op.index].run(None, given)
        return made

    def _tensor(self, name: str, array: Any) -> Tensor:
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            return torch.zeros((), dtype=torch.bool)  # it keeps the operands' positions
        return self._file.as_tensor(name, array)

    def _array(self, name: str, original: Any, tensor: Tensor) -> Any:
        grid = self._file.read.get(name)
        if grid and grid.scale and not isinstance(original, _Deferred):
            levels = (tensor / grid.scale).round_().add_(grid.zero_point).nan_to_num_()
            return levels.clamp_(grid.quant_min, grid.quant_max).numpy().astype(original.dtype)
        return tensor.contiguous().numpy() if tensor.is_floating_point() else original
