"""Which layers to keep in float, and how."""

import json
from collections.abc import Sequence

from nsreport.rendering.sections.diagnosis.causes import Advice, AdviceFacts
from nsreport.rendering.sections.section import Section
from nsreport.report import notation
from nsreport.report.ranking import LEADERS
from nsreport.report.schema import (
    Finding,
    Measurement,
    Run,
)
from nsreport.wording import listed, name

_MENDED_BY_FLOAT = {
    "clipping",
    "wide-range",
    "shared-scale",
    "non-finite",
    "scale-floor",
    "weight-rounding",
    "input-rounding",
    "output-rounding",
}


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
    """For advice that says to keep a layer in float, where no repair shows how."""
    if run.current is None or (run.repair and run.repair.keep_float):
        return []
    found = run.current.findings if found is None else found
    mended = (each for each in found if each.cause in _MENDED_BY_FLOAT or each.variant == "kernel")
    if not (names := list(dict.fromkeys(layer for each in mended for layer in each.layers[:LEADERS]))):
        return []
    nodes = _nodes_of(names, run.current)
    facts = AdviceFacts(
        run.current.flow, "default", [*map(name, names)], names, None, run.takes_keep_float, nodes
    )
    return [Section("How to keep a layer in float", advice=advice("keep-float", facts))]


def _nodes_of(names: Sequence[str], measurement: Measurement) -> list[str]:
    return list(dict.fromkeys(node for k in measurement.layers if k.name in names for node in k.nodes))
