"""The `nsreport` command. Each subcommand is `command` in the module of its name, imported when it runs."""

import importlib
import sys
from pathlib import Path
from typing import Any

import click

from nsreport.cli.pipes import make_pipes_harmless
from nsreport.errors import NsreportError, describe_failure, did_you_mean
from nsreport.measuring.layers.allocator import collect_rarely
from nsreport.workers.interrupts import exit_code_for, termination_as_interrupt

PATH = click.Path(path_type=Path)
SUMMARIES = {
    "build": "Compare a candidate model with a baseline and write the reports.",
    "comment": "Post a report as a pull request's sticky comment.",
    "demo": "Quantize a small model, plant a fault and find it.",
    "init": "Write a configuration, a models file and a workflow.",
    "merge": "Join the reports of shards and backends into one.",
    "noise": "Find the max-drop that rebuilding under other seeds supports.",
    "render": "Make every report file again from report.json.",
    "trace": "Print a model's ops and layers.",
    "tune": "Find the layers to keep in float, or a recipe for each.",
    "verify": "Run a report again and check that its figures agree.",
}


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        make_pipes_harmless()
        collect_rarely()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"nsreport.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in SUMMARIES and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command `{args[0]}`.{did_you_mean(args[0], SUMMARIES)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with termination_as_interrupt():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt as interrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(exit_code_for(interrupt))
        except Exception as error:
            # Python's own exit code for these is 1, which would read as a failed gate.
            click.echo(f"Error: {describe_failure(error)}", err=True)
            sys.exit(NsreportError.exit_code)


@click.group("nsreport", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nsreport", message="nsreport %(version)s")
def main() -> None:
    """Compare quantized PyTorch models layer by layer, and gate pull requests on the result."""
