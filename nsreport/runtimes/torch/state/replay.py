"""Brings a model to the state that plain calls on the earlier batches leave."""

from collections.abc import Sequence
from typing import Any

from nsreport.errors import ComparisonError
from nsreport.inputs.batch import Batch
from nsreport.runtimes.rejection import explaining_rejection
from nsreport.runtimes.torch.first_call import few_values, first_difference
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.tracing.interceptor import without_fast_path


def seek(subject: TorchModel, batches: Sequence[Batch], index: int) -> None:
    """Every call that follows starts from the state before this batch. A stateless model is not called."""
    state = subject.state
    if index < state.position:
        state.rewind()
    while state.position < index:
        if state.must_replay:
            _call(subject, batches, state.position, keep_state=True)
        state.step()


def doubt_of_hidden_state(subject: TorchModel, batches: Sequence[Batch]) -> str | None:
    """Runs the first batch once more, after all the others: state out of our reach may show only late."""
    if subject.first_values is None or len(batches) < 2:
        return None
    seek(subject, batches, 0)
    with explaining_rejection(subject.role, batches[0], 0):
        difference = first_difference(subject.first_values, few_values(subject.call(batches[0])))
    if difference is None:
        return None
    return (
        f"The {subject.role}'s `{difference[0]}` for the first batch changed during the run: the model keeps "
        "state where nsreport cannot restore it, as in a global or a closure, so the figures are not those "
        "of plain calls in order. Keep the state in attributes of the model."
    )


def require_restorable(subject: TorchModel) -> None:
    if subject.state.was_lost:
        raise ComparisonError(
            f"The {subject.role} wrote to one of its large tensors in a way that nsreport could not see in "
            "time to copy it, so its batches cannot be run again from the same state. Write to it with "
            "torch's own in-place ops, or give the state as an input."
        )


def require_shardable(subject: TorchModel, batches: Sequence[Batch], changed_at: int) -> None:
    """Other shards skip the batch that first changed the state: harmless only if it is a mere cache."""
    later = range(changed_at + 1, len(batches))
    in_order = TorchModel(subject.model, subject.role, subject.seed)
    in_order.input_dtype, in_order.needs_grad = subject.input_dtype, subject.needs_grad
    with in_order:
        _call(in_order, batches, changed_at, keep_state=True)
        for index in later:
            skipping = _call(subject, batches, index)
            if first_difference(_call(in_order, batches, index, keep_state=True), skipping):
                raise ComparisonError(
                    f"The {subject.role} keeps state that batch {changed_at} changes and the first batch "
                    "does not, so the shards that skip that batch would get wrong figures. Run it without "
                    "`--shard`."
                )


def _call(subject: TorchModel, batches: Sequence[Batch], index: int, *, keep_state: bool = False) -> Any:
    batch = batches[index]
    with explaining_rejection(subject.role, batch, index), without_fast_path():
        return subject.call(batch, keep_state=keep_state)
