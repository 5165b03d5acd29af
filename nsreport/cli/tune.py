"""`nsreport tune`."""

import sys
from typing import Any

import click

from nsreport.cli.options import option_flags, read_options
from nsreport.config.row import Mark


@option_flags(Mark.TUNE)
@click.command("tune")
@click.option(
    "--target-sqnr",
    required=True,
    type=click.FloatRange(-200, 200),
    metavar="DB",
    help="The gated figure to reach.",
)
@click.option("--max-rebuilds", default=8, type=click.IntRange(min=1), metavar="N", help="Default: 8.")
def command(target_sqnr: float, max_rebuilds: int, **flags: Any) -> None:
    """Find the smallest set of layers to keep in float to reach an SQNR.

    The candidate's factory must take a parameter `keep_float`. Exits 0 if the target is reached and
    confirmed on other batches, and 1 if it is not.
    """
    from nsreport.errors import ConfigError
    from nsreport.rendering.terminal import show_progress
    from nsreport.repairing.summary import describe_tuning
    from nsreport.workers.jobs import Tune
    from nsreport.workers.prepare import run_prepare
    from nsreport.workers.processes import open_workers

    options = read_options(flags).replace(shard=None, base_ref=None)
    if not ((options.reference or options.baseline) and options.candidate and options.inputs):
        raise ConfigError("`tune` needs --baseline (the float model), --candidate and --inputs.")
    if len(options.backends) > 1:
        raise ConfigError(
            f"`tune` works on one backend. Choose one, as in `--backend {options.backends[0]}`."
        )
    with show_progress() as progress, open_workers(options, progress) as workers:
        run_prepare(workers)
        tuning = workers.run(Tune(target_sqnr, max_rebuilds), workers.backends[0])
    click.echo(describe_tuning(tuning))
    sys.exit(0 if tuning.outcome in ("already", "confirmed") else 1)
