"""Measures a rebuilt model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

from nsreport.errors import ComparisonError, InputError
from nsreport.inputs.batch import Batch
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.measuring.comparison import Detail, Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.repairing.result import Trial
from nsreport.report.schema import Measurement
from nsreport.runtimes.runtime import Model

# Builds the candidate with these layers kept in float.
Rebuild = Callable[[list[str]], Model]

# A search aims this far past the target, so that other batches reach it too.
MARGIN_DB = 0.25
_DETAILS: dict[str, Detail] = {"outputs": "outputs", "layers": "settings", "blame": "layers"}
IGNORED = (
    "The factory ignores `keep_float`: the layers that it was given are still quantized. Apply the list with "
    "`nsreport.keep_float_in_mapping`, `keep_float_in_dynamic`, `keep_float_filter` "
    "or `keep_float_nodes`, after any other setting for those layers."
)


class _Alternate(Sequence[Batch]):
    """Every second batch, read only when it is asked for."""

    def __init__(self, batches: Sequence[Batch], start: int) -> None:
        self._batches, self._indices = batches, range(start, len(batches), 2)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Batch]: ...
    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return self._batches[chosen] if isinstance(chosen, int) else [self._batches[i] for i in chosen]


@dataclass(frozen=True)
class Trials:
    reference: Model
    loop: Loop

    def split(self) -> tuple["Trials", "Trials"]:
        """On the batches to search on, and on those to confirm on."""
        if len(self.loop.batches) < 2:
            raise InputError(
                "`tune` needs two batches or more: it searches on half, and confirms on the rest. "
                "Give more inputs, or a smaller `--batch-size`."
            )
        halves = (replace(self.loop, batches=_Alternate(self.loop.batches, start)) for start in (0, 1))
        return replace(self, loop=next(halves)), replace(self, loop=next(halves))

    def measure(self, candidate: Model, detail: Literal["outputs", "layers", "blame"]) -> Measurement:
        blamed = (self.loop.options.blame_batches or None) if detail == "blame" else 0
        options = self.loop.options.replace(blame_batches=blamed, shard=None, generate=None, latency=False)
        models, loop = Models(self.reference, candidate), replace(self.loop, options=options)
        return judge_measurement(measure_models(models, loop, detail=_DETAILS[detail])[0], options.seed)

    def confirmed(self, trial: Trial, model: Model) -> Trial:
        return trial.replace(held_out_db=gated_db(self.measure(model, "outputs")))

    @property
    def samples(self) -> int:
        return sum(batch.size for batch in self.loop.batches)


def trial_of(name: str, measurement: Measurement, **fields: Any) -> Trial:
    kl = max((output.kl for output in measurement.outputs if output.kl is not None), default=None)
    size = measurement.coverage.weight_bytes
    return Trial(name=name, weight_bytes=size, sqnr_db=gated_db(measurement), kl=kl, **fields)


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
    layers = (layer for layer in measurement.layers if layer.name in names and layer.quantized)
    return [layer.name for layer in layers if layer.settings.weight or not layer.weights]
