"""How long a plain call takes. No other record differs from run to run."""

from nsreport.report.schema.records import Interval, Record


class Latency(Record):
    """Medians over rounds, in each of which every model is timed on the first batch."""

    reference_seconds: float
    candidate_seconds: float
    ratio: float
    """The candidate's time to the reference's, round by round. Above 1 is slower."""
    interval: Interval
    """Of the ratio, from the rounds' order statistics."""
    rounds: int
    samples: int
