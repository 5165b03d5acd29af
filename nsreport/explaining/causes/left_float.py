"""Much of the model was not quantized, or float layers sit between quantized ones."""

from collections import Counter

from nsreport.explaining.causes.suspects import Suspects
from nsreport.schema import Finding
from nsreport.tracing.kinds import MATRIX
from nsreport.wording import counted, listed

# Left in float32, this part of the weights outweighs all the rest in int8.
_MUCH = 0.2


def detect(suspects: Suspects) -> list[Finding]:
    matrices = [layer for layer in suspects.measurement.layers if layer.kind in MATRIX and layer.weight_count]
    floats = sorted(
        (layer for layer in matrices if not layer.quantized), key=lambda layer: -layer.weight_count
    )
    part = sum(layer.weight_count for layer in floats) / max(sum(layer.weight_count for layer in matrices), 1)
    if part > _MUCH:
        classes = [name for name, _ in Counter(layer.module_class for layer in floats).most_common() if name]
        evidence = (
            f"{part:.0%} of the weights of convolutions, linears and recurrent layers are still float, in "
        )
        evidence += counted(len(floats), "layer") + (f" of class {listed(classes)}." if classes else ".")
        return [Finding(cause="left-float", layers=[layer.name for layer in floats], evidence=evidence)]
    islands = [
        layer.name for layer in suspects.measurement.layers if layer.float_island and not layer.unsupported
    ]
    if not islands:
        return []
    evidence = f"Values are dequantized for {listed(islands)} and quantized again afterwards."
    return [Finding(cause="left-float", layers=islands, evidence=evidence, variant="island")]
