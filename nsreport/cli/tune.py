"""`nsreport tune`."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nsreport.cli.options import option_flags, read_options
from nsreport.config.options import Mark, Options
from nsreport.config.values import parse_size
from nsreport.errors import ConfigError, NsreportError


@option_flags(Mark.TUNE)
@click.command("tune")
@click.option(
    "--target-sqnr", type=click.FloatRange(-200, 200), metavar="DB", help="The gated figure to reach."
)
@click.option(
    "--max-size", type=parse_size, metavar="SIZE", help="With recipes, the most for the weights to take."
)
@click.option(
    "--together",
    multiple=True,
    metavar="NAMES",
    help="Sibling layers that must share a recipe, such as q_proj,k_proj,v_proj. Repeatable.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the choice as JSON.",
)
@click.option("--max-rebuilds", default=8, type=click.IntRange(min=1), metavar="N", help="Default: 8.")
def command(
    target_sqnr: float | None,
    max_size: int | None,
    together: Sequence[str],
    save: Path | None,
    max_rebuilds: int,
    **flags: Any,
) -> None:
    """Find the layers to keep in float, or with --recipe a recipe for each layer.

    The candidate's factory must take a parameter `keep_float`, or with recipes `recipe_of`. Exits 0 if the
    goal is reached and confirmed on other batches, and 1 if it is not.
    """
    from nsreport.rendering.terminal import show_progress
    from nsreport.rendering.terminal.tuning import describe_tuning
    from nsreport.repairing.result import Goal
    from nsreport.report.file import write_atomically
    from nsreport.workers.jobs import Tune
    from nsreport.workers.prepare import run_prepare
    from nsreport.workers.processes import open_workers

    options = read_options(flags).replace(shard=None, base_ref=None)
    _check(options, target_sqnr, max_size, together)
    siblings = tuple(tuple(names.replace(",", " ").split()) for names in together)
    goal = Goal(target_db=target_sqnr, max_bytes=max_size, most_rebuilds=max_rebuilds)
    with show_progress() as progress, open_workers(options, progress) as workers:
        run_prepare(workers)
        tuning = workers.run(Tune(goal, siblings), workers.backends[0])
    outcome, chosen = tuning.outcome, tuning.chosen
    choice = chosen and (chosen.recipe_of if options.recipes else chosen.keep_float)
    click.echo(describe_tuning(tuning))
    if options.recipes and save is None and outcome != "unreached":
        click.echo(f"\nrecipe_of = {choice!r}")
    is_met = outcome in ("already", "confirmed")
    if save and outcome == "unreached":
        click.echo(f"`{save}` was not written.")
    elif save:
        try:
            write_atomically(save, json.dumps(choice, indent=2) + "\n")
        except NsreportError:
            click.echo(json.dumps(choice))  # or the search would be lost
            raise
        click.echo(f"Saved to `{save}`.")
    sys.exit(0 if is_met else 1)


def _check(
    options: Options, target_sqnr: float | None, max_size: int | None, together: Sequence[str]
) -> None:
    if not ((options.reference or options.baseline) and options.candidate and options.inputs):
        raise ConfigError("`tune` needs --baseline (the float model), --candidate and --inputs.")
    if len(options.backends) > 1:
        raise ConfigError(
            f"`tune` works on one backend. Choose one, as in `--backend {options.backends[0]}`."
        )
    if (target_sqnr is None) == (max_size is None):
        raise ConfigError("`tune` needs one goal: `--target-sqnr`, or with recipes `--max-size`.")
    if target_sqnr is not None and math.isnan(target_sqnr):
        raise ConfigError("`--target-sqnr` cannot be nan: expected a number of dB.")
    if len(options.recipes) < 2 and (options.recipes or max_size is not None or together):
        raise ConfigError(
            "A mix needs two recipes or more, each as `--recipe NAME=SPEC`. The float model can be one."
        )
