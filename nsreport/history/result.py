"""What the worker of a base commit gives back."""

from nsreport.report.schema import Measured, Record, Sums
from nsreport.report.schema.report import OtherInputs


class BaseResult(Record):
    """What a base's worker found: a measurement, or a reason for none."""

    previous: Measured | None = None
    drift: Sums | None = None
    other_inputs: OtherInputs | None = None
    notes: tuple[str, ...] = ()
    has_saved_results: bool = False
    """They wait for the head's metrics, since the base's may be other code."""
    missing: str | None = None
    error: str | None = None
    leak: str | None = None
    """The head's code got in, which `--accept-drop` does not waive."""
    shared: tuple[str, ...] = ()
    """Model files that the commit has no version of, so that it reads the head's or none."""
    needs: tuple[str, ...] = ()
    """Built models that were held back, and that the reference cannot do without."""
