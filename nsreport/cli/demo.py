"""`nsreport demo`."""

from pathlib import Path

import click

_MODELS = "nsreport.demo.models"


@click.command("demo")
@click.option(
    "--out", default="nsreport-demo", metavar="DIR", help="Where the reports go. Default: nsreport-demo."
)
def command(out: str) -> None:
    """Train and quantize a small model, plant a fault, and find and repair it. Works offline."""
    from nsreport import pipeline, publishing
    from nsreport.config.options import Options
    from nsreport.errors import ComparisonError
    from nsreport.rendering.terminal import print_summary, show_progress

    options = Options(
        name="demo",
        reference=f"{_MODELS}:float_model",
        baseline=f"{_MODELS}:int8_model",
        candidate=f"{_MODELS}:changed_model",
        inputs=f"{_MODELS}:batches",
        logits=True,
        suggest=True,
    )
    click.echo(
        "A small convolutional net learns to tell textures apart, and is quantized to int8.\n"
        "Then a change gives one layer a fixed range of 0 to 1. This is what its pull request would show.\n"
    )
    publishing.clear(Path(out))
    with publishing.reporting_failure(Path(out)), show_progress() as progress:
        report = pipeline.build(options, progress)
    print_summary(publishing.publish(report, Path(out)), Path(out))
    if report.verdict == "error":
        raise ComparisonError("The demo could not be measured.")
    if report.verdict == "fail":
        click.echo("\nThe gate failed, as it should: `nsreport build` would exit 1 here.")
