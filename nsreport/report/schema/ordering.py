"""Joins two orders of execution."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeVar

_Name = TypeVar("_Name", bound=Hashable)


def interleave(known: Sequence[_Name], other: Sequence[_Name]) -> list[_Name]:
    """`known`, with each name that only `other` has placed after the name that it follows there."""
    present = set(known)
    following: defaultdict[_Name | None, list[_Name]] = defaultdict(list)
    last = None
    for name in other:
        if name in present:
            last = name
        else:
            following[last].append(name)
    return [*following[None], *(each for name in known for each in (name, *following[name]))]
