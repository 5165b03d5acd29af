"""Text as GitHub's Markdown, in which it stays text."""

import re
from functools import lru_cache
from itertools import groupby

from markupsafe import Markup

from nsreport.rendering.sections.section import Bar, Cell
from nsreport.rendering.text import pieces, visible_lines, without_workflow_commands
from nsreport.wording import code_span, fenced

# GitHub finds mentions, references, links, emoji and formulas after it has removed backslashes.
# Only a code span stops it.
_ACTIVE_WORD = re.compile(r"[@$`]|#\d|gh-\d|://|www\.|:[\w+-]+:", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[\\*_\[\]<>&~#]|^[-+=]|(?<=\d)[.)](?= |$)")


def inline(value: object) -> Markup:
    """Applied to everything that a Markdown template prints."""
    return value if isinstance(value, Markup) else _inline(str(value))


@lru_cache(maxsize=1024)  # a table of layers repeats a few words thousands of times
def _inline(sentence: str) -> Markup:
    words: list[tuple[bool, str]] = []
    for is_name, text in pieces(sentence):
        if is_name:
            words.append((True, text))
        else:
            words += [(bool(_ACTIVE_WORD.search(word)), word) for word in re.split("( )", text) if word]
    # Code spans that touch would run their fences together, so neighbours are joined.
    runs = ((is_code, "".join(text for _, text in run)) for is_code, run in groupby(words, lambda w: w[0]))
    written = "".join(code_span(text) if is_code else _escaped(text) for is_code, text in runs)
    return Markup(without_workflow_commands(written))


def cell(value: Cell) -> Markup:
    if isinstance(value, Bar):
        return Markup(f"`{value.letters}` {inline(value.label)}")
    return Markup(str(inline(value)).replace("|", "\\|"))


def block(text: str) -> Markup:
    fence, text = fenced(without_workflow_commands(visible_lines(text)), 3)
    return Markup(f"{fence}\n{text}\n{fence}")


def _escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        ends_number = match[0] in ".)"
        starts_list = ends_number and text[: match.start()].isdigit()
        return match[0] if ends_number and not starts_list else "\\" + match[0]

    return _PUNCTUATION.sub(escape, text)
