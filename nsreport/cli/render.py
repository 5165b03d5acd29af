"""`nsreport render`."""

from pathlib import Path

import click


@click.command("render")
@click.argument("report_path", metavar="REPORT.json", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: the report's folder.")
@click.option("--notes", type=click.Path(path_type=Path), metavar="FILE.md", help="Replace the team's notes.")
@click.option("--templates", type=click.Path(path_type=Path), metavar="DIR", help="Your own templates.")
def command(report_path: Path, out: Path | None, notes: Path | None, templates: Path | None) -> None:
    """Make all four files again from a report.json."""
    from nsreport.rendering import write_reports
    from nsreport.rendering.notes import read_notes
    from nsreport.rendering.terminal import print_summary
    from nsreport.report.file import read_report

    report = read_report(report_path)
    if notes:
        file = read_notes(notes)
        report = report.replace(team_notes=file.text, notes=[*report.notes, *file.notes])
    out = out or report_path.parent
    write_reports(report, out, templates)
    print_summary(report, out)
