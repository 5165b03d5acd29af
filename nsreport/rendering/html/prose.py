"""Text as HTML, in which it stays text."""

from collections.abc import Mapping

from markupsafe import Markup, escape

from nsreport.rendering.text import pieces


def prose(sentence: str, anchors: Mapping[str, str] | None = None) -> Markup:
    """Names become code, and the names of layers become links."""
    written = []
    for is_name, text in pieces(sentence):
        html = f"<code>{escape(text)}</code>" if is_name else str(escape(text))
        anchor = anchors.get(text) if is_name and anchors else None
        written.append(f'<a href="#{anchor}">{html}</a>' if anchor else html)
    return Markup("".join(written))
