"""Phrases that the report's sentences share, safe for a name that holds anything."""

import re
from collections.abc import Sequence

_MAX_NAME = 300
# GitHub's renderer does not take a long run of backticks for a fence.
_LONG_RUN = re.compile(r"`{17,}")


def visible(text: str) -> str:
    """One line, with control characters and direction overrides spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def clip(text: str, length: int) -> str:
    """Cuts from the middle: names and tracebacks say most at their ends."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[-(length // 2 - 1) :]}"


def fenced(text: str, at_least: int) -> tuple[str, str]:
    """A run of backticks that the text cannot close, and the text to put inside it."""
    text = _LONG_RUN.sub("`" * 16 + "…", text)
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1), text


def code_span(text: str) -> str:
    fence, text = fenced(text or " ", 1)
    padding = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def name(text: str) -> str:
    """Marks a name, whatever it holds, for use in a sentence."""
    return code_span(visible(clip(text, _MAX_NAME)))


def listed(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(name, names[:most])) + rest


def counted(count: int, noun: str) -> str:
    plural = {"batch": "batches", "index": "indices"}.get(noun, f"{noun}s")
    return f"{count:,} {noun if count == 1 else plural}"


def capitalised(sentence: str) -> str:
    """A first word with capitals of its own, such as mAP, stays as it is."""
    return sentence[:1].upper() + sentence[1:] if sentence.partition(" ")[0].islower() else sentence
