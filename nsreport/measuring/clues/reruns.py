"""Runs the candidate again in another way: without its runtime's optimiser, or one sample at a time."""

from nsreport.errors import NsreportError
from nsreport.graph.nests import map_tensors, tensors_in
from nsreport.graph.tensors import is_sparse
from nsreport.inputs.cutting import take_rows
from nsreport.measuring.layers.passes import BatchRun
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.report.schema import BatchDependence, Optimiser
from nsreport.report.sums import coarse
from nsreport.runtimes.interface import Runner

_PROBED = 3
# If most of the probed samples have this much less error alone, all the others are run alone too.
_SUSPICIOUS = 3
_TWO_BITS = 16


def optimiser_cost(candidate: Runner, run: BatchRun, meter: OutputMeter) -> Optimiser | None:
    try:
        unoptimised = candidate.run_unoptimised(run.batch, run.index)
    except NsreportError:  # some ops have a kernel only once they are rewritten
        return None
    if unoptimised is None:
        return None
    results = candidate.run_plain(run.batch, run.index), unoptimised
    on, off = (meter.peek((run.results[0], each), run.batch) for each in results)
    is_clear = not any(each.incomparable or each.non_finite for each in (on, off))
    return Optimiser(signal=on.signal, on=on.error, off=off.error) if is_clear else None


def batch_dependence(candidate: Runner, run: BatchRun, meter: OutputMeter) -> BatchDependence | None:
    """The batch's error, and what it is with each sample run alone. None if it cannot be taken apart."""
    batch, size = run.batch, run.batch.size
    has_sparse = any(map(is_sparse, tensors_in((batch.args, batch.kwargs, run.results))))
    if size < 2 or batch.is_listed or has_sparse or not meter.weights:
        return None
    probed = range(0, size, max(size // _PROBED, 1))[:_PROBED]
    errors = [_errors(candidate, run, meter, index) for index in probed]
    if sum(each[0] > _SUSPICIOUS * each[1] for each in errors if each) > len(probed) / 2:
        errors += [_errors(candidate, run, meter, index) for index in range(size) if index not in probed]
    if not all(errors):
        return None
    together, alone = (sum(each[side] for each in errors if each) for side in (0, 1))
    # Samples that were not run alone count, and are credited with no gain.
    rest = max(meter.peek(run.results, batch).error - together, 0) if len(errors) < size else 0
    return BatchDependence(
        samples=size,
        together=coarse(together + rest),
        alone=coarse(alone + rest),
        ruined_samples=sum(each[0] > _TWO_BITS * each[1] for each in errors if each),
    )


def _errors(candidate: Runner, run: BatchRun, meter: OutputMeter, index: int) -> tuple[float, float] | None:
    """One sample's, inside its batch and alone."""
    rows, size = slice(index, index + 1), run.batch.size
    single = take_rows(run.batch, rows)
    expected, together = map_tensors(lambda t: t[rows] if t.ndim and len(t) == size else t, run.results)
    try:
        alone = candidate.run_plain(single, run.index)
    except NsreportError:  # a fixed batch size, or a first axis that is not the samples
        return None
    sums = [meter.peek((expected, result), single) for result in (together, alone)]
    return (
        None if any(each.incomparable or each.non_finite for each in sums) else (sums[0].error, sums[1].error)
    )
