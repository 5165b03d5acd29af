"""Reading and writing report.json."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn, cast

from pydantic import JsonValue, ValidationError

from nsreport.errors import ReportError
from nsreport.report.schema import FORMAT, Report
from nsreport.report.upgrade import Document, upgraded

REPORT_FILES = ("report.json", "report.md", "comment.md", "report.html")
MAX_REPORT_BYTES = 256 * 2**20
_MAX_DIGITS = 40
# The report, its runs, a run, a measurement and its lists: so each layer takes one line.
_INDENTED_LEVELS = 5


def read_report(path: Path | str) -> Report:
    """The report in a file that may have come from anywhere."""
    document = _read_json(Path(path))
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is not int:
        raise ReportError(f"`{path}` has no `format` number. Give the report.json that nsreport wrote.")
    if found > FORMAT:
        raise ReportError(
            f"`{path}` has format {found}, and this nsreport reads up to format {FORMAT}. Upgrade nsreport."
        )
    try:
        return Report.model_validate(upgraded(cast(Document, document)))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"]))[:200]
        raise ReportError(
            f"`{path}` is not a valid report: at {where!r}: {first['msg']}. Build it again."
        ) from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ReportError(
            f"`{path}` is not a valid report of format {found} ({str(error)[:200]}). Build it again."
        ) from None


def report_json(report: Report) -> str:
    """Strict JSON in ASCII, the same for equal reports."""
    try:
        return "".join(_encode(report.model_dump(mode="json"), 0)) + "\n"
    except ValueError as error:
        raise ReportError(f"The report cannot be written as strict JSON: {error}") from None


def write_atomically(path: Path | str, text: str) -> None:
    """Readers see the old file or the whole new one. Creates the folder."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
                # Some file systems admit to being full only now.
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> ReportError:
    return ReportError(
        f"Cannot write `{path}`: {error.strerror or error}. Choose a writable folder with free space."
    )


def _read_json(path: Path) -> object:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read is bounded too.
            is_too_large = os.fstat(file.fileno()).st_size > MAX_REPORT_BYTES
            content = b"" if is_too_large else file.read(MAX_REPORT_BYTES + 1)
    except OSError as error:
        raise ReportError(
            f"Cannot read `{path}`: {error.strerror}. Give the path of a report.json."
        ) from None
    if is_too_large or len(content) > MAX_REPORT_BYTES:
        raise ReportError(
            f"`{path}` is over the limit of {MAX_REPORT_BYTES // 2**20} MiB for a report. "
            "Build one report for each backend, or treat large modules as one layer with --skip."
        )
    try:
        return json.loads(content, parse_constant=_refuse_constant, parse_int=_bounded_int)
    except (ValueError, RecursionError) as error:
        raise ReportError(
            f"`{path}` is cut short or is not JSON ({error}). Download or build it again."
        ) from None


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"strict JSON has no {word}")


def _bounded_int(digits: str) -> int:
    """Python reads integers of any size, and then overflows on dividing them."""
    if len(digits) > _MAX_DIGITS:
        raise ValueError(f"an integer has over {_MAX_DIGITS} digits")
    return int(digits)


def _encode(value: JsonValue, level: int) -> Iterator[str]:
    members: list[tuple[str, JsonValue]] = []
    if level < _INDENTED_LEVELS and isinstance(value, dict):
        members = [(f"{json.dumps(key)}: ", member) for key, member in value.items()]
    elif level < _INDENTED_LEVELS and isinstance(value, list):
        members = [("", member) for member in value]
    if not members:
        yield json.dumps(value, allow_nan=False, separators=(",", ":"))
        return
    opening, closing = ("{", "}") if isinstance(value, dict) else ("[", "]")
    for position, (key, member) in enumerate(members):
        yield f"{',' if position else opening}\n{' ' * (level + 1)}{key}"
        yield from _encode(member, level + 1)
    yield f"\n{' ' * level}{closing}"
