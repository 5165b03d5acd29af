"""Which of two commits' outputs are the same one."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence


def renamed(
    before: Mapping[str, Sequence[Hashable]], after: Mapping[str, Sequence[Hashable]]
) -> dict[str, str]:
    """Each output's earlier name. Each has its marks, surest first; like ones pair in their order."""
    names: dict[str, str] = {}
    for level in range(min(map(len, [*before.values(), *after.values()]), default=0)):
        taken = set(names.values())
        old = {name: marks[level] for name, marks in before.items() if name not in taken}
        new = {name: marks[level] for name, marks in after.items() if name not in names}
        counts, waiting = (Counter(old.values()), Counter(new.values())), dict[Hashable, list[str]]()
        for name, mark in reversed(old.items()):
            waiting.setdefault(mark, []).append(name)
        # With another number of like outputs on each side, order cannot tell which is which.
        names |= {
            name: waiting[mark].pop() for name, mark in new.items() if counts[0][mark] == counts[1][mark]
        }
    return {name: names[name] for name in after if name in names}
