"""What the passes follow: the pairs of layers, by the op at which each pass meets them."""

from collections import Counter, defaultdict
from typing import Any

from nsreport.graph.calls import Listener
from nsreport.graph.ops import Key
from nsreport.inputs.batch import Batch
from nsreport.matching.description import Description
from nsreport.matching.layers import InputPair, Pair
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.torch.model import TorchModel


class Plan:
    """It holds no weights and no activations."""

    def __init__(self, reference: Runner, description: Description) -> None:
        self.reference, self.opaque, self.matching = reference, description.opaque, description.matching
        self.graph = description.traces[0].graph
        self.logged_outputs: Counter[Key] = Counter()  # by how many of the reference's ops each is used
        self.logged_inputs: defaultdict[Key, set[int]] = defaultdict(set)
        self.outputs: defaultdict[Key, list[Pair]] = defaultdict(list)
        self.inputs: defaultdict[Key, list[tuple[Pair, int, InputPair]]] = defaultdict(list)
        for pair in self.matching.pairs:
            self.logged_outputs[pair.candidate.values[0].key] += len(pair.reference.values)
            for op in pair.reference.values:
                self.outputs[op.key].append(pair)
            for number, operand in enumerate(pair.inputs):
                if not operand.is_producers_output:
                    self.logged_inputs[operand.ops[1].key].add(operand.operands[1].position)
                    self.inputs[operand.ops[0].key].append((pair, number, operand))
        in_reference, in_candidate = (
            [op.key for op in traced.graph.ops if op.routes] for traced in description.traces
        )
        self.routers = dict(zip(in_reference, in_candidate, strict=False))
        self.logged_routers = set(in_candidate)

    @property
    def subject(self) -> TorchModel:
        """The PyTorch model, which only a pass that takes gradients needs."""
        assert self.reference.in_torch is not None
        return self.reference.in_torch

    def run_reference(self, batch: Batch, index: int, listener: Listener) -> tuple[Any, tuple[Key, ...]]:
        return self.reference.run(batch, index, listener, self.opaque)
