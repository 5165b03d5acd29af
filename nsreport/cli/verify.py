"""`nsreport verify`."""

import sys
from pathlib import Path

import click

from nsreport.cli import PATH
from nsreport.errors import ReportError

_MOST_FIGURES = 5


@click.command("verify")
@click.argument("path", metavar="REPORT.json", type=PATH)
@click.option("--prepare", metavar="COMMAND", help="The build's command, if no configuration file has it.")
def command(path: Path, prepare: str | None) -> None:
    """Run a report again, from the folder it was built in, and check that its figures agree.

    This imports the code that the report names, and runs its `--prepare` command. Exits 0 if the figures
    agree, 1 if they do not, and 2 if the run cannot be repeated.
    """
    from nsreport import pipeline
    from nsreport.config.command import config_in
    from nsreport.config.options import Mark, marked
    from nsreport.config.withheld import restored, withheld
    from nsreport.judging.verdict import judge
    from nsreport.masking import Secrets, named_in_command
    from nsreport.rendering.terminal import show_progress
    from nsreport.report import verify
    from nsreport.report.file import read_report
    from nsreport.report.masked import masked

    recorded = read_report(path)
    stored = verify.options_to_repeat(recorded)
    options = restored(stored, config := config_in(recorded.command), prepare)
    if prepare and withheld(options.prepare or "") != withheld(stored.prepare or ""):
        _say("`--prepare` is not the command that the report was built with.")
    secrets = Secrets(named_in_command(options.prepare or ""))
    _say("About to import and run:")
    for key in (*marked(Mark.COMMAND), *marked(Mark.SPEC), "base_ref", "anchor", "allow_pickle"):
        if getattr(options, key):
            _say(f"  {key.replace('_', '-')}: {secrets.mask(', '.join(options.as_words(key)))}")

    with show_progress() as progress:
        found = pipeline.build(options, progress, config=config)
    # The recorded names are masked, and the figures are compared by name.
    found = masked(judge(found, verify.with_stored_models(recorded, found), options))
    recorded = masked(recorded)
    if failure := verify.new_failure(recorded, found):
        raise ReportError(f"The run could not be repeated. {failure}")

    figures = list(verify.differing_figures(recorded, found))
    conditions = list(verify.differing_conditions(recorded, found))
    _say(f"The figures differ in {len(figures)} places." if figures else "The figures agree.")
    if figures and not conditions:
        _say("The inputs, weights, torch and CPU are the same: the code, or the report itself, was changed.")
    for position, condition in enumerate(conditions):
        _say(f"{'First difference' if figures and not position else 'Different'}: {condition}")
    for figure in figures[:_MOST_FIGURES]:
        _say(f"  {figure}")
    sys.exit(1 if figures else 0)


def _say(line: str) -> None:
    from nsreport.rendering.text import without_workflow_commands
    from nsreport.wording import visible

    click.echo(without_workflow_commands(visible(line)))
