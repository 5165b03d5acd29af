"""What the worker of a base commit gives back."""

from nsreport.report.schema import Measured, Record, Sums


class BaseResult(Record):
    """What a base's worker found: a measurement, or one of three reasons for none."""

    previous: Measured | None = None
    drift: Sums | None = None
    notes: tuple[str, ...] = ()
    has_saved_results: bool = False
    """They wait for the head's metrics, since the base's may be other code."""
    missing: str | None = None
    error: str | None = None
    leak: str | None = None
    """The head's code got in, which `--accept-drop` does not waive."""
