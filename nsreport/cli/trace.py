"""`nsreport trace`."""

from typing import Any

import click

from nsreport.cli.options import option_flags, read_options
from nsreport.config.options import Mark


@option_flags(Mark.TRACE)
@click.command("trace")
@click.argument("spec")
def command(spec: str, **flags: Any) -> None:
    """Print the ops of one forward pass on the first batch, and the layers that they form."""
    from nsreport.workers.jobs import ListOps
    from nsreport.workers.prepare import run_prepare
    from nsreport.workers.processes import open_workers

    options = read_options(flags).replace(candidate=spec, shard=None)
    with open_workers(options) as workers:
        run_prepare(workers)
        click.echo(workers.run(ListOps(), workers.backends[0]))
