"""How long work reports where it is."""

from collections.abc import Callable

# Called with the stage's name, the steps done and the steps in all (0 if unknown).
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """Reports to nobody."""
