"""Whether a sample's result depends on the rest of its batch, as a scale chosen at run time makes it."""

from typing import Any

from nsreport.errors import NsreportError
from nsreport.inputs.batch import Batch
from nsreport.inputs.nests import map_tensors, tensors_in
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.passes import BatchRun
from nsreport.report.schema import BatchDependence
from nsreport.report.sums import coarse
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.tensors import is_sparse

_SAMPLES = 3


def batch_dependence(candidate: Runner, run: BatchRun, meter: OutputMeter) -> BatchDependence | None:
    """Runs a few samples alone. None if the batch cannot be taken apart."""
    batch, results, size = run.batch, run.results, run.batch.size
    has_sparse = any(map(is_sparse, tensors_in((batch.args, batch.kwargs, results))))
    if size < 2 or has_sparse or not meter.weights:
        return None
    totals = [0.0, 0.0]
    chosen = range(0, size, max(size // _SAMPLES, 1))[:_SAMPLES]
    for index in chosen:
        args, kwargs, ours, together = _sample((batch.args, batch.kwargs, *results), index, size)
        single = Batch(args, kwargs)
        try:
            alone = candidate.run_plain(single, run.index)
        except NsreportError:  # a fixed batch size, or a first axis that is not the samples
            return None
        for position, theirs in enumerate((together, alone)):
            gated = meter.peek((ours, theirs), single)
            if gated.incomparable or gated.non_finite or not gated.signal:
                return None
            totals[position] += gated.error / gated.signal
    return BatchDependence(samples=len(chosen), together=coarse(totals[0]), alone=coarse(totals[1]))


def _sample(value: Any, index: int, size: int) -> Any:
    return map_tensors(lambda t: t[index : index + 1] if t.ndim and len(t) == size else t, value)
