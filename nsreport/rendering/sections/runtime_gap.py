"""How far what ships is from the model whose layers were watched, and whether that is the culprit."""

from nsreport.rendering.sections.leading import leading_output
from nsreport.rendering.sections.section import Section
from nsreport.report import notation
from nsreport.report.ranking import optimiser_cost_db
from nsreport.report.schema import Measurement, Run
from nsreport.report.sums import EXACT_DB

# The gap then makes more of the error than all the layers together.
_DOUBLES_DB = 3
_WHAT_TO_CHECK = (
    "Check that it was built from this commit's candidate and gets the same inputs, and look at what the "
    "export or the compiler changed: a backend's precision, an optimiser's rewrite, or the runtime's version."
)
_LLAMA_CPP = (
    "llama.cpp rounds each quantized layer's input to 8 bits, and its cache to the type of `--gguf-cache`. "
    "Look at that type, and at the version of llama-cpp-python."
)


def gap_line(measurement: Measurement) -> str:
    if measurement.twin is None or not measurement.twin.gaps:
        return ""
    if cost_db := optimiser_cost_db(measurement):
        return f"The runtime's optimiser costs {notation.decibels(cost_db)}."
    gap_db = measurement.runtime_gap_db
    if gap_db is not None and gap_db >= EXACT_DB:
        return "Runtime gap: none."
    return f"Runtime gap: {'cannot be told' if gap_db is None else notation.decibels(gap_db)}."


def gap_as_culprit(run: Run) -> list[Section]:
    """Where the watched model is sound and what ships is not."""
    why = _against_previous(run) if run.change else _on_its_own(run)
    is_gguf = run.current is not None and run.current.flow == "gguf"
    if not why or (is_gguf and run.verdict == "pass"):  # every sound file of 8 bits has such a gap
        return []
    return [Section("Culprit: the runtime gap", paragraphs=[why, _LLAMA_CPP if is_gguf else _WHAT_TO_CHECK])]


def _against_previous(run: Run) -> str:
    assert run.change
    drop_db, twin_db = run.change.drop_db, run.change.twin_drop_db
    if not run.change.runtime_is_culprit or drop_db is None or twin_db is None:
        return _on_its_own(run) if run.verdict == "fail" and not run.change.culprits else ""
    twin = f"by only {notation.number(twin_db)} dB" if round(twin_db, 1) > 0 else "not at all"
    return (
        f"What ships fell by {notation.number(drop_db)} dB, and the model whose layers were watched {twin}."
    )


def _on_its_own(run: Run) -> str:
    shown, twin = leading_output(run), run.current.twin if run.current else None
    if shown is None or twin is None:
        return ""
    twin_db = next((o.gated_db for o in twin.outputs if o.name == shown.name), None)
    shipped_db = shown.gated_db
    if twin_db is None or (shipped_db is not None and shipped_db > min(twin_db - _DOUBLES_DB, EXACT_DB)):
        return ""
    shipped = "has no finite figure" if shipped_db is None else f"is at {notation.decibels(shipped_db)}"
    return (
        f"What ships {shipped}, and the model whose layers were watched is at {notation.decibels(twin_db)}. "
        "So most of the error arises after that model, and the layers' figures do not include it."
    )
