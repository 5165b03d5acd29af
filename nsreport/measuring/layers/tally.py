"""The layers' sums over the batches."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Generic

from nsreport.graph.differences import INCOMPARABLE
from nsreport.graph.ops import Key
from nsreport.measuring.layers.inventory import Inventory
from nsreport.measuring.layers.loggers import CumulativeLogger, miscounted
from nsreport.measuring.layers.plan import Plan
from nsreport.report.schema import MeasuredLayer, Sampled, Sums
from nsreport.report.schema.records import R
from nsreport.report.sums import add, scaled


class SampledSums(Generic[R]):
    """Records by name, kept apart for each batch until its weight is known."""

    def __init__(self, takes_all: bool) -> None:
        """Where all batches are taken, all weigh the same."""
        self._takes_all = takes_all
        self._by_batch: defaultdict[int, dict[str, R]] = defaultdict(dict)

    def add(self, index: int, records: Mapping[str, R]) -> None:
        _add_into(self._by_batch[0 if self._takes_all else index], records)

    def names(self) -> set[str]:
        return {name for records in self._by_batch.values() for name in records}

    def total(self, weights: Mapping[int, float]) -> dict[str, R]:
        total: dict[str, R] = {}
        for index, records in sorted(self._by_batch.items()):
            _add_into(total, {name: scaled(each, weights.get(index, 1)) for name, each in records.items()})
        return total


class Tally:
    """The cumulative sums, which cover every batch."""

    def __init__(self) -> None:
        self._cumulative: defaultdict[str, Sums] = defaultdict(Sums)
        self._inputs: defaultdict[tuple[str, int], Sums] = defaultdict(Sums)
        self._first_batch: dict[str, int] = {}
        self._runs: Counter[str] = Counter()
        self._batches = 0

    def add(self, index: int, plan: Plan, logger: CumulativeLogger, path: Sequence[Key]) -> None:
        outputs = trusted(plan, logger.outputs, path)
        self._batches += 1
        self._runs.update(outputs.keys())
        for pair in plan.matching.pairs:
            self._first_batch.setdefault(pair.name, index)
            self._cumulative[pair.name] = add(self._cumulative[pair.name], outputs[pair.name])
            for number, each in enumerate(pair.inputs):
                sums = logger.inputs.get((pair.name, number), INCOMPARABLE)
                if each.is_producers_output and each.producer:
                    sums = outputs[each.producer]
                elif outputs[pair.name] is INCOMPARABLE:
                    sums = INCOMPARABLE
                self._inputs[pair.name, number] = add(self._inputs[pair.name, number], sums)

    def batches_of_rare_layers(self, covered: set[str]) -> list[int]:
        """The first batch of each layer that only some batches run, and that is not among `covered`."""
        rare = (name for name, runs in self._runs.items() if runs < self._batches and name not in covered)
        return sorted({self._first_batch[name] for name in rare})

    def layers(
        self, inventory: Inventory, local: Mapping[str, Sums], sampled: Mapping[str, Sampled]
    ) -> list[MeasuredLayer]:
        return [
            self._layer(inventory.layers[name], local.get(name, Sums()), sampled.get(name))
            for name in inventory.order
        ]

    def _layer(self, layer: MeasuredLayer, local: Sums, sampled: Sampled | None) -> MeasuredLayer:
        name = layer.name
        inputs = [each.replace(sums=self._inputs[name, n]) for n, each in enumerate(layer.inputs)]
        return layer.replace(cumulative=self._cumulative[name], local=local, inputs=inputs, sampled=sampled)


def trusted(plan: Plan, sums: Mapping[str, Sums], path: Sequence[Key]) -> dict[str, Sums]:
    """Every layer's sums; incomparable for those that the pass missed, or may have mistaken."""
    shifted = miscounted(plan.graph, path)
    return {
        pair.name: INCOMPARABLE
        if pair.reference.values[0].key[:2] in shifted
        else sums.get(pair.name, INCOMPARABLE)
        for pair in plan.matching.pairs
    }


def _add_into(total: dict[str, R], records: Mapping[str, R]) -> None:
    for name, record in records.items():
        total[name] = add(total[name], record) if name in total else record
