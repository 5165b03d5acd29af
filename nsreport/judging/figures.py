"""A measurement's figures, made from its sums alone."""

import heapq
import math

from nsreport.judging.bootstrap import interval_of
from nsreport.judging.doubts import doubts_about
from nsreport.schema import Coverage, Layer, Measurement, Output, Sample
from nsreport.sums import figure_db, sqnr_db

_WORST_SAMPLES = 10


def with_figures(measurement: Measurement, seed: int) -> Measurement:
    layers = _with_shares(measurement, [_layer(layer) for layer in measurement.layers])
    blame = measurement.blame
    if blame is not None:
        shares = [layer.own_share for layer in layers if layer.own_share is not None]
        unexplained = round(1 - sum(shares), 4) if shares else None
        blame = blame.model_copy(update={"unexplained": unexplained, "batches": sorted(blame.batches)})
    finished = measurement.model_copy(
        update={
            "outputs": [_output(output, seed) for output in measurement.outputs],
            "layers": layers,
            "blame": blame,
            "coverage": _coverage(measurement),
            "worst_samples": _worst_samples(measurement),
        }
    )
    return finished.model_copy(update={"doubts": doubts_about(finished)})


def _layer(layer: Layer) -> Layer:
    return layer.model_copy(
        update={
            "cumulative_sqnr_db": figure_db(layer.cumulative),
            "local_sqnr_db": figure_db(layer.local),
            "inputs": [each.model_copy(update={"sqnr_db": figure_db(each.sums)}) for each in layer.inputs],
        }
    )


def _with_shares(measurement: Measurement, layers: list[Layer]) -> list[Layer]:
    """Error belongs to the owner of the scale."""
    blame = measurement.blame
    if blame is None or blame.method != "gradient" or not blame.error:
        return [layer.model_copy(update={"share": None, "own_share": None}) for layer in layers]
    own = {layer.name: layer.sampled.blamed_error / blame.error if layer.sampled else 0 for layer in layers}
    charged = dict.fromkeys(own, 0.0)
    for layer in layers:
        charged[layer.scale_owner if layer.scale_owner in own else layer.name] += own[layer.name]
    return [
        layer.model_copy(update={"share": _six(charged[layer.name]), "own_share": _six(own[layer.name])})
        for layer in layers
    ]


def _six(value: float) -> float:
    return float(f"{value:.6g}")


def _output(output: Output, seed: int) -> Output:
    sums, raw = output.sums, output.sums.raw
    figures: dict[str, object] = dict.fromkeys(
        ("centred_sqnr_db", "top1_agreement", "kl", "cosine", "max_error", "interval")
    )
    figures["sqnr_db"] = figure_db(raw)
    if figures["sqnr_db"] is None:
        return output.model_copy(update=figures)
    norms = math.sqrt(raw.signal) * math.sqrt(sums.candidate_energy)
    if norms:
        cosine = (raw.signal + sums.candidate_energy - raw.error) / (2 * norms)
        figures["cosine"] = round(max(-1.0, min(1.0, cosine)), 7)
    figures |= {"max_error": _six(sums.max_error), "interval": interval_of(output, seed)}
    if sums.centred is not None and sums.rows:
        figures |= {
            "centred_sqnr_db": figure_db(sums.centred),
            "top1_agreement": round(sums.agreeing_rows / sums.rows, 6),
            "kl": _six(sums.kl / sums.rows),
        }
    return output.model_copy(update=figures)


def _coverage(measurement: Measurement) -> Coverage:
    layers = measurement.layers
    names = {layer.name for layer in layers}
    ours = [each for each in measurement.unmatched if each.side == "reference" and each.name not in names]
    theirs = [each for each in measurement.unmatched if each.side == "candidate"]
    # A custom module's weights may be unreadable and still be known to be quantized.
    quantized = [
        layer for layer in layers if layer.quantized and (layer.settings.weight or not layer.weights)
    ]
    narrow = [
        layer for layer in quantized if not layer.settings.weight or (layer.settings.weight.bits or 8) <= 8
    ]
    return Coverage(
        layers=len(layers) + len(ours),
        compared_layers=len(layers),
        quantized_layers=sum(layer.quantized for layer in layers),
        weights=sum(each.weight_count for each in layers) + sum(each.weight_count for each in ours),
        compared_weights=sum(layer.weight_count for layer in layers if layer.weights),
        quantized_weights=sum(layer.weight_count for layer in quantized),
        narrow_weights=sum(layer.weight_count for layer in narrow),
        reference_weight_bytes=sum(k.reference_weight_bytes for k in layers)
        + sum(k.weight_bytes for k in ours),
        weight_bytes=sum(each.weight_bytes for each in layers) + sum(each.weight_bytes for each in theirs),
    )


def _worst_samples(measurement: Measurement) -> list[Sample]:
    worst: dict[tuple[int, int], tuple[float, int, int, str]] = {}
    for output in measurement.outputs:
        for batch in output.sums.batches:
            for index, (signal, error) in enumerate(zip(batch.signal, batch.error, strict=True)):
                if batch.per_sample and error:
                    entry = (sqnr_db(signal, error), batch.batch, index, output.name)
                    worst[batch.batch, index] = min(entry, worst.get((batch.batch, index), entry))
    return [
        Sample(sqnr_db=figure, batch=batch, index=index, output=name)
        for figure, batch, index, name in heapq.nsmallest(_WORST_SAMPLES, worst.values())
    ]
