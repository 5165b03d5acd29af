"""Every option of a run, each declared once. Flags, keys, help and the Action's inputs derive from here."""

from nsreport.config.options.row import Mark
from nsreport.config.options.stages import InputOptions, LimitOptions, MeasuringOptions, ModelOptions, Options

__all__ = [
    "ROWS",
    "InputOptions",
    "LimitOptions",
    "Mark",
    "MeasuringOptions",
    "ModelOptions",
    "Options",
    "marked",
]

ROWS = {key: Options.row(key) for key in Options.model_fields}


def marked(marks: Mark) -> list[str]:
    """The options that have all of these marks."""
    return [key for key, row in ROWS.items() if marks in row.marks]
