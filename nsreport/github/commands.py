"""Workflow commands and environment files: how a step talks to the runner."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from nsreport.masking import mask

Level = Literal["error", "warning", "notice"]
_MAX_MESSAGE_CHARACTERS = 4000


@dataclass(frozen=True)
class Annotation:
    level: Level
    message: str
    title: str = "nsreport"
    file: str | None = None
    line: int | None = None

    def command(self) -> str:
        properties = {"title": mask(self.title)[:250], "file": self.file, "line": self.line}
        listed = ",".join(
            f"{key}={_escape_property(str(value))}" for key, value in properties.items() if value
        )
        return f"::{self.level} {listed}::{_escape(mask(self.message)[:_MAX_MESSAGE_CHARACTERS])}"


def annotate(annotation: Annotation) -> None:
    print(annotation.command(), flush=True)


def warn(message: str) -> None:
    annotate(Annotation("warning", message))


@contextmanager
def commands_stopped() -> Iterator[None]:
    """Inside, the runner obeys nothing that is printed."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def as_inert_line(text: str) -> str:
    """Text that starts no command, for a message that is printed outside `commands_stopped`."""
    return " ".join(mask(text).split()).replace("##[", "## [").lstrip(": ")


def set_outputs(values: Mapping[str, str]) -> None:
    delimiter = secrets.token_hex(16)
    _append("GITHUB_OUTPUT", "".join(f"{k}<<{delimiter}\n{v}\n{delimiter}\n" for k, v in values.items()))


def write_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8", errors="replace", newline="\n") as file:
        file.write(text)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape(text).replace(":", "%3A").replace(",", "%2C")
