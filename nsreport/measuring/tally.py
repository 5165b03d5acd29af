"""The layers' sums over the batches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nsreport.graph.ops import Key
from nsreport.measuring.inventory import Inventory
from nsreport.measuring.loggers import CumulativeLogger, miscounted
from nsreport.measuring.plan import Plan
from nsreport.report.schema import (
    MeasuredLayer,
    Sampled,
    Sums,
)
from nsreport.report.sums import add
from nsreport.runtimes.differences import INCOMPARABLE


class Tally:
    def __init__(self) -> None:
        self._cumulative: defaultdict[str, Sums] = defaultdict(Sums)
        self._local: defaultdict[str, Sums] = defaultdict(Sums)
        self._inputs: defaultdict[tuple[str, int], Sums] = defaultdict(Sums)
        self._sampled: dict[str, Sampled] = {}

    def add_cumulative(self, plan: Plan, logger: CumulativeLogger, path: Sequence[Key]) -> None:
        outputs = _trusted(plan, logger.outputs, path)
        for pair in plan.matching.pairs:
            self._cumulative[pair.name] = add(self._cumulative[pair.name], outputs[pair.name])
            for number, each in enumerate(pair.inputs):
                sums = logger.inputs.get((pair.name, number), INCOMPARABLE)
                if each.is_producers_output and each.producer:
                    sums = outputs[each.producer]
                elif outputs[pair.name] is INCOMPARABLE:
                    sums = INCOMPARABLE
                self._inputs[pair.name, number] = add(self._inputs[pair.name, number], sums)

    def add_local(self, plan: Plan, outputs: Mapping[str, Sums], path: Sequence[Key]) -> None:
        for name, sums in _trusted(plan, outputs, path).items():
            self._local[name] = add(self._local[name], sums)

    def add_sampled(self, sampled: Mapping[str, Sampled]) -> None:
        for name, evidence in sampled.items():
            self._sampled[name] = add(self._sampled[name], evidence) if name in self._sampled else evidence

    def layers(self, inventory: Inventory) -> list[MeasuredLayer]:
        return [self._layer(inventory.layers[name]) for name in inventory.order]

    def _layer(self, layer: MeasuredLayer) -> MeasuredLayer:
        name = layer.name
        inputs = [each.replace(sums=self._inputs[name, n]) for n, each in enumerate(layer.inputs)]
        sums = {"cumulative": self._cumulative[name], "local": self._local[name]}
        return layer.replace(**sums, inputs=inputs, sampled=self._sampled.get(name))


def _trusted(plan: Plan, sums: Mapping[str, Sums], path: Sequence[Key]) -> dict[str, Sums]:
    """Every layer's sums; incomparable for those that the pass missed, or may have mistaken."""
    shifted = miscounted(plan.graph, path)
    return {
        pair.name: INCOMPARABLE
        if pair.reference.values[0].key[:2] in shifted
        else sums.get(pair.name, INCOMPARABLE)
        for pair in plan.matching.pairs
    }
