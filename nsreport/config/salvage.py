"""Where a run with wrong options reports, so that its error replaces the report that passed."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from nsreport.config.file import load_options
from nsreport.config.text_file import read_text_file
from nsreport.errors import ConfigError, NsreportError


def flags_in(words: Sequence[str]) -> dict[str, str]:
    """The flags that have a value, in a command line that click has refused."""
    split = [part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    return {flag[2:]: value for flag, value in pairwise(split) if flag[:2] == "--" and value[:2] != "--"}


def salvage(key: Literal["out", "name"], flags: Mapping[str, Any], folder: Path = Path()) -> str | None:
    """From the flags or the Action's inputs, or else from the configuration, however broken."""
    if flags.get(key):
        return str(flags[key])
    config = Path(flags["config"]) if flags.get("config") else None
    with suppress(NsreportError):
        options = load_options(config, {}, folder)
        return str(getattr(options, key)) if key in options.model_fields_set else None
    for path in [folder / config] if config else [folder / "nsreport.toml", folder / "pyproject.toml"]:
        with suppress(NsreportError):
            text = read_text_file(path, limit_mb=1, error=ConfigError).text
            if path.name == "pyproject.toml":
                text = text.partition("[tool.nsreport]")[2].partition("\n[")[0]
            found = re.search(rf"""^\s*{key}\s*=\s*(["'])(.+?)\1""", text, re.MULTILINE)
            return found and (str(path.parent / found[2]) if key == "out" else found[2])
    return None
