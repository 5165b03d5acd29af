"""How each layer differs from its previous self."""

from collections.abc import Mapping
from typing import Literal

from nsreport.judging.change.settings import changed_settings
from nsreport.report.schema import Layer, LayerChange, Measurement
from nsreport.report.sums import drop_db

# A layer's own noise has changed if it has grown by half, or by as much as the outputs' has.
LOCAL_CHANGE_DB = 1.75


def layer_changes(
    previous: Measurement, current: Measurement, names: Mapping[str, str]
) -> dict[str, LayerChange]:
    """A row for every current layer, under its name, and for every one that is gone."""
    old = {layer.name: layer for layer in previous.layers}
    rows = {}
    for layer in current.layers:
        before = old.get(names.get(layer.name, ""))
        if before is None:
            # An op that was there, inside a fused layer, is no new layer.
            status: Literal["changed", "added"] = "changed" if layer.name in names else "added"
            rows[layer.name] = LayerChange(name=layer.name, status=status)
            continue
        is_renamed = before.name != layer.name
        rows[layer.name] = LayerChange(
            name=layer.name,
            status="renamed" if is_renamed else "changed",
            previous_name=before.name if is_renamed else None,
            settings=changed_settings(before, layer),
            local_drop_db=_local_drop_db(before, layer),
        )
    kept = set(names.values())
    for name in old:
        if name not in kept:
            rows[f"{name} (removed)"] = LayerChange(name=name, status="removed")
    return rows


def _local_drop_db(before: Layer, after: Layer) -> float | None:
    if before.local_sqnr_db is None or after.local_sqnr_db is None:
        return None
    return drop_db(before.local_sqnr_db, after.local_sqnr_db)


def is_shown(row: LayerChange) -> bool:
    return row.status != "changed" or bool(row.settings)


def changed_layers(current: Measurement, rows: Mapping[str, LayerChange], least_db: float) -> set[str]:
    """The layers whose own error or settings changed, and the owners of their scales."""
    # An earlier model may have settings alone. If any of them changed, they are all there is to go by.
    is_by_settings = all(row.local_drop_db is None for row in rows.values()) and any(
        map(is_shown, rows.values())
    )
    changed = set()
    for layer in current.layers:
        row = rows[layer.name]
        is_unknown = row.local_drop_db is None and (row.status == "added" or not is_by_settings)
        if row.settings or is_unknown or (row.local_drop_db or 0) > least_db:
            changed |= {layer.name, layer.scale_owner or layer.name}
    return changed
