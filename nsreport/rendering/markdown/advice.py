"""Runs templates/advice/, which gives Markdown for both the documents and the page."""

import re
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from nsreport.rendering.markdown import gfm
from nsreport.rendering.sections.diagnosis import Advice, AdviceFacts
from nsreport.rendering.templating import Templates
from nsreport.wording import clip

_UNSAFE = re.compile(r"[^\w.:#/-]|(?<=[:#])[:#]")
# A recipe must not crowd the rest out of a comment.
_MOST_NAMES, _LONGEST_NAME = 50, 200


def _python(value: float | Sequence[str]) -> Markup:
    """A number or a list of names as a literal, in which no name can end a code block or start a command."""
    if isinstance(value, (int, float)):
        return Markup(repr(value))
    spelt = (_UNSAFE.sub(_escape, clip(name, _LONGEST_NAME)) for name in value[:_MOST_NAMES])
    rest = f', "and {len(value) - _MOST_NAMES} more, see report.json"' if len(value) > _MOST_NAMES else ""
    return Markup("[" + ", ".join(f'"{name}"' for name in spelt) + rest + "]")


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}" if ord(match[0]) < 0x10000 else f"\\U{ord(match[0]):08x}"


def _modules(names: Sequence[str]) -> Markup:
    """The modules that these layers are in."""
    return _python(list(dict.fromkeys(re.split("[#:]", name)[0] for name in names)))


_TEMPLATES = Templates({"python": _python, "modules": _modules}, finalize=gfm.inline)


def load_advice(overrides: Path | None = None) -> Advice:
    templates = _TEMPLATES.overridden_by(overrides)

    def advise(topic: str, facts: AdviceFacts) -> str:
        """Each built-in topic ends by including advice/flows/FLOW.md, which reads `topic`."""
        text = templates.render(f"advice/{topic}.md", topic=topic, **vars(facts))
        return re.sub(r"\n{3,}", "\n\n", text).strip()

    return advise
