"""Any Python callable as a runtime. It can only be run plain."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from nsreport.inputs.batch import Batch
from nsreport.inputs.seeding import has_drawn
from nsreport.runtimes.interface import SHIPPED, Runner
from nsreport.runtimes.rejection import explaining_rejection
from nsreport.runtimes.torch.first_call import first_call
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.state import replay
from nsreport.runtimes.torch.state.keeper import modules_in, owners_of_state
from nsreport.runtimes.torch.tracing.compiled import compilation, is_compiled
from nsreport.runtimes.torch.tracing.interceptor import without_fast_path

_CACHE_MAKERS = ("generate", "_prepare_cache_for_generation", "prepare_inputs_for_generation")


class CallableRunner(Runner):
    def __init__(self, model: Callable[..., Any], role: str, seed: int) -> None:
        super().__init__(model, role)
        self.subject = TorchModel(model, role, seed)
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
            is_unwatched = self.taps_change_results or self.role == SHIPPED
            return self.subject.call_compiled(batch) if is_unwatched else self.subject.call(batch)

    @property
    def has_own_cache(self) -> bool:
        """A quantized one, or whatever the user's own code gives to `generate`."""
        settings = getattr(self.model, "generation_config", None)
        makers = (getattr(self.model, name, None) for name in _CACHE_MAKERS)
        is_changed = any(each and not each.__module__.startswith("transformers.") for each in makers)
        kind = str(getattr(settings, "cache_implementation", ""))
        return settings is not None and (is_changed or "quant" in kind)

    def run_reseeded(self, first: Batch) -> Any:
        self.subject.seed ^= 1
        try:
            return self.run_plain(first, 0)
        finally:
            self.subject.seed ^= 1

    def time_plain(self, batch: Batch) -> float:
        """The model alone: copying the batch and guarding the model's state are not timed."""
        subject = self.subject
        fast_path = nullcontext() if subject.takes_fast_path else without_fast_path()
        args, kwargs = subject.prepare(batch)
        with (
            explaining_rejection(self.role, batch, 0),
            fast_path,
            subject.in_state(),
            torch.set_grad_enabled(subject.needs_grad),
            compilation(is_on=True),
        ):
            started = time.perf_counter()
            subject.invoke(args, kwargs)
            return time.perf_counter() - started

    @property
    def keeps_state(self) -> bool:
        return self.subject.state.was_changed

    def start(self, first: Batch) -> Any:
        result, doubt = first_call(self.subject, first, self.call_first)
        self.doubts |= dict.fromkeys(filter(None, [doubt]))
        self.may_draw = has_drawn(self.subject.seed)
        # Every shard runs the first batch, so all of them know of the state that it changes.
        self._is_proven_shardable = self.subject.state.changes_at_once
        if self.role != "reference":
            modules = [*self.subject.scopes, *modules_in(owners_of_state(self.model))]
            self.taps_change_results = is_compiled(self.model, modules)
        if self.taps_change_results and self.role != SHIPPED:
            note = "Its compiled outputs are gated, and its layers were watched without compilation."
            self.notes[f"The {self.role} uses `torch.compile`. {note}"] = None
        return result

    def call_first(self, first: Batch) -> Any:
        return self.subject.call(first)

    def before_batch(self, batches: Sequence[Batch], index: int) -> None:
        replay.seek(self.subject, batches, index)

    def after_batch(self, batches: Sequence[Batch], index: int, is_shard: bool) -> None:
        replay.require_restorable(self.subject)
        if is_shard and self.keeps_state and not self._is_proven_shardable:
            self._is_proven_shardable = True
            replay.require_shardable(self.subject, batches, index)

    def finish(self, batches: Sequence[Batch]) -> None:
        self.doubts |= dict.fromkeys(filter(None, [replay.doubt_of_hidden_state(self.subject, batches)]))
