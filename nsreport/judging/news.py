"""Whether a report has anything to tell."""

from nsreport.report.schema import Report

_VISIBLE_DROP_DB = 0.05


def has_news(report: Report) -> bool:
    """False only for a pass in which nothing that a reviewer could see has changed."""
    return report.verdict != "pass" or any(
        run.change is None
        or run.change.drop_db is None
        or abs(run.change.drop_db) >= _VISIBLE_DROP_DB
        or run.change.layers
        for run in report.runs
    )
