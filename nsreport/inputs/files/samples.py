"""Texts or images that still have to be encoded, with their labels as they were written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Samples:
    names: Sequence[str]
    """The texts themselves, or the images' paths inside `folder`."""
    labels: Sequence[object] | None = None
    places: Sequence[str] = ()
    """Where each label was written, for a message: "Line 3 of `a.csv`"."""
    folder: Path | None = None
    notes: tuple[str, ...] = ()
