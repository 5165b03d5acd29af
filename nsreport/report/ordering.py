"""Joins two orders of execution."""

from collections import defaultdict
from collections.abc import Sequence


def interleave(known: Sequence[str], other: Sequence[str]) -> list[str]:
    """`known`, with each name that only `other` has placed after the name that it follows there."""
    present = set(known)
    following: defaultdict[str | None, list[str]] = defaultdict(list)
    last = None
    for name in other:
        if name in present:
            last = name
        else:
            following[last].append(name)
    return [*following[None], *(each for name in known for each in (name, *following[name]))]
