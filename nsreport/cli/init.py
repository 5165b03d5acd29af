"""`nsreport init`"""

import os
from pathlib import Path

import click

from nsreport.config.specs import PathSpec, parse_spec


@click.command("init")
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="Where the workflow finds the Action. Default: the GitHub repository that pip installed from.",
)
@click.option("--baseline", metavar="SPEC", help="Your float model.")
@click.option("--candidate", metavar="SPEC", help="Your quantized model.")
@click.option("--inputs", metavar="SPEC", help="What both run on.")
def command(action: str | None, **given: str | None) -> None:
    """Write a configuration and a workflow: for your models, or else for an example.

    A file that exists is kept as it is, except that .gitignore gets a line for the reports' folder.
    """
    from nsreport.github.workflow import scaffold

    specs = {key: spec for key in ("baseline", "candidate", "inputs") if (spec := given[key])}
    if specs and (missing := [key for key in given if key not in specs]):
        raise click.UsageError(f"Give `--{missing[0]}` too, or give no model and get an example.")
    action = action or scaffold.installed_action()
    files = scaffold.write_scaffold(Path(), action or scaffold.LOCAL_ACTION, specs)
    for path, is_new in files.items():
        click.echo(f"{'wrote' if is_new else 'kept '} {os.path.relpath(path)}")
    if line := scaffold.ignore_reports(Path()):
        click.echo(f"added {line} to .gitignore")
    for parsed in map(parse_spec, specs.values()):
        if isinstance(parsed, PathSpec) and not os.path.exists(parsed.path):
            click.echo(
                f"\n{parsed.path} does not exist. Correct it in nsreport.toml, "
                "or set `prepare` to what writes it."
            )
    *_, has_new_workflow = files.values()
    if has_new_workflow and action is None:
        click.echo(
            f"\nThis nsreport was not installed from GitHub, so the workflow uses {scaffold.LOCAL_ACTION}.\n"
            "Before you push, copy nsreport's source tree there, or change that `uses:` line\n"
            "to the OWNER/REPO@REF that holds it."
        )
    click.echo("\nRun `nsreport build` to make a report.")
