"""Estimates, from the harms, what keeping layers in float would gain, and picks a cheap set."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from nsreport.judging.figures.sizes import FloatCosts
from nsreport.report.ranking import error_parts
from nsreport.report.schema import Layer, Measurement

# No estimate promises more: past it, the errors that the harms round away take over.
_MOST_REMOVED = 0.999
# A layer with no weights still costs speed, as much as this part of the model's bytes.
_LEAST_COST = 1e-3
# An observer that leaves half of the range unused has four times the fitted rounding error.
_OBSERVER_SLACK = 4
_MOST_OF_A_CULPRIT = 0.8

Names = frozenset[str]


class Chooser:
    def __init__(self, measurement: Measurement, excluded: Collection[str] = ()) -> None:
        self._layers = {k.name: k for k in measurement.layers if k.quantized and k.name not in excluded}
        self._groups: defaultdict[str, set[str]] = defaultdict(set)
        self._readers: defaultdict[str, set[str]] = defaultdict(set)
        for layer in self._layers.values():
            self._groups[layer.scale_owner or layer.name].add(layer.name)
            for each in layer.inputs:
                self._readers[each.producer or ""].add(layer.name)
        self._least_cost = _LEAST_COST * max(measurement.coverage.weight_bytes, 1)
        self._float_costs = FloatCosts(measurement.layers)
        self._harms = error_parts(measurement.layers, own=True)
        self._order = {layer.name: position for position, layer in enumerate(measurement.layers)}

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: self._order.get(name, 0))

    def added_bytes(self, names: Names) -> int:
        """Below zero where a quantized copy of a tied weight goes away."""
        return self._float_costs.of(names)

    def gain_db(self, names: Names) -> float:
        return -10 * math.log10(1 - min(self._removed(names), _MOST_REMOVED))

    def for_gain(self, gain_db: float) -> Names:
        """A cheap set that should gain this much, or as much as any can."""
        needed = min(1 - 10 ** (-gain_db / 10), _MOST_REMOVED)
        moves = list(dict.fromkeys(move for name in self._layers for move in self._moves(name)))
        chosen: Names = frozenset()
        finishes: list[Names] = []
        while (removed := self._removed(chosen)) < needed:
            gains = {move: gain for move in moves if (gain := self._gain(chosen, move)) > 0}
            finishes += [chosen | move for move, gain in gains.items() if removed + gain >= needed]
            if not gains:
                break
            chosen |= max(gains, key=lambda move: gains[move] / self._cost(move - chosen))
        cheapest = sorted(finishes, key=self._cost)[:8]
        return min((self.trimmed(each, needed) for each in cheapest), key=self._cost, default=chosen)

    def for_culprits(self, culprits: Iterable[str]) -> Names:
        """For each, the cheapest move that removes most of its error."""
        chosen: Names = frozenset()
        for name in culprits:
            if name in self._layers:
                moves = self._moves(name)
                wanted = _MOST_OF_A_CULPRIT * sum(self._harms[each] for each in self._group(name))
                chosen |= next((move for move in moves if self._removed(move) >= wanted), moves[-1])
        return chosen

    def trimmed(self, names: Names, needed: float) -> Names:
        """Without the dearest groups that are not needed to remove that part of the error."""
        groups = dict.fromkeys(self._group(name) for name in self.in_order(names))
        for group in sorted(groups, key=self._cost, reverse=True):
            if self._removed(names - group) >= needed:
                names -= group
        return names

    def without_spare(self, names: Names, spare_db: float) -> Names:
        """A smaller set that should lose no more than `spare_db`."""
        left = 1 - min(self._removed(names), _MOST_REMOVED)
        return self.trimmed(names, 1 - left * 10 ** (spare_db / 10))

    def known(self, names: Iterable[str]) -> Names:
        return frozenset(name for name in names if name in self._layers)

    def _group(self, name: str) -> Names:
        """Layers that share a scale move together."""
        return frozenset(self._groups[self._layers[name].scale_owner or name])

    def _moves(self, name: str) -> list[Names]:
        group = self._group(name)
        readers = (self._group(reader) for member in group for reader in self._readers[member])
        return [group, group.union(*readers)]

    def _cost(self, names: Names) -> float:
        return max(self.added_bytes(names), 0) + self._least_cost * len(names)

    def _gain(self, chosen: Names, move: Names) -> float:
        joined = chosen | move
        producers = {each.producer for name in move for each in self._layers[name].inputs}
        affected = self.in_order(name for name in (move | producers) if name in joined)
        return sum(self._removed_at(name, joined) - self._removed_at(name, chosen) for name in affected)

    def _removed(self, names: Names) -> float:
        return sum(self._removed_at(name, names) for name in self.in_order(names))

    def _removed_at(self, name: str, names: Names) -> float:
        """A float layer's output is still rounded for each reader that stays quantized."""
        if name not in names:
            return 0
        is_free = self._readers[name] <= names
        return self._harms[name] * (1 if is_free else 1 - _rounding_part(self._layers[name]))


def _rounding_part(layer: Layer) -> float:
    """The part of the layer's error that a fresh observer on its output would make again."""
    sampled = layer.sampled
    if sampled is None or sampled.output is None or not sampled.local_error:
        return 0
    return (
        min(sampled.output.rounding_error, _OBSERVER_SLACK * sampled.output.fitted_error, sampled.local_error)
        / sampled.local_error
    )
