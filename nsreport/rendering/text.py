"""Plain text in which `backticks` mark names. Any of it may have come from a fork."""

import re
from collections.abc import Iterator, Sequence

_MAX_NAME = 300
_MAX_SENTENCE = 3000
_NAME = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)", re.DOTALL)
# GitHub's renderer does not take a long run of backticks for a fence.
_LONG_RUN = re.compile(r"`{17,}")


def visible(text: str) -> str:
    """One line, with control characters and direction overrides spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def visible_lines(text: str) -> str:
    return "\n".join(visible(line.expandtabs(4)) for line in re.split(r"\r?\n", text.strip("\r\n")))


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


def names(texts: Sequence[str], most: int = 4) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(name, texts[:most])) + rest


def pieces(sentence: str) -> Iterator[tuple[bool, str]]:
    """The sentence's names (True) and the text between them (False), each on one printable line."""
    sentence = clip(sentence, _MAX_SENTENCE).strip()
    position = 0
    for match in _NAME.finditer(sentence):
        yield False, _flowed(sentence[position : match.start()])
        inner = match[2]
        is_padded = inner[0] == inner[-1] == " " and inner.strip(" ")
        yield True, visible(inner[1:-1] if is_padded else inner)
        position = match.end()
    yield False, _flowed(sentence[position:])


def plain(sentence: str) -> str:
    return "".join(text for _, text in pieces(sentence))


def without_workflow_commands(text: str) -> str:
    """A runner obeys `::command` at the start of a printed line, and `##[command]` anywhere in it."""
    return re.sub(r"(?m)^( *):(?=:)", r"\1: ", text).replace("##[", "## [")


def _flowed(text: str) -> str:
    return visible(re.sub(r"\s+", " ", text))
