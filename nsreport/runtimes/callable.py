"""Any Python callable as a runtime. It can only be run plain."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from nsreport.inputs.batch import Batch
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.rejection import explaining_rejection
from nsreport.runtimes.torch import replay
from nsreport.runtimes.torch.first_call import first_call
from nsreport.runtimes.torch.interceptor import without_fast_path
from nsreport.runtimes.torch.subject import Model, Subject


class CallableRunner(Runner):
    def __init__(self, model: Model, role: str, seed: int) -> None:
        super().__init__(model, role)
        self.subject = Subject(model, role, seed)
        self.notes = self.subject.notes
        self._is_proven_shardable = False

    def __enter__(self) -> "CallableRunner":
        self.subject.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.subject.__exit__(*error)

    def run_plain(self, batch: Batch, index: int) -> Any:
        fast_path = nullcontext() if self.subject.takes_fast_path else without_fast_path()
        with explaining_rejection(self.role, batch, index), fast_path:
            return self.subject.call(batch)

    @property
    def keeps_state(self) -> bool:
        return self.subject.state.was_changed

    def start(self, first: Batch) -> Any:
        result, doubt = first_call(self.subject, first)
        self.doubts |= dict.fromkeys(filter(None, [doubt]))
        # Every shard runs the first batch, so all of them know of the state that it changes.
        self._is_proven_shardable = self.subject.state.changes_at_once
        return result

    def before_batch(self, batches: Sequence[Batch], index: int) -> None:
        replay.seek(self.subject, batches, index)

    def after_batch(self, batches: Sequence[Batch], index: int, is_shard: bool) -> None:
        replay.require_restorable(self.subject)
        if is_shard and self.keeps_state and not self._is_proven_shardable:
            self._is_proven_shardable = True
            replay.require_shardable(self.subject, batches, index)

    def finish(self, batches: Sequence[Batch]) -> None:
        self.doubts |= dict.fromkeys(filter(None, [replay.doubt_of_hidden_state(self.subject, batches)]))
