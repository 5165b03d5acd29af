"""Signs that the pairing or the shares are wrong. The shares' sum alone cannot show that."""

from nsreport.report.schema import Layer, Measurement
from nsreport.report.sums import sqnr_db
from nsreport.wording import listed

# Float32 arithmetic in another order stays above this; so does half precision when both sides use it.
_FLOAT_NOISE_DB = 60
# A few roundings to bfloat16, which keeps 8 bits, stay above this.
_HALF_NOISE_DB = 35
# An error this small is in the last bits of float32, and adding a part of it to a value does nothing.
_LAST_BITS_DB = 110
_UNEXPLAINED = 0.15
_CANCELLING = -0.5


def doubts_about(measurement: Measurement) -> list[str]:
    """The doubts that arose in measuring, and those that the figures raise now."""
    doubts = list(measurement.observed_doubts)
    layers = measurement.layers
    rounding_apart = {layer.name for layer in layers if layer.rounds_apart}
    # The layer that reads a model's state gets the error of all earlier batches with it.
    if suspects := [
        layer.name
        for layer in layers
        if _has_unearned_error(layer, rounding_apart) and not measurement.keeps_state
    ]:
        doubts.append(
            f"Float layers with equal weights show local error: {listed(suspects)}. Their code or constants "
            "differ, or they carry the error of an op before them that did not pair."
        )
    blame = measurement.blame
    if blame and sqnr_db(blame.signal, blame.error) > _LAST_BITS_DB:
        blame = None
    if blame and (negative := [layer.name for layer in layers if (layer.share or 0) < _CANCELLING]):
        doubts.append(
            f"Large shares cancel: the error of {listed(negative)} undoes that of other layers. A scale "
            "moved from one layer to another does that; read those layers' figures together."
        )
    unexplained = blame.unexplained if blame else None
    if unexplained is not None and abs(unexplained) > _UNEXPLAINED:
        doubts.append(f"The shares do not add up: they explain {1 - unexplained:.0%} of the outputs' error.")
    if missing := [
        layer.name for layer in layers if layer.cumulative.incomparable and layer.local_sqnr_db is not None
    ]:
        doubts.append(
            "Some layers have no cumulative figure, since the models routed rows differently or took other "
            f"paths: {listed(missing)}."
        )
    return doubts


def _has_unearned_error(layer: Layer, rounding_apart: set[str]) -> bool:
    equal_weights = all((weight.sqnr_db or 0) > _FLOAT_NOISE_DB for weight in layer.weights)
    near = {layer.name, *(each.producer for each in layer.inputs)}
    noise_db = _FLOAT_NOISE_DB if near.isdisjoint(rounding_apart) else _HALF_NOISE_DB
    has_error = layer.local_sqnr_db is not None and layer.local_sqnr_db < noise_db
    return has_error and equal_weights and not layer.quantized and layer.kind != "grad"
