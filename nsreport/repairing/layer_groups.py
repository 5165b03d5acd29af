"""The groups of layers that must share a recipe, and what each recipe costs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nsreport.errors import ComparisonError, ConfigError
from nsreport.repairing.trials import gated_db
from nsreport.report.ranking import error_parts
from nsreport.report.schema import Layer, Measurement
from nsreport.report.schema.records import interleave
from nsreport.wording import listed

Group = tuple[str, ...]
"""Modules' paths."""


@dataclass(frozen=True)
class GroupCost:
    weight_bytes: int
    noise: float
    """The outputs' error that the group makes, relative to their signal."""
    formats: tuple[object, ...]


def module_of(layer: Layer) -> str:
    """A factory quantizes modules, however often they are called and whatever ops they hold."""
    return layer.scope or layer.name.partition("#")[0]


def find_groups(recipes: Sequence[Measurement], together: Sequence[Sequence[str]] = ()) -> list[Group]:
    """Each of `together` lists the ends of the names of sibling modules, such as `q_proj` and `k_proj`."""
    modules: list[str] = []
    for recipe in recipes:
        own = [module_of(layer) for layer in recipe.layers if layer.quantized and _has_weights(layer)]
        modules = interleave(modules, list(dict.fromkeys(own)))
    if not modules:
        why = next((each.why_no_layers for each in recipes if each.why_no_layers), "")
        raise ComparisonError(f"No recipe has a quantized weight, so there is nothing to mix. {why}".strip())
    groups = {module: {module} for module in modules}
    for linked in (*_sharing(recipes), *_siblings(modules, together)):
        joined = set().union(*(groups[module] for module in linked if module in groups))
        groups |= dict.fromkeys(joined, joined)
    order = {module: position for position, module in enumerate(modules)}
    return list(dict.fromkeys(tuple(sorted(groups[module], key=order.__getitem__)) for module in modules))


def costs_of(measurement: Measurement, groups: Sequence[Group]) -> list[GroupCost]:
    """The harms are scaled to the measured error. A layer without weights goes with the one before."""
    number_of = {module: number for number, group in enumerate(groups) for module in group}
    parts = error_parts(measurement.layers)
    harms, members = [0.0] * len(groups), [list[Layer]() for _ in groups]
    number = 0
    for layer in measurement.layers:
        if _has_weights(layer) and module_of(layer) in number_of:
            number = number_of[module_of(layer)]
            members[number].append(layer)
        harms[number] += max(parts.get(layer.name, 0), 0)
    harms = harms if any(harms) else [1.0] * len(groups)
    scale = 10 ** (-gated_db(measurement) / 10) / sum(harms)
    return [
        GroupCost(sum(layer.weight_bytes for layer in layers), harm * scale, tuple(map(_format, layers)))
        for layers, harm in zip(members, harms, strict=True)
    ]


def _has_weights(layer: Layer) -> bool:
    return bool(layer.weights or layer.weight_count)


def _format(layer: Layer) -> object:
    weight = layer.settings.weight
    return weight and (weight.dtype, weight.granularity, weight.group_size)


def _sharing(recipes: Sequence[Measurement]) -> Iterator[list[str]]:
    """Modules with one weight, or with one scale."""
    for recipe in recipes:
        by_name = {layer.name: layer for layer in recipe.layers}
        readers: dict[tuple[str, str], list[str]] = {}
        for layer in recipe.layers:
            for what, owner in (("weight", layer.tied_to), ("scale", layer.scale_owner)):
                if owner in by_name:
                    readers.setdefault((what, owner), [module_of(by_name[owner])]).append(module_of(layer))
        yield from readers.values()


def _siblings(modules: Sequence[str], together: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    for ends in together:
        families: dict[str, list[str]] = {}
        for end in ends:
            found = [module for module in modules if f".{module}".endswith(f".{end}")]
            if not found:
                raise ConfigError(
                    f"`--together` names `{end}`, and no quantized layer's name ends so. "
                    f"They are {listed(modules, 8)}."
                )
            for module in found:
                families.setdefault(module.removesuffix(end), []).append(module)
        yield from families.values()
