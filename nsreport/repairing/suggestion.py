"""One repair, for `build --suggest`."""

from collections.abc import Sequence

from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.models.exported import Model
from nsreport.progress import Progress, silent
from nsreport.repairing.choice import Chooser
from nsreport.repairing.trials import IGNORED, Bench, Rebuild, still_quantized
from nsreport.report.schema import Measurement, Repair

# With no culprit, it aims to halve the error.
_DEFAULT_GAIN_DB = 3
# Harms are good to about a hundredth, so they cannot promise more.
_MOST_ESTIMATED_DB = 20


def suggest_repair(
    reference: Model,
    rebuild: Rebuild | None,
    current: Measurement,
    culprits: Sequence[str],
    batches: Sequence[Batch],
    options: Options,
    *,
    backend: str,
    progress: Progress = silent,
) -> Repair | None:
    """None if there is no error to remove, or no figure to compare."""
    worst, chooser = current.worst_output, Chooser(current)
    names = chooser.for_culprits(culprits) or chooser.for_gain(_DEFAULT_GAIN_DB)
    if worst is None or worst.gated_db is None or not names:
        return None
    has_shares = any(layer.share is not None for layer in current.layers)
    gain_db = min(chooser.gain_db(names), _MOST_ESTIMATED_DB)
    repair = Repair(
        keep_float=chooser.in_order(names),
        before_db=worst.gated_db,
        estimated_db=round(worst.gated_db + gain_db, 1) if has_shares else None,
        added_bytes=chooser.added_bytes(names),
    )
    if rebuild is None:
        note = "Give the candidate's factory a parameter `keep_float` to have this measured."
        return repair.replace(note=note)
    rebuilt = Bench(reference, options, backend, progress).measure(
        rebuild(repair.keep_float), batches, blame=False
    )
    if len(still_quantized(rebuilt, repair.keep_float)) == len(names):
        return repair.replace(note=IGNORED)
    figure = rebuilt.worst_output.gated_db if rebuilt.worst_output else None
    added_bytes = rebuilt.coverage.weight_bytes - current.coverage.weight_bytes
    note = "" if figure is not None else "The rebuilt model's outputs are not finite."
    return repair.replace(measured_db=figure, added_bytes=added_bytes, note=note)
