"""Measures the largest harms by injection, since gradients mislead near a sharp softmax or a rounding."""

from collections.abc import Callable, Collection, Mapping, Sequence

from nsreport.report.ranking import LEADERS

# All as parts of the batch's whole error. A smaller harm is not worth a pass, nor a smaller miss a search.
_NOTABLE, _LARGE_MISS = 0.01, 0.2
_REFUTED_RATIO = 2
_FIRST_GROUPS = 4
_MOST_PASSES, _MOST_PASSES_OF_A_SEARCH = 2 * LEADERS, 20


class HarmCheck:
    def __init__(self, estimates: Mapping[str, float], inject: Callable[[Collection[str]], float]) -> None:
        """`estimates` are in the order that the layers run.

        `inject` gives the harm of some layers together.
        """
        self.harms, self.measured = dict(estimates), set[str]()
        self._inject, self._passes = inject, 0
        self._groups: list[list[str]] = []

    def run(self, is_unexplained: bool) -> None:
        """`is_unexplained` if the gradients miss most of the error."""
        if is_unexplained:
            self._divide(list(self.harms), _FIRST_GROUPS)
        while self._passes < (_MOST_PASSES_OF_A_SEARCH if self._groups else _MOST_PASSES):
            leaders = sorted(self.harms, key=lambda name: -self.harms[name])[:LEADERS]
            name = next((k for k in leaders if k not in self.measured and self.harms[k] > _NOTABLE), None)
            if name is None:
                return
            estimate = self.harms[name]
            self._measure([name])
            low, high = sorted((estimate, self.harms[name]))
            unchecked = sum(harm for name, harm in self.harms.items() if name not in self.measured)
            if high > _REFUTED_RATIO * low and min(high - low, unchecked) > _LARGE_MISS:
                # What misled here misleads in the layers around it too.
                group = next((each for each in self._groups if name in each), None)
                self._divide(group or list(self.harms), 2 if group else _FIRST_GROUPS)

    def _divide(self, names: Sequence[str], count: int) -> None:
        names = [name for name in names if name not in self.measured]
        size = -(-len(names) // count)
        for start in range(0, len(names), size or 1):
            self._groups.insert(0, names[start : start + size])
            self._measure(self._groups[0])

    def _measure(self, names: Sequence[str]) -> None:
        """Several layers share their harm as their estimates do."""
        self._passes += 1
        harm, estimate = self._inject(names), sum(self.harms[name] for name in names)
        # Errors add up or cancel within a group, so its harm corrects only estimates that are far off.
        if len(names) == 1 or max(harm, estimate) > _REFUTED_RATIO * min(harm, estimate):
            self.harms |= {
                k: harm * (self.harms[k] / estimate if estimate else 1 / len(names)) for k in names
            }
        self.measured.update(names if len(names) == 1 else ())
