"""What matching gives to measuring."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nsreport.graph.trace import Trace
from nsreport.matching.layers import Matching
from nsreport.report.schema import Flow


class NoLayers(Exception):
    """The candidate's layers cannot be seen or paired. The message is a sentence that says why."""


@dataclass(frozen=True)
class Description:
    """A candidate beside its reference. It holds their weights, so drop it soon."""

    traces: tuple[Trace, Trace]
    matching: Matching
    flow: Flow
    opaque: Mapping[str, str] = field(default_factory=dict)
    """The reference's modules that were traced as one op, with that op's kind."""
