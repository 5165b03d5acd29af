"""The errors that users see. Each says what was found, what was expected and what to do."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).parent
_LIBRARY_PARTS = {"click", "importlib", "torch", "torchao"}


class NsreportError(Exception):
    """Something that was asked for could not be done."""

    exit_code = 2


class ConfigError(NsreportError):
    """An option or a configuration file is wrong."""


class SpecError(NsreportError):
    """A spec does not give a model, or its factory raised."""


class InputError(NsreportError):
    """The inputs cannot be read, or a model rejects them."""


class ComparisonError(NsreportError):
    """The two models cannot be compared."""


class ReportError(NsreportError):
    """A report cannot be read, written or merged."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest known word; empty if none is near."""
    nearest = difflib.get_close_matches(word, sorted(known), n=1)
    return f" Did you mean `{nearest[0]}`?" if nearest else ""


def describe_user_error(error: BaseException) -> str:
    """The exception under the user's own frames, without ours or torch's."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    lines = []
    for frame in frames:
        path = Path(frame.filename)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        lines.append(f"  {shown.as_posix()}:{frame.lineno} in {frame.name}")
        if frame.line:
            lines.append(f"    {frame.line}")
    return "\n".join([*lines, "".join(traceback.format_exception_only(error)).strip()[:2000]])


def _is_users(filename: str) -> bool:
    path = Path(filename)
    return not (filename.startswith("<") or path.is_relative_to(_PACKAGE) or _LIBRARY_PARTS & set(path.parts))
