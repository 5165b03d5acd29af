"""`nsreport build` for a configuration with `[models.NAME]` tables."""

from pathlib import Path

from nsreport import pipeline, publishing
from nsreport.config.model_tables import Configuration
from nsreport.config.options import Options
from nsreport.progress import Progress
from nsreport.rendering.terminal import show_progress
from nsreport.report.report_set import ReportSet, failed_model, read_reports, write_index


def build_models(configuration: Configuration, config: Path | None) -> ReportSet:
    """Each report is written as soon as it is made, so that a run which is cut short keeps it."""
    run, models = configuration.run, configuration.models
    out, templates = Path(run.out), Path(run.templates) if run.templates else None
    publishing.clear(out, keep_models=bool(run.model))
    for name in models:
        publishing.clear(out / name)
    write_index(out, run.name, models)
    try:
        with show_progress() as progress, pipeline.open_run(config) as build:
            for name, options in models.items():
                if isinstance(options, Options):
                    report = build(options, _naming(name, progress))
                else:
                    report = failed_model(name, str(options))
                publishing.publish(report, out / name, templates)
    finally:
        reports = publishing.publish_rest(read_reports(out), out, templates)
    return reports


def _naming(model: str, progress: Progress) -> Progress:
    return lambda stage, done, total: progress(f"{model}: {stage}", done, total)
