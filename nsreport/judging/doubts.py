"""Signs that the pairing or the shares are wrong. The shares' sum alone cannot show that."""

from nsreport.schema import Layer, Measurement
from nsreport.wording import listed

# Float32 arithmetic in another order stays above this; so does half precision when both sides use it.
_FLOAT_NOISE_DB = 60
_UNEXPLAINED = 0.15
_CANCELLING = -0.5

_FLOAT_ERROR = "Float layers with equal weights show local error"
_CANCEL = "Large shares cancel"
_INCOMPLETE = "The shares do not add up"
_REROUTED = "Some layers have no cumulative figure"


def doubts_about(measurement: Measurement) -> list[str]:
    """The doubts that arose in measuring, and those that the figures raise now."""
    derived = (_FLOAT_ERROR, _CANCEL, _INCOMPLETE, _REROUTED)
    doubts = [doubt for doubt in measurement.doubts if not doubt.startswith(derived)]
    layers = measurement.layers
    # The layer that reads a model's state gets the error of all earlier batches with it.
    if suspects := [
        layer.name for layer in layers if _has_unearned_error(layer) and not measurement.keeps_state
    ]:
        doubts.append(
            f"{_FLOAT_ERROR}: {listed(suspects)}. Their code or constants differ, or they carry the error of "
            "an op before them that did not pair."
        )
    if negative := [layer.name for layer in layers if (layer.share or 0) < _CANCELLING]:
        doubts.append(
            f"{_CANCEL}: the error of {listed(negative)} undoes that of other layers. A scale moved from one "
            "layer to another does that; read those layers' figures together."
        )
    unexplained = measurement.blame.unexplained if measurement.blame else None
    if unexplained is not None and abs(unexplained) > _UNEXPLAINED:
        doubts.append(f"{_INCOMPLETE}: they explain {1 - unexplained:.0%} of the outputs' error.")
    if missing := [
        layer.name for layer in layers if layer.cumulative.incomparable and layer.local_sqnr_db is not None
    ]:
        doubts.append(
            f"{_REROUTED}, since the models routed rows differently or took other paths: {listed(missing)}."
        )
    return doubts


def _has_unearned_error(layer: Layer) -> bool:
    equal_weights = all((weight.sqnr_db or 0) > _FLOAT_NOISE_DB for weight in layer.weights)
    has_error = layer.local_sqnr_db is not None and layer.local_sqnr_db < _FLOAT_NOISE_DB
    return has_error and equal_weights and not layer.quantized and layer.kind != "grad"
