"""What the passes need of a reference."""

from abc import abstractmethod
from typing import Any

from nsreport.graph.ops import Key
from nsreport.inputs.batch import Batch
from nsreport.runtimes.interface import Runner, Trace
from nsreport.runtimes.torch.interceptor import Listener, Opaque


class Steppable(Runner):
    """It hands each op to a listener, which may replace the op's result."""

    opaque: Opaque

    @abstractmethod
    def trace(self, batch: Batch, index: int, hidden: Opaque) -> Trace: ...

    @abstractmethod
    def run(
        self, batch: Batch, index: int, listener: Listener, hidden: Opaque
    ) -> tuple[Any, tuple[Key, ...]]:
        """The result, and the path that the model took."""
