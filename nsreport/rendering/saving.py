"""The report that the library hands out, which can save and show itself."""

from pathlib import Path

from nsreport.rendering.folder import write_reports
from nsreport.rendering.html.page import notebook_frame
from nsreport.report import file, schema


class Report(schema.Report):
    def save(self, folder: str | Path) -> None:
        """Writes report.json, report.md, comment.md and report.html."""
        write_reports(self, Path(folder))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, schema.Report) and vars(self) == vars(other)

    def _repr_html_(self) -> str:
        return notebook_frame(self)


def savable(report: schema.Report) -> Report:
    return Report.model_construct(**vars(report))


def read_report(path: str | Path) -> Report:
    """Opens a report.json of this or any earlier release."""
    return savable(file.read_report(path))
