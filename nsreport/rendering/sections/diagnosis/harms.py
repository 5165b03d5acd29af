"""Which layers make the error."""

from collections.abc import Sequence

from nsreport.rendering.sections.section import Bar, Cell, Section, figure, table
from nsreport.report import notation
from nsreport.report.ranking import LEADERS, has_harms, sources_of, with_heirs
from nsreport.report.schema import Change, Layer, Measurement, Run
from nsreport.report.sums import IDENTICAL_DB
from nsreport.wording import counted, name

_NOTABLE = 0.1
BY_LOCAL_ERROR = "Ranked by local error, which need not be what harms the output."


def no_layers(run: Run) -> list[Section]:
    """Why no culprit could be looked for, where a model was measured on its outputs alone."""
    if run.current and (why := run.current.why_no_layers):
        so = "Only the outputs were measured, so culprits and causes were not looked for."
        return [Section("Why there are no layers", paragraphs=[why, so])]
    if run.previous and (why := run.previous.why_no_layers):
        so = "Only its outputs were measured, so culprits and changed layers were not looked for."
        return [Section("Why the previous model has no layers", paragraphs=[why, so])]
    return []


def change_of_layers(run: Run) -> Change | None:
    """Against a model without layers, none can be said to be added, removed or changed."""
    return None if no_layers(run) else run.change


def ranked_layers(measurement: Measurement) -> list[Layer]:
    """The layers that make error, worst first: by harm where the blame ran, else by local SQNR."""
    if has_harms(measurement.layers):
        return sorted((layer for layer in measurement.layers if layer.harm), key=lambda x: -(x.harm or 0))
    levels = [(notation.local_db(layer), layer) for layer in measurement.layers]
    noisy = [(level, layer) for level, layer in levels if level is not None and level < IDENTICAL_DB]
    return [layer for _, layer in sorted(noisy, key=lambda pair: pair[0])]


def harm_label(layer: Layer, digits: int = 0) -> str:
    return "≈ " * bool(layer.harm and not layer.harm_is_measured) + notation.percent(layer.harm, digits)


def sources_bar(layers: Sequence[Layer]) -> Cell:
    """The two operands that make most of these layers' own error."""
    parts = sorted(sources_of(layers) or (), key=lambda item: -item[1])[:2]
    label = ", ".join(f"{source} {min(part, 1):.0%}" for source, part in parts if part >= 0.05)
    return Bar(parts[0][1], label, parts[1][1]) if parts else ""


def blame_note(measurement: Measurement) -> str:
    blame = measurement.blame
    if blame is None or not has_harms(measurement.layers):
        why = blame.reason.rstrip(".") if blame else "blame did not run"
        return BY_LOCAL_ERROR + (f" There are no harms: {why}." if why else "")
    samples = f"{blame.samples:,} of {counted(measurement.samples, 'sample')}"
    note = f"Harm is the part of the output error that a layer makes alone, on {samples}."
    if (blame.unexplained or 0) >= _NOTABLE and sum(layer.harm or 0 for layer in measurement.layers) < 0.5:
        note += f" No layer explains {notation.percent(blame.unexplained)} of the error."
    return note


def _was_injected(layer: Layer) -> bool:
    """On some batch."""
    sampled = layer.sampled
    return layer.harm_is_measured or (sampled is not None and sampled.estimated_error < sampled.harm_error)


def blame(measurement: Measurement) -> list[Section]:
    """Of the harms, only the largest, which were measured. The table of all layers has the estimates."""
    layers, is_by_harm = ranked_layers(measurement), has_harms(measurement.layers)
    if is_by_harm:
        layers = list(filter(_was_injected, layers[:LEADERS])) or layers[:LEADERS]
    rows: list[list[Cell]] = [
        [
            name(layer.name),
            Bar(layer.harm, harm_label(layer)) if layer.harm else "",
            sources_bar(with_heirs([layer.name], measurement.layers)),
            notation.layer_sqnrs(layer, " dB")[0],
        ]
        for layer in layers
    ]
    note = blame_note(measurement)
    if is_by_harm and not all(layer.harm_is_measured for layer in layers):
        note += " A figure with ≈ is partly an estimate."
    title = "Where the error comes from" if is_by_harm else "Layers with the most local error"
    return table(title, ("Layer", "Harm", "Its error is from", figure("Local SQNR")), rows, note)
