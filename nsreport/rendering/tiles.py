"""The headline figures at the top of the page."""

from dataclasses import dataclass

from nsreport.rendering import figures, results
from nsreport.rendering.leading import Lead, gated_label, lead
from nsreport.rendering.text import name
from nsreport.report.schema import Measurement, Run
from nsreport.report.sums import IDENTICAL_DB
from nsreport.wording import counted

_ROOM_FOR_COVERAGE = 4


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    lines: list[str]


def tiles(run: Run) -> list[Tile]:
    if run.current is None:
        return []
    shown = lead(run)
    found = _output_tiles(shown) if shown else []
    found += _quality_tiles(run.current, run.previous)
    covered = run.current.coverage
    if covered.reference_weight_bytes:
        lines = [f"reference {figures.size(covered.reference_weight_bytes)}"]
        if run.previous and run.previous.coverage.weight_bytes != covered.weight_bytes:
            lines.append(f"previous {figures.size(run.previous.coverage.weight_bytes)}")
        found.append(Tile("Weight size", figures.size(covered.weight_bytes), lines))
    if covered.weights and len(found) < _ROOM_FOR_COVERAGE:
        layers = f"{covered.quantized_layers:,} of {counted(covered.layers, 'layer')}"
        found.append(
            Tile("Weights quantized", figures.portion(covered.quantized_weights, covered.weights), [layers])
        )
    return found


def _output_tiles(shown: Lead) -> list[Tile]:
    output, before = shown.output, shown.before
    if output.sums.labels:
        lines = (
            [f"previous {figures.percent(before.disagreement, 1)}"] if before else ["from the reference's"]
        )
        return [Tile("Labels that differ", figures.percent(output.disagreement, 1), lines)]
    if part := shown.drop:
        return [
            Tile(
                "SQNR of the part",
                figures.decibels(part.after),
                [part.part, f"whole {figures.decibels(output.gated_db)}"],
            ),
            Tile("Change", figures.gain(part.drop_db), [f"previous {figures.decibels(part.before)}"]),
        ]
    label = gated_label(output)
    lines = [_interval(figures.interval(output.interval))] if output.interval else []
    if output.gated_db is not None and output.gated_db > 0:
        error = 10 ** (-output.gated_db / 20) if output.gated_db < IDENTICAL_DB else 0
        lines.append(f"error: {figures.percent(error, 1)} of the signal")
    found = [Tile(label[0].upper() + label[1:], figures.decibels(output.gated_db), lines)]
    if shown.drop_db is not None:
        lines = [_interval(figures.gain_interval(shown.drop_interval))] if shown.drop_interval else []
        lines += [f"previous {figures.decibels(before.gated_db)}"] if before else []
        found.append(Tile("Change", figures.gain(shown.drop_db), lines))
    if output.top1_agreement is not None:
        lines = (
            [f"previous {figures.percent(before.top1_agreement, 1)}"] if before else ["with the reference"]
        )
        found.append(Tile("Top-1 agreement", figures.percent(output.top1_agreement, 1), lines))
    return found


def _quality_tiles(current: Measurement, previous: Measurement | None) -> list[Tile]:
    found = []
    if current.accuracy:
        lines = [f"reference {results.reference_accuracy(current.accuracy)}"]
        if previous and previous.accuracy:
            lines.append(f"previous {results.candidate_accuracy(previous.accuracy)}")
        found.append(Tile("Accuracy", results.candidate_accuracy(current.accuracy), lines))
    earlier = {score.name: score.candidate for score in previous.metrics} if previous else {}
    for score in current.metrics[:2]:
        lines = [f"reference {figures.significant(score.reference, 4)}"]
        lines += [f"previous {figures.significant(earlier[score.name], 4)}"] if score.name in earlier else []
        found.append(Tile(name(score.name), figures.significant(score.candidate, 4), lines))
    return found


def _interval(bounds: str) -> str:
    """A narrow tile breaks the line before the bounds, not inside them."""
    return "95% interval " + bounds.replace(" ", "\N{NO-BREAK SPACE}")
