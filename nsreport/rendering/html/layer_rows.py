"""The page's table of layers, and what each opens to show."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nsreport.rendering.html.plots import ChannelPlot, ValuePlot, channel_plot, value_plot
from nsreport.rendering.sections import diagnosis
from nsreport.rendering.sections.diagnosis.harms import sources_bar
from nsreport.rendering.sections.section import Cell
from nsreport.report import notation
from nsreport.report.schema import Layer, LayerChange, LayerInput, Run, Weight
from nsreport.wording import listed, name, visible

_MAX_LISTED = 12
_MAX_CHANNEL_PLOTS = 2


@dataclass(frozen=True)
class LayerRow:
    anchor: str
    name: str
    kind: str
    storage: str
    weight_sqnr: str
    local: str
    cumulative: str
    harm: str
    harm_percent: float | None
    tags: list[str]
    is_quantized: bool
    facts: list[tuple[str, Cell]]
    histogram: ValuePlot | None
    channels: list[ChannelPlot]


def listed_layers(run: Run, most: int | None) -> list[Layer]:
    """In the order of execution. Where not all fit: the culprits, those with findings, then the worst."""
    assert run.current
    layers = run.current.layers
    if most is None or len(layers) <= most:
        return layers
    wanted = [
        *(run.change.culprits if run.change else []),
        *(layer for finding in run.current.findings for layer in finding.layers[:3]),
        *(layer.name for layer in diagnosis.ranked_layers(run.current) + layers),
    ]
    kept = set(list(dict.fromkeys(wanted))[:most])
    return [layer for layer in layers if layer.name in kept]


def anchors_of(layers: Sequence[Layer], prefix: str) -> dict[str, str]:
    """An id for each name, which a deep link can spell."""
    anchors = {}
    taken = set()
    for position, layer in enumerate(layers):
        anchor = prefix + re.sub(r"[^\w.:]+", "-", layer.name[-80:], flags=re.ASCII)
        anchors[layer.name] = f"{anchor}~{position}" if anchor in taken else anchor
        taken.add(anchor)
    return anchors


def previous_layers(run: Run) -> dict[str, Layer]:
    """The previous model's layers, under their present names."""
    by_old_name = {layer.name: layer for layer in run.previous.layers} if run.previous else {}
    aligned = dict(by_old_name)
    for change in _changes(run).values():
        if change.status == "added":
            aligned.pop(change.name, None)
        elif change.previous_name in by_old_name:
            aligned[change.name] = by_old_name[change.previous_name]
    return aligned


def layer_rows(
    run: Run, layers: Sequence[Layer], before: Mapping[str, Layer], anchors: Mapping[str, str]
) -> list[LayerRow]:
    assert run.current
    by_name = {layer.name: layer for layer in run.current.layers}
    changes = _changes(run)
    culprits = set(run.change.culprits if run.change else [])
    causes: dict[str, list[str]] = {}
    for finding in run.current.findings:
        for layer_name in finding.layers:
            causes.setdefault(layer_name, []).append(finding.cause)
    rows = []
    for layer in layers:
        change = changes.get(layer.name)
        owner = by_name.get(layer.scale_owner or layer.name, layer)
        stored = layer.settings.output or owner.settings.output
        histogram = layer.sampled.histogram if layer.sampled else None
        local, cumulative = notation.layer_sqnrs(layer)
        worst_weights = sorted(layer.weights, key=lambda weight: weight.worst_channel_sqnr_db or 0)
        tags = ["culprit"] if layer.name in culprits else [change.status] if change else []
        rows.append(
            LayerRow(
                anchor=anchors[layer.name],
                name=visible(layer.name),
                kind=visible(layer.kind),
                storage=visible(notation.storage(layer)),
                weight_sqnr=notation.weight_sqnr(layer),
                local=local,
                cumulative=cumulative,
                harm=diagnosis.harm_label(layer, 1),
                harm_percent=None if layer.harm is None else round(100 * layer.harm, 3),
                tags=tags + list(dict.fromkeys(causes.get(layer.name, []))),
                is_quantized=layer.quantized,
                facts=[fact for fact in _facts(layer, before.get(layer.name)) if fact[1]],
                histogram=value_plot(histogram, stored) if histogram else None,
                channels=list(filter(None, map(channel_plot, worst_weights[:_MAX_CHANNEL_PLOTS]))),
            )
        )
    return rows


def _changes(run: Run) -> dict[str, LayerChange]:
    change = diagnosis.change_of_layers(run)
    return {c.name: c for c in change.layers if c.status != "removed"} if change else {}


def _facts(layer: Layer, before: Layer | None) -> Iterator[tuple[str, Cell]]:
    yield "Source", name(notation.location(layer.source)) if layer.source else ""
    yield "Module", layer.module_class and f"{layer.module_class}, output {notation.shape(layer.shape)}"
    yield "Fuses", listed(layer.ops, _MAX_LISTED) if len(layer.ops) > 1 else ""
    yield "Runs as", ", ".join(layer.candidate_ops[:_MAX_LISTED])
    yield from (("Input", _input(entry)) for entry in layer.inputs[:_MAX_LISTED])
    yield "Input", _more(layer.inputs)
    yield from (("Weight", _weight(weight)) for weight in layer.weights[:_MAX_LISTED])
    yield "Weight", _more(layer.weights)
    for title, part in (("Input as", "input"), ("Weight as", "weight"), ("Output as", "output")):
        stored = getattr(layer.settings, part)
        now = notation.quantization(stored)
        was = notation.quantization(getattr(before.settings, part)) if before else now
        yield title, now if stored or was != now else ""
        yield "… previously", was if was != now else ""
    if before:
        local, cumulative = notation.layer_sqnrs(before, " dB")
        yield (
            "Previous",
            "" if local == cumulative == notation.MISSING else f"local {local}, cumulative {cumulative}",
        )
        yield "Renamed from", name(before.name) if before.name != layer.name else ""
    whole, own = layer.harm, layer.own_harm
    yield "Share", notation.percent(layer.share, 1) if layer.share else ""
    yield "Error from", sources_bar([layer]) if layer.quantized or layer.error_sources else ""
    if layer.scale_owner:
        charged = f"its harm of {notation.percent(own, 1)}" if own else "its error"
        yield "Scale", f"inherited from {name(layer.scale_owner)}, which is charged with {charged}"
    elif whole is not None and own is not None and abs(whole - own) > 5e-4:
        yield "Harm", f"{notation.percent(own, 1)} its own, and the rest from layers that inherit its scale"
    yield "Range", "fixed by the backend" if layer.fixed_range else ""
    yield "Float", "between two quantized layers" if layer.float_island else ""
    yield "Backend", layer.unsupported or ""


def _input(entry: LayerInput) -> str:
    label = entry.argument + (f"[{entry.index_within_arg}]" if entry.index_within_arg else "")
    origin = f" from {name(entry.producer)}" if entry.producer else ""
    return label + origin + ("" if entry.sqnr_db is None else f": {notation.decibels(entry.sqnr_db)}")


def _weight(weight: Weight) -> str:
    whole, worst = map(notation.decibels, (weight.sqnr_db, weight.worst_channel_sqnr_db))
    return f"{notation.weight_name(weight)}: {whole}" + (f", worst channel {worst}" if worst != whole else "")


def _more(entries: Sequence[object]) -> str:
    return f"and {len(entries) - _MAX_LISTED} more" if len(entries) > _MAX_LISTED else ""
