"""The headline figures at the top of the page."""

from dataclasses import dataclass

from nsreport.rendering.sections import language, notation, results
from nsreport.rendering.sections.leading import Lead, gated_label, lead
from nsreport.report.schema import Measurement, Run
from nsreport.report.sums import EXACT_DB, IDENTICAL_DB
from nsreport.wording import counted, name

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
        lines = [f"reference {notation.size(covered.reference_weight_bytes)}"]
        if run.previous and run.previous.coverage.weight_bytes not in (0, covered.weight_bytes):
            lines.append(f"previous {notation.size(run.previous.coverage.weight_bytes)}")
        if held := notation.held_size(covered):
            lines.append(f"held as {held}")
        found.append(
            Tile("Packed weight size" if held else "Weight size", notation.size(covered.weight_bytes), lines)
        )
    if covered.weights and len(found) < _ROOM_FOR_COVERAGE:
        layers = f"{covered.quantized_layers:,} of {counted(covered.layers, 'layer')}"
        found.append(
            Tile("Weights quantized", notation.portion(covered.quantized_weights, covered.weights), [layers])
        )
    return found


def _output_tiles(shown: Lead) -> list[Tile]:
    output, before = shown.output, shown.before
    if output.is_labels:
        lines = (
            [f"previous {notation.percent(before.disagreement, 1)}"] if before else ["from the reference's"]
        )
        return [Tile("Labels that differ", notation.percent(output.disagreement, 1), lines)]
    if part := shown.drop:
        return [
            Tile(
                "SQNR of the part",
                notation.decibels(part.after),
                [part.part, f"whole {notation.decibels(output.gated_db)}"],
            ),
            Tile(
                "Change",
                notation.gain(notation.rounded_drop(part.drop_db, part.before, part.after)),
                [f"previous {notation.decibels(part.before)}"],
            ),
        ]
    label = gated_label(output)
    lines = [_interval(notation.interval(output.interval))] if output.interval else []
    if output.gated_db is not None and output.gated_db > 0:
        error = 10 ** (-output.gated_db / 20) if output.gated_db < IDENTICAL_DB else 0
        lines.append(f"error: {notation.percent(error, 1)} of the signal")
    found = [Tile(label[0].upper() + label[1:], notation.decibels(output.gated_db), lines)]
    if shown.drop_db is not None:
        lines = [_interval(notation.gain_interval(shown.drop_interval))] if shown.drop_interval else []
        lines += [f"previous {notation.decibels(before.gated_db)}"] if before else []
        if shown.drop_db and before and max(before.gated_db or 0, output.gated_db or 0) > EXACT_DB:
            lines.append(f"counting only what lies below {EXACT_DB:g} dB")
        found.append(Tile("Change", notation.gain(shown.rounded_drop_db), lines))
    if output.top1_agreement is not None:
        lines = (
            [f"previous {notation.percent(before.top1_agreement, 1)}"] if before else ["with the reference"]
        )
        found.append(Tile("Top-1 agreement", notation.percent(output.top1_agreement, 1), lines))
    return found


def _quality_tiles(current: Measurement, previous: Measurement | None) -> list[Tile]:
    found = []
    spoken, before = language.language_output(current), language.language_output(previous)
    if spoken and spoken.perplexity:
        lines = [f"reference {language.perplexity(spoken.perplexity.reference)}"]
        if before and before.perplexity:
            lines.append(f"previous {language.perplexity(before.perplexity.candidate)}")
        lines.append(f"mean KL {notation.significant(spoken.kl)}")
        found.append(Tile("Perplexity", language.perplexity(spoken.perplexity.candidate), lines))
    if current.accuracy:
        lines = [f"reference {results.reference_accuracy(current.accuracy)}"]
        if previous and previous.accuracy:
            lines.append(f"previous {results.candidate_accuracy(previous.accuracy)}")
        found.append(Tile("Accuracy", results.candidate_accuracy(current.accuracy), lines))
    earlier = {score.name: score.candidate for score in previous.metrics} if previous else {}
    for score in current.metrics[:2]:
        lines = [f"reference {notation.significant(score.reference, 4)}"]
        lines += [f"previous {notation.significant(earlier[score.name], 4)}"] if score.name in earlier else []
        found.append(Tile(name(score.name), notation.significant(score.candidate, 4), lines))
    return found


def _interval(bounds: str) -> str:
    """A narrow tile breaks the line before the bounds, not inside them."""
    return "95% interval " + bounds.replace(" ", "\N{NO-BREAK SPACE}")
