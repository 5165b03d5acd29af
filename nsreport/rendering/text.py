"""Plain text in which `backticks` mark names. Any of it may have come from a fork."""

import re
from collections.abc import Iterator

from nsreport.wording import clip, visible

_MAX_SENTENCE = 3000
_NAME = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)", re.DOTALL)


def visible_lines(text: str) -> str:
    return "\n".join(visible(line.expandtabs(4)) for line in re.split(r"\r?\n", text.strip("\r\n")))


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
