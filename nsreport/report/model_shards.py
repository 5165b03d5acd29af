"""Joins the reports of a job matrix over several models."""

from collections.abc import Mapping, Sequence

from nsreport.config.options import Options
from nsreport.errors import ReportError
from nsreport.report.report_set import ReportIndex, failed_model, model_of
from nsreport.report.schema import Report
from nsreport.report.shards import Unjudged, merge_reports


def merge_models(
    parts: Mapping[str, Report],
    indexes: Sequence[ReportIndex],
    backends: Mapping[str, Sequence[str]],
    may_refuse: bool,
) -> dict[str, Unjudged]:
    """A model whose parts do not fit gets an error report, or with `may_refuse` raises."""
    unnamed = {source: report for source, report in parts.items() if not model_of(report)}
    for source, report in unnamed.items():
        if report.runs:
            raise ReportError(
                f"`{source}` is not of a `[models.NAME]`, as the other reports are. Merge it apart."
            )
    names = [*(name for index in indexes for name in index.models), *map(model_of, parts.values())]
    merged = {}
    for name in dict.fromkeys(filter(None, names)):
        own = {source: report for source, report in parts.items() if model_of(report) == name}
        try:
            if not own:
                raise ReportError("No job has left a report of this model. Give every job's whole folder.")
            # A job that failed before it came to any model has failed for each.
            merged[name] = merge_reports(own | unnamed, backends.get(name, ()))
        except ReportError as error:
            if may_refuse:
                raise
            merged[name] = _failed(name, str(error))
        if not merged[name].runs:
            merged[name] = _failed(name, merged[name].report.error or "")
    return merged


def _failed(model: str, message: str) -> Unjudged:
    return Unjudged(failed_model(model, message), [], Options())
