"""The model that is watched, where another one ships: its own outputs, and the runtime gap."""

from collections import defaultdict
from collections.abc import Sequence

from nsreport.graph.differences import INCOMPARABLE, compare
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.report.schema import MeasuredTwin, Sums
from nsreport.report.sums import add


class TwinMeter:
    def __init__(self, outputs: OutputMeter) -> None:
        self.outputs = outputs
        self._gaps: defaultdict[str, Sums] = defaultdict(Sums)

    def add_gaps(self, twin: Sequence[OutputPair], shipped: Sequence[OutputPair]) -> None:
        plain = {pair.name: pair for pair in shipped}
        for pair in twin:
            if pair.reading.role != "labels" and pair.name in plain:
                self._gaps[pair.name] = add(self._gaps[pair.name], _gap(pair, plain[pair.name]))

    def measured(self) -> MeasuredTwin:
        return MeasuredTwin(outputs=self.outputs.outputs(), gaps=dict(self._gaps))


def _gap(twin: OutputPair, shipped: OutputPair) -> Sums:
    watched, plain = twin.candidate.values, shipped.candidate.values
    if watched.shape != plain.shape:
        return INCOMPARABLE
    if twin.kept is not None and twin.is_alike:
        kept = twin.kept.expand_as(watched)
        watched, plain = watched[kept], plain[kept]
    return compare(watched, plain, maskable=twin.reading.role == "logits")
