"""Much of the model was not quantized, or float layers sit between quantized ones."""

from collections import Counter

from nsreport.graph.kinds import MATRIX
from nsreport.judging.causes.suspects import Suspects
from nsreport.report.schema import Finding, Measurement
from nsreport.wording import counted, listed

# Left in float32, this part of the weights outweighs all the rest in int8.
MUCH = 0.2


def float_part(measurement: Measurement) -> float:
    matrices = [layer for layer in measurement.layers if layer.kind in MATRIX]
    total = sum(layer.weight_count for layer in matrices)
    return sum(layer.weight_count for layer in matrices if not layer.quantized) / max(total, 1)


def detect(suspects: Suspects) -> list[Finding]:
    layers, part = suspects.measurement.layers, float_part(suspects.measurement)
    if part > MUCH:
        floats = [
            layer for layer in layers if layer.kind in MATRIX and layer.weight_count and not layer.quantized
        ]
        floats.sort(key=lambda layer: -layer.weight_count)
        classes = [name for name, _ in Counter(layer.module_class for layer in floats).most_common() if name]
        evidence = (
            f"{part:.0%} of the weights of convolutions, linears and recurrent layers are still float, in "
        )
        evidence += counted(len(floats), "layer") + (f" of class {listed(classes)}." if classes else ".")
        return [Finding(cause="left-float", layers=[layer.name for layer in floats], evidence=evidence)]
    islands = [layer.name for layer in layers if layer.float_island]
    if not islands:
        return []
    evidence = f"Values are dequantized for {listed(islands)} and quantized again afterwards."
    return [Finding(cause="left-float", layers=islands, evidence=evidence, variant="island")]
