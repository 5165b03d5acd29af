"""What such a runtime gives: a run of its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: Any | None
    """NumPy's. None for what is no tensor."""
    shape: tuple[int | str, ...] | None
    """An axis that is not fixed has a name."""


class Session(Protocol):
    inputs: Sequence[Input]
    holds_cache: bool
    """Whether it keeps a decoder's cache inside, and has no inputs for it."""

    def run(self, feed: Mapping[str, Any], continues: bool = False) -> Arrays:
        """Unless it `continues`, a cache inside starts empty."""
