"""News about an earlier model that makes the comparison with it tell less. All of it only warns."""

import math
from collections.abc import Iterator

from nsreport.judging.gates.losses import Since
from nsreport.report.schema import Earlier, Output, Reason, Run
from nsreport.report.sums import figure_db, is_same_reference
from nsreport.wording import listed, name

# Outputs that are 80 dB apart, where a reference counts as changed, differ in power by this at most.
_SAME_POWER = 2e-4


def caveats(since: Since, earlier: Earlier, run: Run) -> Iterator[Reason]:
    if since.change.is_first_quantization:
        text = f"This is a first quantization: {since.label} is exact, so the floors and limits decide."
        yield Reason.of("first-quantization", "warn", text)
    else:
        yield from _without_a_figure(since)
    ignored = (each.name for each in since.current.skipped_outputs if each.why == "ignored")
    kept = {*since.change.previous_outputs.values(), *ignored}
    dropped = {each.name for each in since.current.skipped_outputs if each.why in ("dropped", "inner")}
    if lost := [output.name for output in since.earlier.outputs if output.name in dropped]:
        text = f"The candidate does not return {listed(lost)}, which the reference and {since.label} do."
        yield Reason.of(
            "not-judged", "error", text, f"Export it again, or declare `--read {lost[0]}=ignore`."
        )
    removed = [k.name for k in since.earlier.gated_outputs if k.name not in {*kept, *dropped}]
    if removed and since.role == "previous":
        yield Reason.of("outputs-changed", "warn", f"The model no longer returns {listed(removed)}.")
    yield from _other_reference(since, earlier)
    stored, own = earlier.machine, run.machine
    # A backend that is held to one instruction set gives the same figures on every CPU that has it.
    if stored and (
        stored.instruction_set != own.instruction_set or (stored.cpu != own.cpu and ":" not in run.backend)
    ):
        there, here = (
            f"{name(each.cpu or 'unknown')} with {name(each.instruction_set or 'unknown')}"
            for each in (stored, own)
        )
        text = f"{since.label.capitalize()} was measured on another CPU, {there}, and this run on {here}."
        remedy = "That alone can cause or hide a drop. On x86, give both runs `--backend x86:avx2`."
        yield Reason.of("other-cpu", "warn", text, remedy)


def _without_a_figure(since: Since) -> Iterator[Reason]:
    compared = {drop.output for drop in since.change.drops}
    for before, output in since.outputs():
        # The rules on answers judge a text, which has no decibels.
        if before and before.reading.role == output.reading.role == "text":
            continue
        if output.name not in compared and (output.gated_db is not None or output.agreement is not None):
            text = f"{name(output.name)} has no drop to judge: {_why_none(before, since.label)}."
            yield Reason.of("no-previous", "warn", text)


def _why_none(before: Output | None, label: str) -> str:
    if before is None:
        return f"{label} did not return it"
    return f"{label}'s was not finite" if before.sums.raw.non_finite else f"{label}'s does not compare"


def _other_reference(since: Since, earlier: Earlier) -> Iterator[Reason]:
    if (drift := earlier.reference_drift) is not None and not is_same_reference(drift):
        drift_db = figure_db(drift)
        distance = "they no longer compare" if drift_db is None else f"{drift_db:.1f} dB from {since.label}'s"
        text = f"The reference's own outputs changed ({distance}), so the figures are of two models."
        yield Reason.of("reference-changed", "warn", text)
    elif earlier.machine and _has_other_power(since):
        text = "The reference's own outputs are not the stored report's, so the figures are of two models."
        yield Reason.of("reference-changed", "warn", text)


def _has_other_power(since: Since) -> bool:
    """A report keeps none of the reference's outputs, only their power and a hash of its weights."""
    digests = {each.reference_fingerprint.weights for each in (since.earlier, since.current)} - {""}
    pairs = [(before.sums.raw, after.sums.raw) for before, after in since.outputs() if before]
    return any(
        not math.isclose(before.signal, after.signal, rel_tol=_SAME_POWER)
        for before, after in pairs
        # With another count the output was read in another way, and only the weights can tell.
        if before.count == after.count or len(digests) > 1
    )
