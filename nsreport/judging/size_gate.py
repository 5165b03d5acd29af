"""The reasons that `--max-growth` gives."""

from collections.abc import Iterator

from nsreport.report.schema import Measurement, Reason


def growth_reasons(
    previous: Measurement | None, current: Measurement, limit: float | None
) -> Iterator[Reason]:
    """`limit` is in percent."""
    if limit is None:
        return
    before, after = previous.coverage.weight_bytes if previous else 0, current.coverage.weight_bytes
    if not (before and after):
        whose = "previous model" if after else "candidate"
        why = f"the size of the {whose}'s weights is not known" if previous else "there is no previous model"
        yield Reason.of("limit-not-applied", "warn", f"--max-growth was not applied: {why}.")
    elif 100 * (after - before) > limit * before:
        sizes = f"{100 * (after - before) / before:.4g}%, from {before:,} to {after:,} bytes"
        yield Reason.of("grew", "fail", f"The weights grew by {sizes}; {limit:g}% is allowed.")
