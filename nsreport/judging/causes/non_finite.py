"""The first layer that makes an inf or a NaN."""

from nsreport.judging.causes.suspects import Suspects
from nsreport.report.schema import Finding
from nsreport.wording import counted


def detect(suspects: Suspects) -> list[Finding]:
    layer = next((layer for layer in suspects if layer.cumulative.non_finite), None)
    if layer is None:
        return []
    values = counted(layer.cumulative.non_finite, "inf or NaN value")
    evidence = f"`{layer.name}` is the first layer to give {values} where the reference is finite."
    return [Finding(cause="non-finite", layers=[layer.name], evidence=evidence)]
