"""The file of `--notes`."""

from pathlib import Path

from nsreport.config.text_file import TextFile, read_text_file
from nsreport.errors import ConfigError


def read_notes(path: Path) -> TextFile:
    return read_text_file(path, limit_mb=1, error=ConfigError)
