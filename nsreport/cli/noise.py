"""`nsreport noise`."""

from typing import Any

import click

from nsreport.cli.options import option_flags, read_options


@option_flags()
@click.command("noise")
@click.option("--seeds", default=8, type=click.IntRange(2, 100), metavar="N", help="Rebuilds. Default: 8.")
def command(seeds: int, **flags: Any) -> None:
    """Rebuild the candidate under several seeds, and print the `max-drop` that their spread supports.

    It takes the options of `build`, measures the work tree alone, and writes no report.
    """
    from nsreport.judging.noise import noise_of
    from nsreport.rendering.terminal import show_progress
    from nsreport.rendering.terminal.noise import describe_noise
    from nsreport.workers.reseeding import measure_seeds

    options = read_options(flags)
    with show_progress() as progress:
        by_backend = measure_seeds(options, seeds, progress)
    texts = [
        (f"On {backend}:\n" if len(by_backend) > 1 else "")
        + describe_noise(noise_of(by_seed), options.max_drop)
        for backend, by_seed in by_backend.items()
    ]
    click.echo("\n\n".join(texts))
