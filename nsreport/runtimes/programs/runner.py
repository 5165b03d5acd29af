"""What exported programs have in common: fixed arguments, and state that only loading them again resets."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_leaves, tree_unflatten, treespec_loads

from nsreport.errors import InputError, NsreportError, first_line
from nsreport.graph.nests import tensors_in
from nsreport.graph.tensors import type_of
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import Parameters
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.rejection import rejection
from nsreport.runtimes.runtime import Exported
from nsreport.wording import counted, listed


class ProgramRunner(Runner):
    """It can only be run plain."""

    def __init__(self, model: Exported, role: str, parameters: Parameters) -> None:
        super().__init__(model, role)
        self._positional = parameters.positional
        self._run: Callable[[list[Any]], Any]
        self._has_state = False
        self._next_batch = 0

    @abstractmethod
    def load(self) -> Callable[[list[Any]], Any]:
        """The program in its first state. It takes the flat list of its inputs."""

    @property
    @abstractmethod
    def call_spec(self) -> TreeSpec:
        """The `(args, kwargs)` that it was exported with."""

    @abstractmethod
    def explain(self, inputs: Sequence[Any]) -> str:
        """What to check after the program refused these inputs."""

    def __enter__(self) -> "ProgramRunner":
        self._run = self.load()
        return self

    @property
    def keeps_state(self) -> bool:
        return self._has_state

    def run_plain(self, batch: Batch, index: int) -> Any:
        inputs = self._flat_inputs(batch, index)
        self._next_batch = index + 1
        try:
            return self._run(inputs)
        except NsreportError:
            raise
        except RuntimeError as error:
            types = ", ".join(str(type_of(tensor)) for tensor in tensors_in(inputs))
            why = f" {first_line(error)}\n{self.explain(inputs)}"
            raise rejection(error, self.role, index, types, why) from error

    def start(self, first: Batch) -> Any:
        result, again = self.run_plain(first, 0), self.run_plain(first, 0)
        pairs = zip(tensors_in(result), tensors_in(again), strict=True)
        self._has_state = not all(
            a.shape == b.shape and torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in pairs
        )
        # State that only shows later must not have seen these calls either.
        self._run, self._next_batch = self.load(), 0
        return result

    def before_batch(self, batches: Sequence[Batch], index: int) -> None:
        if index < self._next_batch:
            self._run, self._next_batch = self.load(), 0
        for earlier in range(self._next_batch, index) if self._has_state else ():
            self.run_plain(batches[earlier], earlier)

    def _flat_inputs(self, batch: Batch, index: int) -> list[Any]:
        """In the program's order, whether the batch gives them by position or by name."""
        by_position, by_name = self.call_spec.child(0), self.call_spec.child(1)
        count, keywords = by_position.num_children, list(by_name.context)
        names = [*self._positional, *(f"argument {i}" for i in range(len(self._positional), len(batch.args)))]
        given = dict(zip(names, batch.args, strict=False)) | dict(batch.kwargs)
        order = [*(name for name in names if name in given), *(name for name in given if name not in names)]
        unnamed = [name for name in order if name not in keywords]
        missing = [name for name in keywords if name not in given]
        if missing or len(unnamed) != count:
            takes = counted(count, "positional argument") + (
                f" and {listed(keywords, 8)}" if keywords else ""
            )
            raise InputError(
                f"The {self.role} was exported with {takes}, and batch {index} has {listed(order, 8)}. "
                "Give the inputs that it was exported with, no more and no fewer."
            )
        leaves: list[Any] = tree_leaves([given[name] for name in (*unnamed, *keywords)])
        return leaves


def result_spec(encoded: str) -> TreeSpec | None:
    """None if it names a class that nothing has imported. The outputs then pair by position."""
    try:
        return treespec_loads(encoded)
    except NotImplementedError:
        return None


def nested(outputs: Sequence[Any], spec: TreeSpec | None) -> Any:
    """Buffers and inputs that a program writes to come before its results."""
    return tree_unflatten(outputs[len(outputs) - spec.num_leaves :], spec) if spec else tuple(outputs)
