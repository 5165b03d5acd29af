"""Every option of a run, each declared once. Flags, keys, help and the Action's inputs derive from here."""

from pydantic import JsonValue, model_validator

from nsreport.config.options.common import OptionError
from nsreport.config.options.row import PATH, TRACE, TUNE, Mark, option
from nsreport.config.options.stages import InputOptions, LimitOptions, MeasuringOptions, ModelOptions

__all__ = [
    "ROWS",
    "InputOptions",
    "LimitOptions",
    "Mark",
    "MeasuringOptions",
    "OptionError",
    "Options",
    "marked",
]


class Options(LimitOptions, MeasuringOptions, ModelOptions):
    suggest: bool = option(False, "", "Rebuild once with the worst layers in float, and measure the gain.")
    timeout: float | None = option(None, "SECONDS", "Stop a worker that runs longer.", TUNE | TRACE, gt=0)
    threads: int | None = option(None, "N", "torch's thread count.", TUNE, ge=1, le=1024)
    out: str = option("nsreport-out", "DIR", "Where the reports go.", PATH)
    notes: str | None = option(None, "FILE.md", "Your own text, to add to the report.", PATH)
    templates: str | None = option(None, "DIR", "Templates that override the built-in ones.", PATH)

    def recorded(self) -> dict[str, JsonValue]:
        """As a report holds them."""
        return self.model_dump(mode="json", exclude={"out"})

    @model_validator(mode="after")
    def _check_combinations(self) -> "Options":
        if self.reference and self.base_ref:
            raise OptionError(
                "`--reference` and `--base-ref` each choose the previous model, so give only one. "
                "To judge against another commit, drop `--reference` and give the float model as "
                "`--baseline`. To judge the candidate against `--baseline`, drop `--base-ref`.",
                "reference",
                "base_ref",
            )
        if self.previous and (self.reference or self.base_ref):
            other = "reference" if self.reference else "base_ref"
            raise OptionError(
                f"`--previous` and `--{other.replace('_', '-')}` each choose the previous model, so give "
                "only one. To judge against a stored report as well, give it as `--anchor`.",
                "previous",
                other,
            )
        if not self.metric and (self.min_metric is not None or self.max_metric_drop is not None):
            raise OptionError(
                "`--min-metric` and `--max-metric-drop` gate a metric. Give `--metric` too.",
                "min_metric",
                "max_metric_drop",
            )
        return self


ROWS = {key: Options.row(key) for key in Options.model_fields}


def marked(marks: Mark) -> list[str]:
    """The options that have all of these marks."""
    return [key for key, row in ROWS.items() if marks in row.marks]
