"""What may make a stored report's figures differ from this run's, besides the candidate."""

import math
from collections.abc import Iterator

from nsreport.report.schema import Change, Machine, Measurement, Reason

# Outputs that are 80 dB apart, where a reference counts as changed, differ in power by this at most.
_SAME_POWER = 2e-4


def other_cpu(stored: Machine | None, ours: Machine, backend: str, whose: str) -> Iterator[Reason]:
    if stored is None:
        return
    # A backend that is held to one instruction set gives the same figures on every CPU that has it.
    if stored.instruction_set != ours.instruction_set or (stored.cpu != ours.cpu and ":" not in backend):
        theirs, mine = (
            f"`{each.cpu or 'unknown'}` with `{each.instruction_set or 'unknown'}`" for each in (stored, ours)
        )
        text = (
            f"{whose} was measured on another CPU, {theirs}, and this run on {mine}. That alone can "
            "cause or hide a drop. On x86, give both runs `--backend x86:avx2`."
        )
        yield Reason.of("other-cpu", "warn", text)


def has_other_reference(stored: Measurement, current: Measurement, change: Change) -> bool:
    """A report keeps none of the reference's outputs, only their power and a hash of its weights."""
    digests = {each.reference_fingerprint.weights for each in (stored, current)} - {""}
    old, new = ({output.name: output.sums.raw for output in each.outputs} for each in (stored, current))
    pairs = [(old[was], new[name]) for name, was in change.previous_outputs.items()]
    return any(
        not math.isclose(before.signal, after.signal, rel_tol=_SAME_POWER)
        for before, after in pairs
        # With another count the output was read in another way, and only the weights can tell.
        if before.count == after.count or len(digests) > 1
    )
