"""A measurement's figures, made from its sums alone."""

import heapq

from nsreport.judging.chance import sign_test
from nsreport.judging.doubts import doubts_about
from nsreport.judging.output_figures import with_output_figures
from nsreport.report.schema import Accuracy, Coverage, Layer, Measurement, Metric, Sample
from nsreport.report.sums import figure_db, significant, sqnr_db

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
            "outputs": [with_output_figures(output, seed) for output in measurement.outputs],
            "layers": layers,
            "blame": blame,
            "coverage": _coverage(measurement),
            "worst_samples": _worst_samples(measurement),
            "accuracy": measurement.accuracy and _with_mcnemar(measurement.accuracy),
            "metric": _first_metric(measurement),
        }
    )
    return finished.model_copy(
        update={"doubts": doubts_about(finished), "sample_names": _shown_names(finished)}
    )


def _with_mcnemar(accuracy: Accuracy) -> Accuracy:
    if accuracy.right_to_wrong is None or accuracy.wrong_to_right is None:
        return accuracy
    return accuracy.model_copy(
        update={"mcnemar_p": sign_test(accuracy.right_to_wrong, accuracy.wrong_to_right)}
    )


def _first_metric(measurement: Measurement) -> Metric | None:
    for score in measurement.metrics[:1]:
        count = measurement.samples
        totals = {"reference_total": score.reference * count, "candidate_total": score.candidate * count}
        return score.totals or Metric(name=score.name, samples=count, **totals)
    return None


def _shown_names(measurement: Measurement) -> dict[str, str]:
    """The rest of the user's texts stay out of the report."""
    differences = [each for o in measurement.outputs if o.sums.labels for each in o.sums.labels.first]
    flips = measurement.accuracy.flips if measurement.accuracy else []
    places = [
        (each.batch, each.index)
        for group in (measurement.worst_samples, flips, differences)
        for each in group
    ]
    keys = (f"{batch}:{index}" for batch, index in places)
    return {key: measurement.sample_names[key] for key in keys if key in measurement.sample_names}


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
        layer.model_copy(
            update={"share": significant(charged[layer.name]), "own_share": significant(own[layer.name])}
        )
        for layer in layers
    ]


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
        for batch in output.sums.batches if output.has_sqnr else ():
            for index, (signal, error) in enumerate(zip(batch.signal, batch.error, strict=True)):
                if batch.per_sample and error:
                    entry = (sqnr_db(signal, error), batch.batch, index, output.name)
                    worst[batch.batch, index] = min(entry, worst.get((batch.batch, index), entry))
    return [
        Sample(sqnr_db=figure, batch=batch, index=index, output=name)
        for figure, batch, index, name in heapq.nsmallest(_WORST_SAMPLES, worst.values())
    ]
