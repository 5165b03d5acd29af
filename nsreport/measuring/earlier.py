"""Measures another commit's candidate as the head's was measured, without running a reference twice."""

from collections.abc import Callable
from pathlib import Path

from nsreport.measuring.comparison import Comparison, Detail
from nsreport.measuring.outputs.tokens.decoding import DecodedBatches
from nsreport.measuring.reference_results import HeadsResults
from nsreport.report.schema import Measured, Sums


def measure_earlier(
    opened: Callable[[Detail], Comparison], head: Measured, folder: Path | None
) -> tuple[Measured, Sums | None]:
    """With how far the head's reference is from its own. There is no `folder` if its batches are its own."""
    is_watched, results = head.is_explained and head.layers, HeadsResults(folder) if folder else None
    comparison = opened("layers" if is_watched else "settings")
    if is_watched:
        return comparison.measure(results, head.sampling if results else None)[
            0
        ], results.drift if results else None
    if results:
        results.is_shared = _is_alike(comparison, head) and results.equals(comparison.first_results[0], 0)
        if results.is_shared and isinstance(batches := comparison.loop.batches, DecodedBatches):
            batches.transcripts = results.transcripts() | batches.transcripts
    (measured,) = comparison.gate(results)
    if folder and results and results.is_shared and not _holds_where_worst(comparison, measured, results):
        results = HeadsResults(folder)
        (measured,) = opened("settings").gate(results)
    return measured, results.drift if results else None


def _is_alike(comparison: Comparison, head: Measured) -> bool:
    """The same ops on the same weights, with none left for other batches."""
    candidate = comparison.candidates[0]
    if candidate.layers is None or candidate.layers.watcher.has_idle_weights or comparison.reference.doubts:
        return False
    own = candidate.measured(None)
    is_same = (own.reference_fingerprint, own.reference_ops) == (
        head.reference_fingerprint,
        head.reference_ops,
    )
    return is_same and not (own.keeps_state or head.keeps_state)


def _holds_where_worst(comparison: Comparison, measured: Measured, results: HeadsResults) -> bool:
    """A reference that differs on some batches would look like error there, and so hide the head's."""
    errors = [
        (sum(each.error) / (sum(each.signal) or 1), each.batch)
        for output in measured.outputs
        for each in output.sums.batches
    ]
    worst, batches = {max(errors, default=(0, 0))[1]}, comparison.loop.batches
    if isinstance(batches, DecodedBatches):
        answers = (output.sums.answers for output in measured.outputs)
        worst |= {each.examples[0].batch for each in answers if each and each.examples}
        for index in worst - {0}:
            batches.transcripts.pop(index, None)  # other tokens would give other logits
    return all(results.equals(comparison.reference.run_plain(batches[i], i), i) for i in sorted(worst - {0}))
