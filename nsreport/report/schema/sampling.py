"""The batches behind the local figures and the blame."""

from nsreport.report.schema.records import Record


class BatchWeight(Record):
    """What a batch's sums were multiplied by, in the local figures and in the blame."""

    batch: int
    local: float = 1
    blame: float = 1


class Sampling(Record):
    batches: list[int] = []
    """Those that the local pass took. `Blame.batches` are among them."""
    added: list[int] = []
    """Those that were run again after the first phase, for their error or for layers that few batches run."""
    weights: list[BatchWeight] = []
    """A batch that is not listed has the weight 1."""
