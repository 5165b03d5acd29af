"""Texts, images or sounds that still have to be encoded, with their labels as they were written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Chat(str):
    """A conversation, which goes by its first question."""

    messages: list[dict[str, Any]]


@dataclass(frozen=True)
class Samples:
    names: Sequence[str]
    """The texts themselves, or the files' paths inside `folder`."""
    labels: Sequence[object] | None = None
    transcripts: Sequence[str] = ()
    """Empty for a sample that has none."""
    places: Sequence[str] = ()
    """Where each label was written, for a message: "Line 3 of `a.csv`"."""
    folder: Path | None = None
    notes: tuple[str, ...] = ()
