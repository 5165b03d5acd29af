"""`nsreport merge`."""

from contextlib import nullcontext
from pathlib import Path

import click

from nsreport.cli import PATH
from nsreport.errors import ReportError


@click.command("merge")
@click.argument("paths", metavar="REPORT.json...", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, default="nsreport-out", metavar="DIR", help="Default: nsreport-out.")
@click.option("--templates", metavar="DIR", help="Templates that override the built-in ones.")
@click.option("--config", metavar="FILE", type=PATH, help="Default: nsreport.toml or pyproject.toml.")
@click.option(
    "--backend",
    "backends",
    metavar="NAME",
    multiple=True,
    help="One that must be there. Repeatable. Default: those configured.",
)
def command(
    paths: tuple[Path, ...], out: Path, templates: str | None, config: Path | None, backends: tuple[str, ...]
) -> None:
    """Join the reports of shards and backends into one, and judge it.

    A folder stands for every report.json below it. Exits as `nsreport build` does.
    """
    from nsreport.cli.finish import finish, finish_all
    from nsreport.judging.verdict import judge
    from nsreport.publishing import publish_all, report_paths, reporting_failure
    from nsreport.report.file import read_report
    from nsreport.report.model_shards import merge_models
    from nsreport.report.report_set import ReportSet, model_of, read_index
    from nsreport.report.shards import merge_reports

    # A refusal must not overwrite one of the reports that it was given.
    results = report_paths(out)
    is_given = any(each.resolve() in results for path in paths for each in (path, path / "report.json"))
    with nullcontext() if is_given else reporting_failure(out):
        files = [file for path in paths for file in _report_files(path, results)]
        if repeated := next((file for file in files if files.count(file) > 1), None):
            raise ReportError(f"`{repeated}` is given twice. Give each report once.")
        parts = {file.as_posix(): read_report(file) for file in files}
        expected = _expected_backends(config, backends)
        if any(map(model_of, parts.values())):
            indexes = [index for file in files if (index := read_index(file.parent.parent))]
            merged = merge_models(parts, indexes, expected, may_refuse=is_given)
            name = indexes[0].name if indexes else "nsreport"
            reports = ReportSet(name, {model: judge(*each) for model, each in merged.items()})
            finish_all(publish_all(reports, out, Path(templates) if templates else None), out)
        report = judge(*merge_reports(parts, expected.get("", ())))
    finish(report, out, templates)


def _expected_backends(config: Path | None, backends: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """By model. A backend whose jobs all died has left nothing that could be missed."""
    from nsreport.config.file import load_configuration

    configuration = load_configuration(config, {"backends": backends}, is_alone=True)
    return {"".join(each.model): each.backends for each in configuration.usable}


def _report_files(path: Path, results: set[Path]) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(path.rglob("report.json"))
    # An earlier merge's result may lie among its parts.
    files = [file for file in files if file.resolve() not in results] or files
    if not files:
        raise ReportError(f"There is no report.json below `{path}`. Give the folders that `--out` named.")
    return files
