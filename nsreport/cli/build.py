"""`nsreport build`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from nsreport.cli.options import option_flags, read_configuration
from nsreport.config.options import Options
from nsreport.config.salvage import flags_in, salvage
from nsreport.config.stored import stored_paths


class _Build(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            _replace_stale_report(error.format_message(), flags_in(words))
            raise


@option_flags()
@click.command("build", cls=_Build)
def command(**flags: Any) -> None:
    """Compare a candidate model with a baseline and write the reports.

    Exits 0 on pass or warn, 1 on fail, and 2 if something could not be measured.
    """
    from nsreport import pipeline, publishing
    from nsreport.cli.finish import finish, finish_all
    from nsreport.cli.several_models import build_models
    from nsreport.errors import describe_failure
    from nsreport.rendering.terminal import show_progress

    try:
        configuration = read_configuration(flags)
    except Exception as error:
        _replace_stale_report(describe_failure(error), flags)
        raise
    options, out = configuration.run, Path(configuration.run.out)
    stored = [path for each in configuration.usable for path in stored_paths(each)]
    publishing.refuse_to_replace(stored, out, configuration.models)
    if configuration.models:
        finish_all(build_models(configuration, flags["config"]), out)
    publishing.clear(out)
    with publishing.reporting_failure(out, options.name), show_progress() as progress:
        report = pipeline.build(options, progress, config=flags["config"])
    finish(report, out, options.templates)


def _replace_stale_report(message: str, flags: Mapping[str, Any]) -> None:
    from nsreport.publishing import leave_error
    from nsreport.report.report_set import has_reports

    out = Path(salvage("out", flags) or Options().out)
    # A slip on the command line does not deserve a new folder that nobody named.
    if flags.get("out") or has_reports(out):
        leave_error(message, out, salvage("name", flags) or Options().name)
