"""Sections that say which layer did it, why, and what repairs it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nsreport.rendering.sections import notation
from nsreport.rendering.sections.first_steps import first_steps
from nsreport.rendering.sections.runtime_gap import gap_as_culprit
from nsreport.rendering.sections.section import Bar, Cell, Section, figure, table
from nsreport.report.ranking import harm_or_share, has_harms
from nsreport.report.schema import Cause, Change, Finding, Flow, Layer, LayerChange, Measurement, Run
from nsreport.report.sums import IDENTICAL_DB
from nsreport.wording import counted, listed, name

_CAUSE_TITLES: dict[Cause, str] = {
    "uncalibrated": "Never calibrated",
    "clipping": "Values are clipped",
    "wide-range": "The range is too wide",
    "per-tensor-weights": "One weight scale starves some channels",
    "shared-scale": "Unlike tensors share a scale",
    "weights-differ": "The weights differ",
    "left-float": "Left in float",
    "non-finite": "The first inf or NaN",
    "saturation": "The integer kernel overflows",
    "batch-dependent": "Results depend on the batch",
    "unsupported-on-backend": "Not supported on this backend",
    "bias-overflow": "The bias overflows int32",
    "bias-differs": "The bias differs",
    "scale-floor": "The scale is at a floor",
    "reused-observer": "One range serves unlike calls",
    "constants-differ": "A constant or a mode differs",
}
_VARIANT_TITLES = dict.fromkeys(("switched-off", "disabled"), "A fake quantizer is switched off")
_MENDED_BY_FLOAT = {"clipping", "wide-range", "shared-scale", "non-finite", "scale-floor"}
_FEW_DRAWS = 16
_NOTABLE = 0.1
_BY_LOCAL_ERROR = "Ranked by local error, which need not be what harms the output."


@dataclass(frozen=True)
class AdviceFacts:
    """Each field is a variable of the templates in advice/."""

    flow: Flow
    variant: str = "default"
    layers: Sequence[str] = ()
    """Each marked as a name."""
    layer_names: Sequence[str] = ()
    """The same, bare, for the filters that write them as Python."""
    suggested_value: float | None = None
    takes_keep_float: bool | None = None
    node_names: Sequence[str] = ()
    """For `keep-float` on an ONNX model, the nodes of the layers to keep."""


Advice = Callable[[str, AdviceFacts], str]
"""The Markdown for a cause, or for `keep-float`."""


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


def culprits(run: Run) -> list[Section]:
    return gap_as_culprit(run) + _culprit_layers(run)


def _culprit_layers(run: Run) -> list[Section]:
    if why := no_layers(run):
        return why
    if not (run.change and run.current):
        return []
    layers = {layer.name: layer for layer in run.current.layers}
    changes = {change.name: change for change in run.change.layers if change.status != "removed"}
    by_local_error = run.change.ranked_by == "local-error"
    rows: list[list[Cell]] = []
    for culprit in run.change.culprits:
        layer, change = layers.get(culprit), changes.get(culprit)
        growth = change.growth if change else None
        rows.append(
            [
                name(culprit),
                "" if growth is None else Bar(growth, notation.percent(growth)),
                _local_change(change),
                what_changed(change) or "no setting changed",
                name(notation.location(layer.source)) if layer and layer.source else "",
            ]
        )
    added = "Added local error" if by_local_error else "Added error"
    columns = ("Layer", added, figure("Local change"), "What changed", "Source")
    if not rows:
        return (
            [Section("No culprit", paragraphs=run.change.notes), *first_steps(run)]
            if run.change.notes
            else []
        )
    notes = [_BY_LOCAL_ERROR] if by_local_error else []
    if any(round(change.growth or 0, 2) > 1 for change in changes.values()):
        notes.append("Over 100% means that other layers offset some of it.")
    return table("Culprits", columns, rows, " ".join(notes + run.change.notes)) + first_steps(run)


def other_changes(run: Run) -> list[Section]:
    """The changed layers that are not culprits."""
    if not run.change or no_layers(run):
        return []
    named = set(run.change.culprits)
    changes = [
        change for change in run.change.layers if change.name not in named or change.status == "removed"
    ]
    changes.sort(key=lambda change: (change.status == "changed", -abs(change.local_drop_db or 0)))
    rows = [[name(change.name), _local_change(change), what_changed(change)] for change in changes]
    title = "Other layers that changed" if named else "Layers that changed"
    return table(title, ["Layer", figure("Local change"), "What changed"], rows)


def instead_of_culprits(run: Run) -> list[Section]:
    """The layers that changed, or without a previous model those that make the error."""
    if change := change_of_layers(run):
        return [] if change.culprits else other_changes(run)
    return blame(run.current) if run.current else []


def findings(found: Sequence[Finding], flow: Flow, advice: Advice | None = None) -> list[Section]:
    """A piece of advice comes once, with the first finding that it fits."""
    sections = []
    given = set()
    for finding in found:
        facts = AdviceFacts(
            flow, finding.variant or "default", [*map(name, finding.layers)], finding.layers, finding.setting
        )
        text = advice(finding.cause, facts) if advice else ""
        is_many = len(finding.layers) > 1
        where = counted(len(finding.layers), "layer") if is_many else listed(finding.layers)
        which = f"Layers: {listed(finding.layers, 5)}." if is_many else ""
        explains = f"Estimated share of the output error: {notation.percent(finding.explains)}."
        sections.append(
            Section(
                _VARIANT_TITLES.get(finding.variant, _CAUSE_TITLES[finding.cause])
                + (f": {where}" if where else ""),
                paragraphs=[*filter(None, [finding.evidence, which])],
                footnote=f"Cause: `{finding.cause}`. {explains if finding.explains else ''}",
                badge="new" if finding.new else "",
                advice="" if text in given else text,
            )
        )
        given.add(text)
    return sections


def leading_findings(run: Run) -> list[Finding]:
    """Against a previous model, old findings are no news unless they are about a culprit."""
    found = run.current.findings if run.current else []
    if run.change is None or no_layers(run):
        return found
    named = set(run.change.culprits)
    return [finding for finding in found if finding.new or named.intersection(finding.layers)]


def repair(run: Run, advice: Advice | None = None) -> list[Section]:
    if not (run.repair and run.current):
        return []
    found = run.repair
    if not found.keep_float:
        title = "No repair was tried" if run.current.why_no_layers else "No repair found"
        return [Section(title, paragraphs=[found.note])] if found.note else []
    keeping = f"Keeping {listed(found.keep_float, 4)} in float"
    before = notation.decibels(found.before_db)
    estimate = notation.decibels(found.estimated_db)
    cost = f", for {notation.size(found.added_bytes)} more weights" if found.added_bytes > 0 else ""
    sqnr = " of ".join(filter(None, ["the SQNR", found.part, found.output and name(found.output)]))
    if found.measured_db is not None:
        title = "Repair, measured" if found.measured_db > found.before_db else "Repair tried, without gain"
        sentence = f"{keeping} takes {sqnr} from {before} to {notation.decibels(found.measured_db)}{cost}."
        sentence += "" if found.estimated_db is None else f" The estimate was {estimate}."
    else:
        title = "Repair, not measured"
        sentence = f"{keeping} may help{cost}."
        if found.estimated_db is not None:
            sentence += f" It would take {sqnr} from {before} to an estimate of {estimate}."
    facts = AdviceFacts(
        run.current.flow,
        "default" if found.measured_db is None else "measured",
        [*map(name, found.keep_float)],
        found.keep_float,
        takes_keep_float=run.takes_keep_float,
        node_names=_nodes_of(found.keep_float, run.current),
    )
    where_it_goes = (
        "It goes in the code that quantizes the model."
        if run.takes_keep_float is None and found.measured_db is None
        else "Make the list the default of the parameter `keep_float` in the candidate's factory."
    )
    return [
        Section(
            title,
            paragraphs=[f"{sentence} {found.note}"],
            block=f"keep_float = {json.dumps(found.keep_float, ensure_ascii=False)}",
            footnote=f"That line is Python, not a key of the configuration file. {where_it_goes}",
            advice=advice("keep-float", facts) if advice else "",
        )
    ]


def how_to_keep_float(run: Run, advice: Advice, found: Sequence[Finding] | None = None) -> list[Section]:
    """For a culprit, or advice that says to keep a layer in float, where no repair shows how."""
    if run.current is None or (run.repair and run.repair.keep_float):
        return []
    found = run.current.findings if found is None else found
    unexplained = set(run.change.culprits if run.change else ()).difference(*(f.layers for f in found))
    has_culprit = any(layer.quantized and layer.name in unexplained for layer in run.current.layers)
    if not has_culprit and not any(finding.cause in _MENDED_BY_FLOAT for finding in found):
        return []
    mended = [layer for finding in found if finding.cause in _MENDED_BY_FLOAT for layer in finding.layers]
    nodes = _nodes_of([*unexplained, *mended], run.current)
    facts = AdviceFacts(run.current.flow, takes_keep_float=run.takes_keep_float, node_names=nodes)
    return [Section("How to keep a layer in float", advice=advice("keep-float", facts))]


def _nodes_of(names: Sequence[str], measurement: Measurement) -> list[str]:
    return list(dict.fromkeys(node for k in measurement.layers if k.name in names for node in k.nodes))


def has_shares(measurement: Measurement) -> bool:
    return any(layer.share is not None for layer in measurement.layers)


def ranked_layers(measurement: Measurement) -> list[Layer]:
    """The layers that make error, worst first: by harm where the blame ran, else by local SQNR."""
    if has_shares(measurement):
        return sorted(filter(harm_or_share, measurement.layers), key=lambda x: -abs(harm_or_share(x) or 0))
    levels = [(notation.local_db(layer), layer) for layer in measurement.layers]
    noisy = [(level, layer) for level, layer in levels if level is not None and level < IDENTICAL_DB]
    return [layer for _, layer in sorted(noisy, key=lambda pair: pair[0])]


def blame_note(measurement: Measurement) -> str:
    blame = measurement.blame
    if not has_shares(measurement):
        why = blame.reason.rstrip(".") if blame else "blame did not run"
        return _BY_LOCAL_ERROR + (f" There are no shares: {why}." if why else "")
    if blame is None:
        return ""
    samples = f"{blame.samples:,} of {counted(measurement.samples, 'sample')}"
    if not has_harms(measurement.layers):
        unexplained = f" Unexplained: {notation.percent(blame.unexplained)}."
        return f"Shares were measured on {samples}." + ("" if blame.unexplained is None else unexplained)
    note = f"Harm is the part of the output error that a layer makes alone, estimated on {samples}."
    if blame.draws < _FEW_DRAWS:
        note += " The smaller figures are rough; more samples would steady them."
    if (blame.unexplained or 0) >= _NOTABLE:
        note += f" No layer explains {notation.percent(blame.unexplained)} of the error."
    return note


def blame(measurement: Measurement) -> list[Section]:
    rows: list[list[Cell]] = [
        [
            name(layer.name),
            "" if (size := harm_or_share(layer)) is None else Bar(size, notation.percent(size)),
            *notation.layer_sqnrs(layer, " dB"),
        ]
        for layer in ranked_layers(measurement)
    ]
    ranked_by = "Harm" if has_harms(measurement.layers) else "Share of the output error"
    columns = ("Layer", ranked_by, figure("Local SQNR"), figure("Cumulative SQNR"))
    title = "Where the error comes from" if has_shares(measurement) else "Layers with the most local error"
    return table(title, columns, rows, blame_note(measurement))


def _local_change(change: LayerChange | None) -> str:
    return "" if change is None or change.local_drop_db is None else notation.gain(change.local_drop_db)


def what_changed(change: LayerChange | None) -> str:
    if change is None:
        return ""
    parts = [f"{setting.what}: {setting.before} to {setting.after}" for setting in change.settings]
    if change.status == "renamed":
        parts.insert(0, f"renamed from {name(change.previous_name or '')}")
    elif change.status != "changed":
        parts.insert(0, change.status)
    return "; ".join(parts)
