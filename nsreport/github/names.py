"""Legal names for a report, an artifact and a workflow, made from any text."""

import hashlib
import re
from contextlib import suppress

from nsreport.config.values import check_name

DEFAULT_NAME = "nsreport"


def report_name(subproject: str) -> str:
    """The default for a working directory: `models/vision` gives `models.vision`."""
    if subproject == ".":
        return DEFAULT_NAME
    # With a dot of its own in a nested path, `a.b/c` and `a/b.c` would share a comment.
    if "/" not in subproject or "." not in subproject:
        with suppress(ValueError):
            check_name(name := subproject.replace("/", "."))
            return name
    words = re.findall(r"[A-Za-z0-9_]+", subproject)
    return f"{'.'.join(words)[-56:].lstrip('._') or DEFAULT_NAME}-{_digest(subproject)}"


def workflow_name(subproject: str) -> str:
    """Also the job's id, which takes only ASCII letters, digits, dashes and underscores."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", f"{DEFAULT_NAME}-{subproject}")[:80].rstrip("-")
    return name if subproject.isascii() and len(subproject) < 70 else f"{name}-{_digest(subproject)}"


def artifact_slug(text: str) -> str:
    """Distinct for distinct texts, legal in an artifact's name, and free of dots and wildcards."""
    plain = re.sub(r"[^a-z0-9_-]", "-", text.lower())[:60]
    return plain if plain == text else f"{plain}-{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
