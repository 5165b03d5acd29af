"""Counts weights and their bytes, so that one which several layers read takes its room once."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from torch import nn

from nsreport.graph.tensors import storage_of
from nsreport.graph.weights import StoredWeight
from nsreport.matching.layers import Pair, Stray
from nsreport.measuring.weights.pairs import Weighed


@dataclass(frozen=True)
class LayerSizes:
    """As the fields of a measured layer."""

    weight_count: int
    reference_weight_bytes: int
    weight_bytes: int
    held_bytes: int | None
    tied_to: str | None


class Ledger:
    def __init__(self) -> None:
        self._first_reader: dict[Hashable, str] = {}
        self._names: dict[Hashable, str] = {}

    def add_layer(self, pair: Pair, weighed: Weighed, gains: Sequence[StoredWeight]) -> LayerSizes:
        places = [self._place("reference", weight) for weight in weighed.reference]
        tied_to = next((self._first_reader[place] for place in places if place in self._first_reader), None)
        count, reference_bytes = self._add_reference(pair.name, pair.kind, weighed.reference)
        if not weighed.reference:
            count, _ = self._add_reference(pair.name, None, gains)
        # A packed weight has no name. It is another copy wherever another module holds it.
        module = ("candidate", pair.candidate.ops[0].scope.path if pair.candidate.ops else "", *places)
        packed = held = 0
        if weighed.candidate_bytes != sum(weight.bytes for weight in weighed.candidate):
            packed = held = weighed.candidate_bytes * self._is_new(module, pair.name)
        else:
            for number, weight in enumerate(weighed.candidate):
                place = self._place("candidate", weight) if weight.name else (module, number)
                packed += weight.bytes * self._is_new((place, weight.bytes), pair.name)
                held += weight.held_bytes * self._is_new(place, pair.name)
        return LayerSizes(count, reference_bytes, packed, None if held == packed else held, tied_to)

    def add_stray(self, stray: Stray, weights: Sequence[StoredWeight]) -> tuple[int, int]:
        """The count and the bytes."""
        if stray.side == "reference":
            return self._add_reference(stray.name, None, weights)
        new = [w for w in weights if self._is_new((self._place(stray.side, w), w.bytes), stray.name)]
        return sum(weight.count for weight in new), sum(weight.bytes for weight in new)

    def _add_reference(self, name: str, kind: str | None, weights: Sequence[StoredWeight]) -> tuple[int, int]:
        """An embedding and the head that is tied to it are quantized apart, so both have a count.

        Without a `kind`, a weight that any layer has read has none.
        """
        count = size = 0
        for weight in weights:
            place = self._place("reference", weight)
            is_new = self._is_new(place, name)
            count += weight.count * (self._is_new((place, kind), name) if kind else is_new)
            size += weight.bytes * is_new
        return count, size

    def _place(self, side: str, weight: StoredWeight) -> Hashable:
        tensor, name = weight.tensor, weight.name
        part = tensor.storage_offset(), weight.count
        # Two parameters can be tied through their `.data`.
        if type(tensor) is nn.Parameter or type(tensor._base) is nn.Parameter:
            name = self._names.setdefault((side, storage_of(tensor), part), name)
        return side, name or id(tensor), part

    def _is_new(self, key: Hashable, reader: str) -> bool:
        is_new = key not in self._first_reader
        self._first_reader.setdefault(key, reader)
        return is_new
