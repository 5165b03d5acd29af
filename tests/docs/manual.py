"""The manual's pages, and the commands and code on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def prose(page):
    """Without fenced code and quoted reports."""
    return re.sub(r"(?m)^>.*", "", _FENCED.sub("", text_of(page)))


def blocks(page, language):
    return [code for kind, code in _FENCED.findall(text_of(page)) if kind == language]


def commands(page):
    """Each is an indented line."""
    return re.findall(r"(?m)^    (\S.*)", re.sub(r"\\\n\s*", "", prose(page)))


def quoted_commands(page):
    """Those in a sentence or a table."""
    return re.findall(r"`((?:nsreport|make|pip|git) [^`]+)`", prose(page))
