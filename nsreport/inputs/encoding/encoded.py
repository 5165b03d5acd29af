"""What a tokenizer or a preprocessor made, before it is split into the model's arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Encoded:
    """One batch in any form that a user may give, and what is known beside it."""

    item: object
    labels: Any = None
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_text: bool = False
    has_long_texts: bool = False
    lengths: Sequence[int] = ()
    """Each text's, if the padding has to be cut off before the model gets it."""


def labels_at(labels: Any, rows: Sequence[int]) -> Any:
    """Each part of a long text or sound gets the label of the whole."""
    if labels is None:
        return None
    return labels[list(rows)] if isinstance(labels, Tensor) else [labels[row] for row in rows]
