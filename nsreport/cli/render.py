"""`nsreport render`."""

from pathlib import Path

import click

from nsreport.cli import PATH


@click.command("render")
@click.argument("report_path", metavar="REPORT.json", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", help="Default: the report's folder.")
@click.option("--notes", type=PATH, metavar="FILE.md", help="Replace the team's notes.")
@click.option("--templates", type=PATH, metavar="DIR", help="Your own templates.")
def command(report_path: Path, out: Path | None, notes: Path | None, templates: Path | None) -> None:
    """Make all four files again from a report.json, or all files from the folder of several models."""
    from nsreport.publishing import publish_rest
    from nsreport.rendering import write_reports
    from nsreport.rendering.notes import read_notes
    from nsreport.rendering.terminal import print_summary_of_all
    from nsreport.report.masked import masked
    from nsreport.report.report_set import read_reports

    reports = read_reports(report_path).map(masked)
    if notes:
        text, assumed = read_notes(notes)
        reports = reports.map(lambda each: each.replace(team_notes=text, notes=[*each.notes, *assumed]))
    out = out or (report_path if report_path.is_dir() else report_path.parent)
    for model, report in reports.reports.items():
        write_reports(report, out / model, templates)
    if not reports.single:
        publish_rest(reports, out, templates)
    print_summary_of_all(reports, out)
