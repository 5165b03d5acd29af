"""Picks the passages of templates/advice/ that fit a finding."""

import re
from collections.abc import Callable

_CONDITION = re.compile(r"^<!-- *(?:when|always)\b(.*?)--> *$", re.MULTILINE)


class Advice:
    """A line `<!-- when flow=fx,eager variant=outlier -->` or `<!-- always -->` starts a passage."""

    def __init__(self, read_template: Callable[[str], str]) -> None:
        self._read_template = read_template

    def text(self, topic: str, flow: str, variant: str = "") -> str:
        facts = {"flow": flow, "variant": variant or "default"}
        parts = ["", *_CONDITION.split(self._read_template(f"advice/{topic}.md"))]
        passages = zip(parts[::2], parts[1::2], strict=True)
        return "\n\n".join(text.strip() for when, text in passages if text.strip() and _holds(when, facts))


def _holds(condition: str, facts: dict[str, str]) -> bool:
    tests = (test.partition("=") for test in condition.split())
    return all(facts.get(key) in values.split(",") for key, _, values in tests)
