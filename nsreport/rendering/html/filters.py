"""Sentences and Markdown as HTML, with raw HTML and unsafe links neutralised."""

import re
from collections.abc import Mapping
from contextlib import suppress
from xml.etree.ElementTree import Element

from markdown import Markdown
from markdown.treeprocessors import Treeprocessor
from markupsafe import Markup, escape

from nsreport.rendering.text import pieces, visible_lines

_SAFE_LINK = re.compile(r"https?://|mailto:|#", re.IGNORECASE)
# Past these the parser takes quadratic time, so the text is shown as it is.
_MAX_CHARACTERS = 100_000
_MAX_MARKS = 3_000
_DEEP_NESTING = re.compile(r"(?:[-+*] {1,4}|> {0,4}|\d{1,9}\. {1,4}){20}")


def prose(sentence: str, anchors: Mapping[str, str] | None = None) -> Markup:
    """Names become code, and the names of layers become links."""
    written = []
    for is_name, text in pieces(sentence):
        html = f"<code>{escape(text)}</code>" if is_name else str(escape(text))
        anchor = anchors.get(text) if is_name and anchors else None
        written.append(f'<a href="#{anchor}">{html}</a>' if anchor else html)
    return Markup("".join(written))


def markdown_to_html(text: str) -> Markup:
    text = visible_lines(text)
    is_small = len(text) <= _MAX_CHARACTERS and sum(map(text.count, "[`*<")) <= _MAX_MARKS
    if is_small and not _DEEP_NESTING.search(text):
        with suppress(RecursionError):
            # An id of the author's choosing could take the place of one of the page's.
            return Markup(re.sub("<pre[^>]*>", "<pre>", _parser().convert(text)))
    return Markup("<pre>{}</pre>").format(text)


def _parser() -> Markdown:
    parser = Markdown(extensions=["fenced_code", "tables"])
    parser.preprocessors.deregister("html_block")
    parser.inlinePatterns.deregister("html")
    parser.inlinePatterns.deregister("automail")
    # Last of all, when escapes in addresses have been undone.
    parser.treeprocessors.register(_Neutralise(parser), "neutralise", -10)
    return parser


class _Neutralise(Treeprocessor):
    def run(self, root: Element) -> None:
        for element in root.iter():
            if element.tag == "img":
                # The page loads nothing, so a picture becomes a link to it.
                element.tag, element.text = "a", element.get("alt") or "image"
                element.set("href", element.get("src", ""))
            if element.tag == "a":
                address = element.get("href", "")
                element.attrib.clear()
                if _SAFE_LINK.match(address):
                    element.attrib.update(href=address, rel="noreferrer")
                else:
                    element.tag = "span"
            elif element.tag == "table":
                element.set("tabindex", "0")  # A wide one scrolls, and the keyboard has to reach it.
            elif re.fullmatch("h[1-6]", element.tag):
                # The page's own headings stay above the author's.
                element.tag = f"h{min(int(element.tag[1]) + 2, 6)}"
