"""Measures a rebuilt model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nsreport.errors import ComparisonError
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.judging.figures.sizes import has_quantized_weights
from nsreport.measuring.comparison import Detail, Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.report.schema import Measurement
from nsreport.runtimes.runtime import Model

# Builds the candidate with these layers kept in float.
Rebuild = Callable[[list[str]], Model]

IGNORED = (
    "The factory ignores `keep_float`: the layers that it was given are still quantized. Apply the list with "
    "`nsreport.keep_float_in_mapping`, `keep_float_in_dynamic`, `keep_float_filter` "
    "or `keep_float_nodes`, after any other setting for those layers."
)


@dataclass(frozen=True)
class Trials:
    reference: Model
    loop: Loop

    def measure(self, candidate: Model, detail: Detail) -> Measurement:
        blamed = (self.loop.options.blame_batches or None) if detail == "layers" else 0
        options = self.loop.options.replace(blame_batches=blamed, shard=None, generate=None, latency=False)
        models, loop = Models(self.reference, candidate), replace(self.loop, options=options)
        return judge_measurement(measure_models(models, loop, detail=detail)[0], options.seed)

    @property
    def samples(self) -> int:
        return sum(batch.size for batch in self.loop.batches)


def gated_db(measurement: Measurement) -> float:
    worst = measurement.worst_output
    if worst is None or worst.gated_db is None:
        raise ComparisonError(
            "The outputs are not finite, so there is no SQNR to improve. `nsreport build` names the first "
            "layer that makes an inf or a NaN."
        )
    return worst.gated_db


def still_quantized(measurement: Measurement, names: Sequence[str]) -> list[str]:
    """Those of `names` that the rebuild did not turn to float. A layer's new input step does not count."""
    return [k.name for k in measurement.layers if k.name in names and has_quantized_weights(k)]
