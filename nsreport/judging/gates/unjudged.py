"""What could hide a ruined model, since no figure covers it."""

from collections.abc import Iterator

from nsreport.report.schema import Measurement, Output, Reason
from nsreport.report.sums import EXACT_DB, figure_db
from nsreport.wording import counted, name

# The randomness then makes half of the error or more.
_RANDOM_WITHIN_DB = 3


def unjudged_reasons(current: Measurement, has_metric: bool) -> Iterator[Reason]:
    """`has_metric` if a limit on a metric is applied, which then stands for what has no figure."""
    outputs = current.gated_outputs
    for output in outputs:
        if found := _why_not_judged(output, has_metric):
            why, remedy = found
            remedy += f", or declare `--read {output.name}=ignore`."
            yield Reason.of("not-judged", "error", f"{name(output.name)} is not judged: {why}.", remedy)
    for skipped in current.skipped_outputs:
        whys = {"unreadable": f"a {name(skipped.detail)} cannot be read", "missing": "the candidate lacks it"}
        if skipped.why in whys:
            text = f"{name(skipped.name)} is not judged: {whys[skipped.why]}."
            remedy = f"Return tensors from both models, or declare `--read {skipped.name}=ignore`."
            yield Reason.of("not-judged", "error", text, remedy)
    if not has_metric and not any(
        o.has_sqnr or o.agreement is not None or o.sums.unlike_batches for o in outputs
    ):
        text = "No output could be measured: each is empty or left out."
        yield Reason.of("not-measured", "error", text, "Use other inputs, or give `--metric` with a limit.")
    yield from _shows_nothing(current)


def _why_not_judged(output: Output, has_metric: bool) -> tuple[str, str] | None:
    sums = output.sums
    if sums.raw.non_finite:
        return None
    if sums.unlike_batches and not has_metric:
        why = f"its shape differs between the models in {counted(sums.unlike_batches, 'batch')}"
        return why, "Gate it by `--metric` with a limit"
    if output.has_sqnr and output.gated_db is None:
        return "the reference's is not finite", "Use other inputs"
    if output.has_sqnr and not sums.gated.signal and sums.gated.error:
        return "the reference gives it no signal, and the candidate differs", "Use other inputs"
    error_db, noise_db = figure_db(sums.raw), output.randomness_db
    if (
        noise_db is not None
        and error_db is not None
        and noise_db < min(error_db + _RANDOM_WITHIN_DB, EXACT_DB)
        and sums.raw.error
    ):
        why = (
            f"two calls of the reference are only {noise_db:.1f} dB apart, which hides the candidate's error"
        )
        return why, "Turn its noise off or draw it from a global generator of torch, NumPy or `random`"
    return None


def _shows_nothing(current: Measurement) -> Iterator[Reason]:
    outputs, start = current.gated_outputs, "This comparison shows nothing:"
    gated = [output.sums.gated for output in outputs if output.has_sqnr]
    is_silent = not any(sums.signal or sums.error or sums.incomparable or sums.non_finite for sums in gated)
    if current.is_own_reference:
        text = f"{start} the reference and the candidate are one object."
        yield Reason.of("shows-nothing", "error", text, "`quantize_` works in place, so quantize a copy.")
    elif gated and is_silent and not any(output.is_labels for output in outputs):
        text = f"{start} the reference's outputs are all zero, or all equal."
        yield Reason.of("shows-nothing", "error", text, "Use other inputs.")
    elif outputs and all(map(_is_exact, outputs)) and (why := _why_exact(current, bool(gated))):
        yield Reason.of("shows-nothing", "warn", f"{start} {why}.")


def _is_exact(output: Output) -> bool:
    if output.has_sqnr:
        return (output.gated_db or 0) >= EXACT_DB
    return output.agreement in (None, 1) and not output.sums.unlike_batches


def _why_exact(current: Measurement, has_sqnr: bool) -> str | None:
    if current.layers and not current.coverage.quantized_layers:
        return "the candidate has no quantized layer, and its outputs are the reference's"
    if has_sqnr and current.twin and not all(_is_exact(o) for o in current.twin.outputs if o.has_sqnr):
        return "what ships gives the reference's outputs, so it was not made from the quantized candidate"
    if has_sqnr and not current.layers:
        return "the candidate's outputs are the reference's, so it is not quantized"
    return None
