"""`nsreport comment`"""

import os
from pathlib import Path

import click

from nsreport.cli import PATH


@click.command("comment")
@click.argument("report_path", metavar="REPORT.json", type=PATH)
@click.option(
    "--when",
    type=click.Choice(["always", "on-change"]),
    default="always",
    show_default=True,
    help="With on-change, an unchanged model only updates a comment that is already there.",
)
@click.option("--artifact-url", metavar="URL", help="Where the HTML report can be downloaded.")
@click.option("--author", metavar="LOGIN", default="", help="The login of a GitHub App's token.")
@click.option(
    "--templates",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of templates that override the built-in ones.",
)
def command(
    report_path: Path, when: str, artifact_url: str | None, author: str, templates: Path | None
) -> None:
    """Post a report on its pull request, or update its comment.

    For several models, give their folder.
    Reads GITHUB_TOKEN and the GITHUB_* variables of an Actions job. Exits 0 whatever the verdict.
    """
    from nsreport.errors import NsreportError
    from nsreport.github.commands import as_inert_line
    from nsreport.github.event import read_event
    from nsreport.github.showing.sticky import distrust, publish_comment
    from nsreport.rendering import render_comment_of_all
    from nsreport.report.masked import masked
    from nsreport.report.report_set import read_reports

    try:
        reports = read_reports(report_path).map(masked)
        event = read_event(os.environ)
        shown = reports.map(distrust) if event.payload.workflow_run else reports
        text = render_comment_of_all(shown, artifact_url, templates)
        create = when == "always" or reports.has_news
        outcome = publish_comment(event, reports.name, text, create=create, author=author)
    except NsreportError as error:
        raise NsreportError(as_inert_line(str(error))) from None
    click.echo(as_inert_line(f"{outcome.message} {outcome.url}"))
