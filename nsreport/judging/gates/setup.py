"""The reasons that need no figure: what failed to run, and how the gate itself is set up."""

from collections.abc import Iterator

from nsreport.config.options import Options
from nsreport.judging.gates.run import waived
from nsreport.report.schema import Base, EarlierRole, Reason, Report, Run
from nsreport.wording import listed, name

_WHO: dict[EarlierRole, str] = {"previous": "base", "anchor": "anchor"}
_OTHER_INPUTS = {
    "preprocessing": (
        "The {0} makes other tensors of the same labelled samples, so it was measured on its own."
    ),
    "samples": "The {0} has other inputs. Both commits were measured on the head's.",
}


def report_reasons(report: Report, has_runs: bool, options: Options) -> Iterator[Reason]:
    if report.error is not None or not has_runs:
        yield Reason.of("not-measured", "error", _first_line(report.error or "No backend was measured."))
        return
    for role, source in report.sources.items():
        yield from _about_a_source(role, source, options)
    if report.anchor is None and options.max_drift is not None:
        yield Reason.of("no-previous", "warn", "--max-drift was not applied: there is no --anchor.")
    if options.is_partial:
        text = "This is shard {} of {}.".format(*options.shard or ())
        yield Reason.of("partial", "warn", text, "`nsreport merge` joins the shards and judges.")


def failures(run: Run, is_accepted: bool) -> Iterator[Reason]:
    if run.error is not None or run.current is None:
        yield Reason.of("not-measured", "error", _first_line(run.error or "The candidate was not measured."))
    for role, earlier in run.earlier.items():
        if earlier.error is not None:
            text = f"The {_WHO[role]} could not be measured: {_first_line(earlier.error)}"
            reason = Reason.of("base-failed" if role == "previous" else "anchor-failed", "error", text)
            yield waived(reason.replace(against=role), is_accepted and role == "previous")
    for failure in run.current.failures if run.current else ():
        yield Reason.of("not-measured", "error", " ".join(failure.split())[:800])


def _about_a_source(role: EarlierRole, source: Base, options: Options) -> Iterator[Reason]:
    if source.gate_changes:
        changes = "; ".join(
            f"{name(c.what)} from {name(c.before)} to {name(c.after)}" for c in source.gate_changes
        )
        start = (
            "This change alters its own gate"
            if role == "previous"
            else "The gate has changed since the anchor"
        )
        yield Reason.of("gate-changed", "warn", f"{start}: {changes}.")
    if source.other_inputs:
        yield Reason.of("inputs-changed", "warn", _OTHER_INPUTS[source.other_inputs].format(_WHO[role]))
    if source.shared_models:
        text = (
            f"A change to {listed(source.shared_models)} cannot be seen, "
            f"since the {_WHO[role]} has no file of its own."
        )
        remedy = "Give --prepare the command that builds it, or commit the file."
        if options.prepare:
            remedy = "--prepare has to write it anew each time, at a path inside the repository."
        reason = Reason.of("limit-not-applied", "error", text, remedy)
        yield waived(reason.replace(against=role), options.is_accepted and role == "previous")
    elif source.missing:
        who = (
            "There is no previous model"
            if role == "previous"
            else f"The anchor {name(source.ref)} has no model"
        )
        yield Reason.of("no-previous", "warn", f"{who}. {source.missing}").replace(against=role)


def _first_line(text: str) -> str:
    """An error's sentence, with the exception that it introduces."""
    first, *rest = text.strip().splitlines() or [""]
    cause = next((line for line in rest if not line.startswith(" ")), "")
    return f"{first} {cause}".strip()[:400] if first.endswith(":") else first
