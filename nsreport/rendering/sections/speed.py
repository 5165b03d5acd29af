"""How fast a model is."""

from nsreport.rendering.sections.section import Section
from nsreport.report import notation
from nsreport.report.schema import Latency, Run
from nsreport.wording import counted

# Run by PyTorch itself, these flows only simulate their integer kernels.
_SIMULATED = ("pt2e", "qat")


def speed(run: Run) -> list[Section]:
    latency = run.current.latency if run.current else None
    if run.current is None or latency is None:
        return []
    bounds = f"{_times(latency.interval.low)} to {_times(latency.interval.high)}"
    text = (
        f"A call takes {_times(latency.ratio)} the reference's time (95% interval: {bounds}): "
        f"{duration(latency.candidate_seconds)} against {duration(latency.reference_seconds)}."
    )
    if run.current.flow in _SIMULATED and run.current.twin is None:
        text += (
            " PyTorch only simulates this flow's kernels; give what is deployed as `--shipped` to time it."
        )
    threads = f" with {counted(run.machine.threads, 'thread')}" if run.machine.threads else ""
    footnote = (
        f"Medians of {counted(latency.rounds, 'interleaved round')} on the first batch, "
        f"of {counted(latency.samples, 'sample')}{threads}. Times depend on the machine, and never gate."
    )
    title = (
        f"The quantized model is {direction} than the reference" if (direction := _direction(latency)) else ""
    )
    return [Section(title or "No clear difference in speed", paragraphs=[text], footnote=footnote)]


def _direction(latency: Latency) -> str:
    return "slower" if latency.interval.low > 1 else "faster" if latency.interval.high < 1 else ""


def relative_time(latency: Latency) -> str:
    return f"{_times(latency.ratio)}, {_direction(latency) or 'no clear difference'}"


def duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{notation.number(seconds * factor, 2 if seconds * factor < 10 else 0)} {unit}"


def _times(ratio: float) -> str:
    return f"{notation.number(ratio, 2)}×"
