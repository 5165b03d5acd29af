"""The two small charts inside a layer. A page holds thousands, so each is one short SVG path."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nsreport.report import notation
from nsreport.report.schema import Histogram, Quantization, Weight
from nsreport.report.sums import IDENTICAL_DB

_HEIGHT = 40
_MAX_BINS = 48


@dataclass(frozen=True)
class ValuePlot:
    """The axis starts at `view_left` and spans `view_width`, counted in bins from the first."""

    path: str
    view_left: float
    view_width: float
    low: str
    high: str
    range_left: float = 0
    range_width: float = 0
    range_text: str = ""


@dataclass(frozen=True)
class ChannelPlot:
    path: str
    bars: int
    weight: str
    top: str


def value_plot(histogram: Histogram, stored: Quantization | None) -> ValuePlot | None:
    filled = [index for index, amount in enumerate(histogram.counts) if amount > 0]
    if not filled or abs(histogram.exponent) > 900 or abs(histogram.first) > 2**50:
        return None
    counts = [max(amount, 0) for amount in histogram.counts[filled[0] : filled[-1] + 1]]
    merged = math.ceil(len(counts) / _MAX_BINS)
    # A logarithmic height keeps a lone outlier visible.
    heights = [math.log(1 + sum(counts[at : at + merged])) for at in range(0, len(counts), merged)]
    start = math.ldexp(histogram.first + filled[0], histogram.exponent)
    step = math.ldexp(merged, histogram.exponent)
    path = _skyline(heights, max(heights))
    end = start + step * len(heights)
    if stored is None or stored.low is None or stored.high is None:
        return ValuePlot(path, 0, len(heights), notation.significant(start), notation.significant(end))
    low, high = min(start, stored.low), max(end, stored.high)
    return ValuePlot(
        path,
        view_left=_short((low - start) / step),
        view_width=_short((high - low) / step),
        low=notation.significant(low),
        high=notation.significant(high),
        range_left=_short((stored.low - start) / step),
        range_width=_short(max(stored.high - stored.low, 0) / step),
        range_text=f"{notation.significant(stored.low)} to {notation.significant(stored.high)}",
    )


def channel_plot(weight: Weight) -> ChannelPlot | None:
    inexact = [sqnr_db for sqnr_db in weight.channel_sqnr_db if sqnr_db < IDENTICAL_DB]
    if not inexact:
        return None
    top_db = max(10 * math.ceil(max(inexact) / 10), 10)
    bars = len(weight.channel_sqnr_db)
    return ChannelPlot(
        _skyline(weight.channel_sqnr_db, top_db), bars, notation.weight_name(weight), f"{top_db} dB"
    )


def _skyline(values: Sequence[float], top: float) -> str:
    """Bars of width 1 standing on y = 40."""
    steps = [f"M0 {_HEIGHT}"]
    last = _HEIGHT
    for position, value in enumerate(values):
        y = _HEIGHT - math.ceil(_HEIGHT * min(max(value / top, 0), 1))
        if y != last:
            steps.append(f"H{position}V{y}")
            last = y
    return "".join([*steps, f"H{len(values)}V{_HEIGHT}"])


def _short(value: float) -> float:
    rounded = round(value, 2)
    return int(rounded) if rounded.is_integer() else rounded
