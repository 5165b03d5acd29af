"""Which layers changed since the previous model, and which of them are culprits."""

from collections import defaultdict
from collections.abc import Sequence

from nsreport.rendering.sections.diagnosis.harms import (
    BY_LOCAL_ERROR,
    change_of_layers,
    no_layers,
    sources_bar,
)
from nsreport.rendering.sections.runtime_gap import gap_as_culprit
from nsreport.rendering.sections.section import Bar, Cell, Section, figure, table
from nsreport.report import notation
from nsreport.report.ranking import LEADERS, with_heirs
from nsreport.report.schema import LayerChange, Run
from nsreport.wording import counted, listed, name


def culprits(run: Run) -> list[Section]:
    return gap_as_culprit(run) + (no_layers(run) or _culprit_layers(run))


def _culprit_layers(run: Run) -> list[Section]:
    if not ((change := run.change) and run.current):
        return []
    layers = {layer.name: layer for layer in run.current.layers}
    changes = {each.name: each for each in change.layers if each.status != "removed"}
    grouped = {layer for each in change.shared for layer in each.layers}
    found = [(each.growth, each.layers) for each in change.shared]
    found += [
        (changes[k].growth or 0 if k in changes else 0, [k]) for k in change.culprits if k not in grouped
    ]
    rows: list[list[Cell]] = []
    for growth, names in sorted(found, key=lambda each: -each[0]):
        own, members = changes.get(names[0]), [layers[k] for k in names if k in layers]
        rows.append(
            [
                _named(names),
                Bar(growth, notation.percent(growth)) if growth else "",
                sources_bar(with_heirs(names, run.current.layers)),
                _local_change(own),
                _shared_change([changes[k] for k in names if k in changes]) or "no setting changed",
                name(notation.location(members[0].source)) if members and members[0].source else "",
            ]
        )
    if not rows:
        return [Section("No culprit", paragraphs=change.notes)] if change.notes else []
    by_local_error = change.ranked_by == "local-error"
    added = "Added local error" if by_local_error else "Added error"
    columns = ("Layer", added, "Its error is from", figure("Local change"), "What changed", "Source")
    notes = [BY_LOCAL_ERROR] * by_local_error + change.notes
    notes += ["Over 100% means that other layers offset some of it."] * (round(max(found)[0], 2) > 1)
    return table("Culprits", columns, rows, " ".join(notes))


def other_changes(run: Run) -> list[Section]:
    """The changed layers that are not culprits. Those with the same change are one row."""
    if not (change := change_of_layers(run)):
        return []
    named, alike = set(change.accused), defaultdict[str, list[LayerChange]](list)
    for each in sorted(change.layers, key=lambda k: (k.status == "changed", -abs(k.local_drop_db or 0))):
        if each.name not in named or each.status == "removed":
            alike[what_changed(each)].append(each)
    rows = [[_named([k.name for k in same]), _local_change(same[0]), what] for what, same in alike.items()]
    title = "Other layers that changed" if named else "Layers that changed"
    return table(title, ["Layer", figure("Local change"), "What changed"], rows)


def _named(names: Sequence[str]) -> str:
    return (
        listed(names) if len(names) <= LEADERS else f"{counted(len(names), 'layer')}, led by {name(names[0])}"
    )


def _shared_change(changes: Sequence[LayerChange]) -> str:
    """What all of them have. Scales differ from layer to layer, so there the first stands for the rest."""
    if len(changes) < 2:
        return "".join(map(what_changed, changes))
    common = [setting for setting in changes[0].settings if all(setting in each.settings for each in changes)]
    return what_changed(changes[0].replace(settings=common or changes[0].settings)) + ", and the like" * (
        not common
    )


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
