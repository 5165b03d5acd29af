"""A candidate's outputs against the reference's, from one plain call of each on every batch."""

from collections.abc import Sequence

from nsreport.config.options import MeasuringOptions
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.progress import Progress
from nsreport.report.schema import Measured
from nsreport.runtimes.opening import reference_runner, runner_for
from nsreport.runtimes.runtime import Model


def measure_outputs(
    reference: Model,
    candidate: Model,
    batches: Sequence[Batch],
    options: MeasuringOptions,
    progress: Progress,
) -> Measured:
    with (
        reference_runner(reference, [candidate], None, batches[0], options) as ours,
        runner_for(candidate, "candidate", options, read_parameters(reference)) as theirs,
    ):
        meter = OutputMeter(ours, (ours.start(batches[0]), theirs.start(batches[0])), batches, options)
        for index in range(len(batches)):
            progress("Measuring", index, len(batches))
            batch = batches[index]
            for runner in (ours, theirs):
                runner.before_batch(batches, index)
            meter.add((ours.run_plain(batch, index), theirs.run_plain(batch, index)), batch, index)
        return Measured(samples=meter.samples, batches=meter.batches, outputs=meter.outputs(), layers=[])
