"""What either way of pairing gives."""

from dataclasses import dataclass
from typing import Literal, Protocol

from nsreport.graph.ops import Op, Operand
from nsreport.matching.chains import Chain
from nsreport.matching.wiring import Wiring

PairedBy = Literal["scope", "dataflow", "position", "identity", "weights", "values"]
REFERENCE, CANDIDATE = 0, 1


@dataclass(frozen=True, eq=False)
class Link:
    chains: tuple[Chain, Chain]
    paired_by: PairedBy
    operands: tuple[tuple[tuple[Op, Operand], tuple[Op, Operand]], ...] | None = None
    """The inputs that pair, where their values have shown it. Otherwise they pair by their order."""
    rounds_inside: bool = False
    """The candidate quantizes between the ops that spell the layer out."""


class Linked(Protocol):
    """The outcome of pairing, however it was reached."""

    @property
    def wirings(self) -> tuple[Wiring, Wiring]: ...
    @property
    def links(self) -> list[Link]: ...
    @property
    def link_of(self) -> tuple[dict[int, Link], dict[int, Link]]: ...
    @property
    def reasons(self) -> tuple[dict[int, str], dict[int, str]]: ...

    def unpaired(self, side: int) -> list[Op]: ...
