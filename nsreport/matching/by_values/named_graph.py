"""All that the linker asks of a runtime's file, beside its trace."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor

from nsreport.graph.ops import Op
from nsreport.graph.weights import StoredWeight
from nsreport.report.schema import Flow


class NamedGraph(Protocol):
    flows: Mapping[str, Flow]

    def inputs_of(self, op: Op) -> Sequence[str]:
        """The tensors' names, by their operands' positions."""

    def outputs_of(self, op: Op) -> Sequence[str]: ...

    def constants_of(self, op: Op) -> list[StoredWeight]:
        """Its constant inputs that stand for real numbers."""

    def as_tensor(self, name: str, array: Any) -> Tensor:
        """The real numbers that a run's array of this tensor stands for."""
