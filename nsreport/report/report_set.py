"""All the reports of one run: one for each model, in subfolders that an index lists."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from nsreport.config.model_tables import MOST_MODELS, check_model_name
from nsreport.config.values import check_name
from nsreport.errors import ReportError
from nsreport.report.file import MAX_REPORT_BYTES, read_report, write_atomically
from nsreport.report.schema import WORST_FIRST, Reason, Record, Report, Verdict

INDEX_FILE = "nsreport-index.json"
_MAX_INDEX_BYTES = 2**16


def _checked_by(check: Callable[[str], object]) -> AfterValidator:
    def checked(name: str) -> str:
        check(name)
        return name

    return AfterValidator(checked)


class ReportIndex(Record):
    name: Annotated[str, _checked_by(check_name)]
    # They become paths, and the index may be a fork's.
    models: list[Annotated[str, _checked_by(check_model_name)]] = Field(min_length=1, max_length=MOST_MODELS)


@dataclass(frozen=True)
class ReportSet:
    name: str
    reports: Mapping[str, Report]
    """By model. The report of a configuration without `[models.NAME]` has the empty name."""

    @classmethod
    def of(cls, report: Report) -> "ReportSet":
        return cls(report.name, {"": report})

    @property
    def single(self) -> Report | None:
        return self.reports.get("")

    @property
    def verdict(self) -> Verdict:
        return min((report.verdict for report in self.reports.values()), key=WORST_FIRST.index)

    @property
    def has_news(self) -> bool:
        return any(report.has_news for report in self.reports.values())

    def map(self, change: Callable[[Report], Report]) -> "ReportSet":
        return ReportSet(self.name, {model: change(report) for model, report in self.reports.items()})


def model_of(report: Report) -> str:
    """Empty where the configuration names no models."""
    names = report.options.get("model")
    name = str(names[0]) if isinstance(names, list) and names else ""
    try:
        if name:
            check_model_name(name)
    except ValueError as error:
        raise ReportError(f"A report is of the model {name[:200]!r}: {error}.") from None
    return name


def failed_model(model: str, message: str) -> Report:
    reason = Reason.of("not-measured", "error", message)
    return Report(
        verdict="error", runs=[], name=model, error=message, reasons=[reason], options={"model": [model]}
    )


def write_index(out: Path, name: str, models: Iterable[str]) -> None:
    write_atomically(out / INDEX_FILE, json.dumps({"name": name, "models": list(models)}, indent=1) + "\n")


def read_index(folder: Path) -> ReportIndex | None:
    path = folder / INDEX_FILE
    if not path.exists():
        return None
    try:
        with path.open("rb") as file:
            return ReportIndex.model_validate_json(file.read(_MAX_INDEX_BYTES))
    except (OSError, ValueError):
        raise ReportError(
            f"`{path}` is not an index of models that nsreport wrote. Build it again."
        ) from None


def has_reports(folder: Path) -> bool:
    return (folder / "report.json").exists() or (folder / INDEX_FILE).exists()


def read_reports(path: Path) -> ReportSet:
    """A report.json, or a run's folder. A model whose report is absent or broken gets an error report."""
    folder = path.parent if path.name == INDEX_FILE else path
    index = read_index(folder) if folder.is_dir() else None
    if index is None:
        return ReportSet.of(read_report(path / "report.json" if path.is_dir() else path))
    files = {model: folder / model / "report.json" for model in index.models}
    if sum(file.stat().st_size for file in files.values() if file.exists()) > MAX_REPORT_BYTES:
        raise ReportError(
            f"The reports in `{folder}` are over the limit of {MAX_REPORT_BYTES // 2**20} MiB in all. "
            "Build them in parts, with `--model`."
        )
    return ReportSet(index.name, {model: _read_model(model, file) for model, file in files.items()})


def _read_model(model: str, file: Path) -> Report:
    if not file.exists():
        return failed_model(model, "The run ended before it had a report of this model.")
    try:
        return read_report(file).replace(name=model)
    except ReportError as error:
        return failed_model(model, str(error))
