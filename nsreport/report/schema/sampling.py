"""The batches behind the local figures and the blame."""

from typing import Annotated

from nsreport.report.schema.records import Record, first_by, in_batch_order


class BatchWeight(Record):
    """What a batch's sums were multiplied by, in the local figures and in the blame."""

    batch: int
    local: float = 1
    blame: float = 1


class Sampling(Record):
    batches: Annotated[list[int], first_by(int)] = []
    """Those that the local pass took. `Blame.batches` are among them."""
    added: Annotated[list[int], first_by(int)] = []
    """Those that were run again after the first phase, for their error or for layers that few batches run."""
    is_by_error: bool = False
    """The batches were chosen for their error, and the cumulative figures cover only them."""
    weights: Annotated[list[BatchWeight], in_batch_order()] = []
    """A batch that is not listed has the weight 1."""
