"""What the local figures were measured on."""

from nsreport.report.schema import Measurement
from nsreport.wording import counted

_NAMED_BATCHES = 4


def sampling_line(measurement: Measurement) -> str:
    """Empty where they cover every batch."""
    sampling = measurement.sampling
    if not measurement.is_explained:
        return "The layers' errors were not measured; `--explain` measures them."
    if sampling is None or len(sampling.batches) >= measurement.batches:
        return ""
    if not sampling.batches:
        return "None of this shard's batches was sampled for the local figures; the merged report has them."
    if sampling.is_by_error:
        return (
            f"The layers' figures are from the worst {len(sampling.batches):,} "
            f"of {counted(measurement.batches, 'batch')}."
        )
    line = f"Local figures are from {len(sampling.batches):,} of {counted(measurement.batches, 'batch')}"
    if not sampling.added:
        return f"{line}, spread evenly."
    added = ", ".join(map(str, sampling.added[:_NAMED_BATCHES]))
    more = " and others" if len(sampling.added) > _NAMED_BATCHES else ""
    which = (
        f"batches {added}{more}, which stand" if len(sampling.added) > 1 else f"batch {added}, which stands"
    )
    return f"{line}: an even spread, and {which} out."
