"""Keeps the tensors of a few layers, for users who want to look at them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from torch import Tensor

from nsreport.errors import ConfigError
from nsreport.graph.calls import Call, Listener
from nsreport.graph.ops import Key
from nsreport.graph.tensors import real_tensors, real_values
from nsreport.inputs.batch import Batch
from nsreport.matching.layers import Pair
from nsreport.measuring.layers.loggers import LocalLogger, Probe
from nsreport.measuring.layers.passes import Watcher
from nsreport.measuring.loop import Loop
from nsreport.measuring.weights.pairs import paired_weights
from nsreport.report.schema import Sums


class Slot(NamedTuple):
    layer: str
    kind: str
    number: int
    side: int


Kept = defaultdict[Slot, list[Tensor]]


def keep_tensors(watcher: Watcher, loop: Loop, names: Collection[str], shadow: bool) -> Kept:
    """With `shadow`, the reference's outputs are those that it computes from the candidate's inputs."""
    kept: Kept = defaultdict(list)
    candidate = watcher.candidate
    if names and not candidate.in_torch:
        raise ConfigError("`keep` needs two PyTorch models. Leave it out for a model in another runtime.")

    def keep(batch: Batch, index: int) -> None:
        traces, plan = watcher.describe(batch, index).traces, watcher.plan
        pairs = [pair for pair in plan.matching.pairs if pair.name in names]
        for pair in pairs:
            for number, both in enumerate(paired_weights(pair, traces, candidate)):
                for side, weight in enumerate(both):
                    kept[Slot(pair.name, "weight", number, side)] = [weight]
        plan.run_reference(batch, index, _Keeper(pairs, 0, kept, outputs=not shadow))
        candidate.run(batch, index, _Keeper(pairs, 1, kept, outputs=True), candidate.opaque)
        if shadow:
            log = watcher.tap(batch, index, is_blamed=False).log
            plan.run_reference(batch, index, LocalLogger(plan, log, _ShadowKeeper(names, kept)))

    loop.drive("Keeping tensors", [watcher.plan.reference, candidate], keep, None if names else ())
    return kept


def _copy(tensor: Tensor) -> Tensor:
    return real_values(tensor.detach()).clone()


class _Keeper(Listener):
    def __init__(self, pairs: Sequence[Pair], side: int, kept: Kept, outputs: bool) -> None:
        self._kept = kept
        self._inputs: defaultdict[Key, list[tuple[Slot, int]]] = defaultdict(list)
        self._outputs: defaultdict[Key, list[tuple[Slot, tuple[int, ...]]]] = defaultdict(list)
        for pair in pairs:
            for number, each in enumerate(pair.inputs):
                slot = Slot(pair.name, "node_input", number, side)
                self._inputs[each.ops[side].key].append((slot, each.operands[side].position))
            if outputs:
                value = (pair.reference, pair.candidate)[side].values[0]
                shape = pair.reference.values[0].result.shape
                self._outputs[value.key].append((Slot(pair.name, "node_output", 0, side), shape))

    def before(self, call: Call) -> None:
        for slot, position in self._inputs.get(call.key, ()):
            self._kept[slot].append(_copy(call.tensors()[position]))

    def after(self, call: Call, result: object) -> object:
        for slot, shape in self._outputs.get(call.key, ()):
            self._kept[slot].append(_copy(real_tensors(result)[0]).reshape(shape))
        return result


class _ShadowKeeper(Probe):
    def __init__(self, names: Collection[str], kept: Kept) -> None:
        self._names, self._kept = names, kept

    def layer(
        self, pair: Pair, reference: Sequence[Tensor], candidate: Sequence[Tensor], local: Sums
    ) -> None:
        if pair.name in self._names:
            self._kept[Slot(pair.name, "node_output", 0, 0)].append(_copy(reference[0]))
