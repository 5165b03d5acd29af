"""Joins the measurements of shards into the one that a single run would have given."""

from collections.abc import Sequence
from functools import reduce

from nsreport.errors import ReportError
from nsreport.report.ordering import interleave
from nsreport.report.schema import (
    Measured,
    MeasuredLayer,
    MeasuredOutput,
    MeasuredRecipe,
    MeasuredTwin,
    Sampling,
)
from nsreport.report.sums import add, add_optional, add_scores


def merge_measurements(parts: Sequence[Measured]) -> Measured:
    """The result holds raw sums; `judge` makes its figures."""
    return reduce(_merge, sorted(parts, key=_first_batch))


def _first_batch(part: Measured) -> float:
    return min((each.batch for output in part.outputs for each in output.sums.batches), default=float("inf"))


def _merge(left: Measured, right: Measured) -> Measured:
    ours, theirs = ({layer.name: layer for layer in part.layers} for part in (left, right))
    layers = [_layer(ours.get(name), theirs.get(name)) for name in interleave(list(ours), list(theirs))]
    unmatched = {(each.name, each.side): each for each in (*left.unmatched, *right.unmatched)}
    skipped = {each.name: each for each in (*left.skipped_outputs, *right.skipped_outputs)}
    blames = sorted((left.blame, right.blame), key=lambda blame: blame is None or blame.method == "gradient")
    return left.replace(
        samples=left.samples + right.samples,
        batches=left.batches + right.batches,
        outputs=_outputs(left.outputs, right.outputs),
        twin=_twin(left.twin, right.twin) if left.twin and right.twin else None,
        skipped_outputs=list(skipped.values()),
        sample_names=left.sample_names | right.sample_names,
        layers=layers,
        keeps_state=left.keeps_state or right.keeps_state,
        unmatched=list(unmatched.values()),
        sampling=_sampling(left.sampling, right.sampling) if left.sampling and right.sampling else None,
        blame=add_optional(*blames),
        accuracy=add_optional(left.accuracy, right.accuracy),
        recipes=[_recipe(*both) for both in zip(left.recipes, right.recipes, strict=True)],
        metrics=add_scores(left.metrics, right.metrics),
        batch_dependence=add_optional(left.batch_dependence, right.batch_dependence),
        notes=list(dict.fromkeys(left.notes + right.notes)),
        observed_doubts=list(dict.fromkeys(left.observed_doubts + right.observed_doubts)),
    )


def _sampling(left: Sampling, right: Sampling) -> Sampling:
    both = add(left, right)
    weights = sorted(both.weights, key=lambda each: each.batch)
    return Sampling(batches=sorted(both.batches), added=sorted(both.added), weights=weights)


def _outputs(left: Sequence[MeasuredOutput], right: Sequence[MeasuredOutput]) -> list[MeasuredOutput | None]:
    ours, theirs = ({output.name: output for output in side} for side in (left, right))
    return [_output(ours.get(name), theirs.get(name)) for name in ours | theirs]


def _twin(left: MeasuredTwin, right: MeasuredTwin) -> MeasuredTwin:
    gaps = {name: add_optional(left.gaps.get(name), right.gaps.get(name)) for name in left.gaps | right.gaps}
    return left.replace(outputs=_outputs(left.outputs, right.outputs), gaps=gaps)


def _output(left: MeasuredOutput | None, right: MeasuredOutput | None) -> MeasuredOutput | None:
    if left is None or right is None:
        return left or right
    if left.reading != right.reading:
        raise ReportError(f"The shards read `{left.name}` in two ways. Declare `--read {left.name}=ROLE`.")
    sums = add(left.sums, right.sums)
    batches = sorted(sums.batches, key=lambda each: each.batch)
    return left.replace(sums=sums.replace(batches=batches))


def _recipe(left: MeasuredRecipe, right: MeasuredRecipe) -> MeasuredRecipe:
    return MeasuredRecipe(
        name=left.name,
        outputs=list(filter(None, _outputs(left.outputs, right.outputs))),
        weight_bytes=max(left.weight_bytes, right.weight_bytes),
        accuracy=add_optional(left.accuracy, right.accuracy),
        generations=left.generations,
        latency=left.latency,
    )


def _layer(left: MeasuredLayer | None, right: MeasuredLayer | None) -> MeasuredLayer | None:
    if left is None or right is None:
        return left or right
    inputs = [
        ours.replace(sums=add(ours.sums, theirs.sums))
        for ours, theirs in zip(left.inputs, right.inputs, strict=False)
    ]
    return left.replace(
        cumulative=add(left.cumulative, right.cumulative),
        local=add(left.local, right.local),
        sampled=add_optional(left.sampled, right.sampled),
        inputs=inputs,
    )
