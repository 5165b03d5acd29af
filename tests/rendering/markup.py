"""What a browser would make of some HTML, and golden files."""

import os
from html.parser import HTMLParser
from pathlib import Path

import cmarkgfm
from cmarkgfm.cmark import Options

_VOID = {"br", "hr", "img", "input", "link", "meta"}


class Parsed(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: list[tuple[str, dict[str, str | None]]] = []
        self.open: list[str] = []
        self.text = self.outside_code = self.unfolded = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag not in _VOID:
            self.open.append(tag)

    def handle_endtag(self, tag):
        while tag in self.open and self.open.pop() != tag:
            pass

    def handle_data(self, data):
        self.text += data
        self.outside_code += " " if "code" in self.open else data
        self.unfolded += "" if "details" in self.open else data

    @property
    def names(self) -> list[str]:
        return [tag for tag, _ in self.tags]


def on_github(markdown: str) -> Parsed:
    """With raw HTML let through, so that any that we fail to escape shows."""
    return Parsed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE))


def assert_golden(path: Path, text: str) -> None:
    if os.environ.get("NSREPORT_UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8", newline="\n")
    assert text == path.read_text(encoding="utf-8"), "If the change is meant, set NSREPORT_UPDATE_GOLDEN=1."
