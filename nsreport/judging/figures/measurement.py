"""A measurement's figures and findings, made from its sums alone."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nsreport.judging.causes import find_causes
from nsreport.judging.causes.owners import with_scale_owners
from nsreport.judging.chance import sign_test
from nsreport.judging.figures.answers import task_scores
from nsreport.judging.figures.doubts import doubts_about
from nsreport.judging.figures.outputs import judge_output
from nsreport.judging.figures.recipes import judge_recipes
from nsreport.judging.figures.sizes import coverage
from nsreport.report.loops import fold_loops
from nsreport.report.ranking import with_sources
from nsreport.report.schema import (
    Accuracy,
    Blame,
    Layer,
    LayerInput,
    Measured,
    MeasuredAccuracy,
    MeasuredLayer,
    MeasuredTwin,
    Measurement,
    Output,
    Sample,
    Sampled,
    Twin,
)
from nsreport.report.sums import figure_db, significant, sqnr_db

_WORST_SAMPLES = 10
# A layer's error is injected only on the batches where it leads. On the others it makes little.
_MOST_ESTIMATED = 0.25


def judge_measurement(measured: Measured, seed: int) -> Measurement:
    measured = with_scale_owners(fold_loops(measured))
    outputs = [judge_output(output, seed) for output in measured.outputs]
    own, charged = _of_the_error(measured, lambda sampled: sampled.blamed_error)
    blamed = {"own_share": own, "share": charged}
    blamed["own_harm"], blamed["harm"] = _of_the_error(measured, lambda sampled: sampled.harm_error)
    estimated = _of_the_error(measured, lambda sampled: sampled.estimated_error)[1]
    checked = {name for name, harm in blamed["harm"].items() if estimated[name] < _MOST_ESTIMATED * harm}
    layers = with_sources([_layer(layer, blamed, layer.name in checked) for layer in measured.layers])
    blame = None
    if measured.blame is not None:
        unexplained = round(1 - sum(own.values()), 4) if own else None
        blame = Blame.extending(
            measured.blame, unexplained=unexplained, batches=sorted(measured.blame.batches)
        )
    worst_samples, twin = _worst_samples(outputs), measured.twin
    figures = Measurement.extending(
        measured,
        outputs=outputs,
        layers=layers,
        blame=blame,
        coverage=coverage(measured),
        worst_samples=worst_samples,
        recipes=[],
        accuracy=None if measured.has_unfit_labels else _accuracy(measured.accuracy),
        metrics=[score.as_mean() for score in measured.metrics if not score.is_of_task]
        or list(task_scores(outputs)),
        twin=twin and Twin.extending(twin, outputs=[judge_output(output, seed) for output in twin.outputs]),
        runtime_gap_db=_runtime_gap_db(twin) if twin else None,
        sample_names=_shown_names(measured, outputs, worst_samples),
    )
    figures = figures.replace(recipes=judge_recipes(measured.recipes, figures, seed))
    return figures.replace(doubts=doubts_about(figures), findings=find_causes(figures))


def _runtime_gap_db(twin: MeasuredTwin) -> float | None:
    figures = [figure_db(sums) for sums in twin.gaps.values()]
    return None if None in figures else min((each for each in figures if each is not None), default=None)


def _layer(layer: MeasuredLayer, blamed: Mapping[str, Mapping[str, float]], is_checked: bool) -> Layer:
    return Layer.extending(
        layer,
        cumulative_sqnr_db=figure_db(layer.cumulative),
        harm_is_measured=is_checked,
        local_sqnr_db=figure_db(layer.local),
        inputs=[LayerInput.extending(each, sqnr_db=figure_db(each.sums)) for each in layer.inputs],
        **{figure: by_layer.get(layer.name) for figure, by_layer in blamed.items()},
    )


def _of_the_error(
    measured: Measured, part: Callable[[Sampled], float]
) -> tuple[dict[str, float], dict[str, float]]:
    """Each layer's own part of the outputs' error, and the same charged to the owner of each scale."""
    blame, layers = measured.blame, measured.layers
    if blame is None or blame.method != "gradient" or not blame.error:
        return {}, {}
    own = {layer.name: part(layer.sampled) / blame.error if layer.sampled else 0 for layer in layers}
    charged = dict.fromkeys(own, 0.0)
    for layer in layers:
        charged[layer.scale_owner if layer.scale_owner in own else layer.name] += own[layer.name]
    return {n: significant(x) for n, x in own.items()}, {n: significant(x) for n, x in charged.items()}


def _accuracy(counts: MeasuredAccuracy | None) -> Accuracy | None:
    if counts is None:
        return None
    lost, won = counts.right_to_wrong, counts.wrong_to_right
    return Accuracy.extending(counts, mcnemar_p=None if lost is None or won is None else sign_test(lost, won))


def _shown_names(
    measured: Measured, outputs: Sequence[Output], worst_samples: Sequence[Sample]
) -> dict[str, str]:
    """The rest of the user's texts stay out of the report."""
    sums = [output.sums.answers for output in outputs if output.sums.answers]
    examples = [example for each in sums for example in each.examples]
    flips = measured.accuracy.flips if measured.accuracy else []
    groups: tuple[Sequence[Any], ...] = (worst_samples, flips, examples, *(each.differences for each in sums))
    keys = [f"{each.batch}:{each.index}" for group in groups for each in group]
    keys += [
        k.sample
        for each in examples
        for k in (*each.reference, *each.candidate)
        if k.sample and not k.is_shared
    ]
    # Any of a shard's samples may turn out to be a neighbour.
    keys += [f"{k.batch}:{row}" for each in sums for k in each.vectors for row in range(k.samples)]
    return {key: measured.sample_names[key] for key in keys if key in measured.sample_names}


def _worst_samples(outputs: Sequence[Output]) -> list[Sample]:
    worst: dict[tuple[int, int], tuple[float, int, int, str]] = {}
    for output in outputs:
        for batch in output.sums.batches if output.has_sqnr else ():
            for index, (signal, error) in enumerate(zip(batch.signal, batch.error, strict=True)):
                if batch.per_sample and (error or index in batch.non_finite):
                    entry = (
                        -math.inf if index in batch.non_finite else sqnr_db(signal, error),
                        batch.batch,
                        index,
                        output.name,
                    )
                    worst[batch.batch, index] = min(entry, worst.get((batch.batch, index), entry))
    return [
        Sample(sqnr_db=figure if math.isfinite(figure) else None, batch=batch, index=index, output=name)
        for figure, batch, index, name in heapq.nsmallest(_WORST_SAMPLES, worst.values())
    ]
