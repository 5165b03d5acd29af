"""Joins the measurements of shards into the one that a single run would have given."""

from collections.abc import Sequence
from functools import reduce

from nsreport.ordering import interleave
from nsreport.schema import MOST_FLIPS, Layer, Measurement, Output
from nsreport.sums import add, add_optional


def merge_measurements(parts: Sequence[Measurement]) -> Measurement:
    """The result holds raw sums; `judge` makes its figures."""
    return reduce(_merge, sorted(parts, key=_first_batch))


def _first_batch(part: Measurement) -> float:
    return min((each.batch for output in part.outputs for each in output.sums.batches), default=float("inf"))


def _merge(left: Measurement, right: Measurement) -> Measurement:
    ours, theirs = ({layer.name: layer for layer in part.layers} for part in (left, right))
    layers = [_layer(ours.get(name), theirs.get(name)) for name in interleave(list(ours), list(theirs))]
    unmatched = {(each.name, each.side): each for each in (*left.unmatched, *right.unmatched)}
    accuracy = add_optional(left.accuracy, right.accuracy)
    if accuracy is not None:
        flips = sorted(accuracy.flips, key=lambda flip: flip.batch)[:MOST_FLIPS]
        accuracy = accuracy.model_copy(update={"flips": flips})
    blames = sorted((left.blame, right.blame), key=lambda blame: blame is None or blame.method == "gradient")
    return left.model_copy(
        update={
            "samples": left.samples + right.samples,
            "batches": left.batches + right.batches,
            "outputs": [_output(a, b) for a, b in zip(left.outputs, right.outputs, strict=True)],
            "layers": layers,
            "unmatched": list(unmatched.values()),
            "blame": add_optional(*blames),
            "accuracy": accuracy,
            "metric": add_optional(left.metric, right.metric),
            "batch_dependence": add_optional(left.batch_dependence, right.batch_dependence),
            "notes": list(dict.fromkeys(left.notes + right.notes)),
            "doubts": list(dict.fromkeys(left.doubts + right.doubts)),
        }
    )


def _output(left: Output, right: Output) -> Output:
    sums = add(left.sums, right.sums)
    batches = sorted(sums.batches, key=lambda each: each.batch)
    return left.model_copy(update={"sums": sums.model_copy(update={"batches": batches})})


def _layer(left: Layer | None, right: Layer | None) -> Layer | None:
    if left is None or right is None:
        return left or right
    inputs = [
        ours.model_copy(update={"sums": add(ours.sums, theirs.sums)})
        for ours, theirs in zip(left.inputs, right.inputs, strict=False)
    ]
    return left.model_copy(
        update={
            "cumulative": add(left.cumulative, right.cumulative),
            "local": add(left.local, right.local),
            "sampled": add_optional(left.sampled, right.sampled),
            "inputs": inputs,
        }
    )
