"""What a spec's text names. Imports no torch."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

# The audit event for a saved model that is loaded, since native code may open it unseen.
LOAD_EVENT = "nsreport.load_saved_model"
# The one for a spec's module that has been imported, before its factory runs.
IMPORT_EVENT = "nsreport.import_model"

_IMAGES = re.compile(r"\.(avif|bmp|gif|jfif|jpe?g|pgm|png|ppm|tiff?|webp)$", re.IGNORECASE)
_SOUNDS = re.compile(r"\.(aac|aiff?|au|flac|m4a|mp3|ogg|opus|wav|wma)$", re.IGNORECASE)
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_CODE = re.compile(rf"(?P<source>.+?\.py|{_DOTTED}):(?P<name>{_DOTTED})(?:\s*\+\s*(?P<weights>.+))?")


@dataclass(frozen=True)
class CodeSpec:
    """`file.py:name` or `package.module:name`, and optionally `+state_dict`."""

    source: str
    name: str
    weights: str | None = None

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    def moved(self, move: Callable[[str], str]) -> "CodeSpec":
        """With other paths for its files."""
        source = move(self.source) if self.is_file else self.source
        return CodeSpec(source, self.name, self.weights and move(self.weights))

    def __str__(self) -> str:
        return f"{self.source}:{self.name}" + (f"+{self.weights}" if self.weights else "")


@dataclass(frozen=True)
class HubSpec:
    """`hf:NAME` or `hf:NAME@REVISION`."""

    name: str
    revision: str | None = None


@dataclass(frozen=True)
class PathSpec:
    """A saved file or a folder."""

    path: str


def parse_spec(spec: str) -> CodeSpec | HubSpec | PathSpec:
    if spec.startswith("hf:"):
        name, _, revision = spec.removeprefix("hf:").partition("@")
        return HubSpec(name, revision or None)
    match = _CODE.fullmatch(spec)
    if match and not os.path.exists(spec):
        return CodeSpec(match["source"], match["name"], match["weights"])
    return PathSpec(spec)


def is_image(name: str) -> bool:
    return bool(_IMAGES.search(name))


def is_sound(name: str) -> bool:
    return bool(_SOUNDS.search(name))
