"""Phrases that the report's sentences share."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def counted(count: int, noun: str) -> str:
    plural = {"batch": "batches", "index": "indices"}.get(noun, f"{noun}s")
    return f"{count:,} {noun if count == 1 else plural}"
