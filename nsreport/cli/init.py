"""`nsreport init`"""

import os
from pathlib import Path

import click


@click.command("init")
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="Where the workflow finds the Action. Default: the GitHub repository that pip installed from.",
)
def command(action: str | None) -> None:
    """Write a configuration, example models and a workflow.

    A file that exists is kept as it is, except that .gitignore gets a line for the reports' folder.
    """
    from nsreport.github.workflow.scaffold import (
        LOCAL_ACTION,
        ignore_reports,
        installed_action,
        write_scaffold,
    )

    action = action or installed_action()
    files = write_scaffold(Path(), action or LOCAL_ACTION)
    for file in files:
        click.echo(f"{'wrote' if file.is_new else 'kept '} {os.path.relpath(file.path)}")
    if line := ignore_reports(Path()):
        click.echo(f"added {line} to .gitignore")
    if files[-1].is_new and action is None:
        click.echo(
            f"\nThis nsreport was not installed from GitHub, so the workflow uses {LOCAL_ACTION}.\n"
            "Before you push, copy nsreport's source tree there, or change that `uses:` line\n"
            "to the OWNER/REPO@REF that holds it."
        )
    click.echo("\nRun `nsreport build` to make a report.")
