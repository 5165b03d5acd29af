"""The errors that users see. Each says what was found, what was expected and what to do."""

import difflib
import errno
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from nsreport.masking import mask

_PACKAGE = Path(__file__).parent
_LIBRARY_PARTS = {"click", "importlib", "torch", "torchao"}
_FAILED_ALLOCATIONS = ("can't allocate memory", "not enough memory", "std::bad_alloc", "out of memory")
_MODEL_RUNNERS: set[CodeType] = set()

_Function = TypeVar("_Function", bound=Callable[..., Any])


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


def first_line(error: BaseException) -> str:
    """The first line of an exception's message, or its class if it has none."""
    return (mask(str(error)).strip() or type(error).__name__).splitlines()[0][:300]


@contextmanager
def explaining(error: type[NsreportError], what: str, advice: str) -> Iterator[None]:
    """Turns what a library raises into `error`, with its first line between `what` and `advice`."""
    try:
        yield
    except NsreportError:
        raise
    except Exception as problem:
        raise error(f"{what}: {first_line(problem).rstrip('.')}. {advice}") from problem


def is_out_of_memory(error: BaseException) -> bool:
    """torch's allocator raises a RuntimeError, which only its text tells from the others."""
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in _FAILED_ALLOCATIONS)
    return isinstance(error, MemoryError)


def runs_the_model(function: _Function) -> _Function:
    """Marks a function of ours that hands over to the model's code, so that what it raises is the model's."""
    _MODEL_RUNNERS.add(function.__code__)
    return function


def is_from_the_model(error: BaseException) -> bool:
    """Whether the last thing that nsreport did before the exception was to hand over to the model."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = [code for code in codes if Path(code.co_filename).is_relative_to(_PACKAGE)]
    return bool(ours) and ours[-1] in _MODEL_RUNNERS


def place_in_nsreport(error: BaseException) -> str:
    """Words, with a leading space, that name our last line before the exception; empty if there is none."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    if not ours:
        return ""
    return f" in {Path(ours[-1].filename).relative_to(_PACKAGE.parent).as_posix()}:{ours[-1].lineno}"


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
    return "\n".join([*lines, mask("".join(traceback.format_exception_only(error))).strip()[:2000]])


def describe_failure(error: BaseException) -> str:
    if isinstance(error, NsreportError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, or point `TMPDIR` and `--out` at a larger disk."
    if is_out_of_memory(error):
        return "Out of memory. Lower `--batch-size` or set `--max-memory`."
    if isinstance(error, SystemExit):
        return f"The model's code tried to end the process:\n{describe_user_error(error)}"
    return f"Unexpected failure{place_in_nsreport(error)}:\n{describe_user_error(error)}"


def _is_users(filename: str) -> bool:
    path = Path(filename)
    return not (filename.startswith("<") or path.is_relative_to(_PACKAGE) or _LIBRARY_PARTS & set(path.parts))
