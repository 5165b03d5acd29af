"""Which backend and which output a report leads with."""

from nsreport.report.schema import WORST_FIRST, Output, Report, Run
from nsreport.report.sums import IDENTICAL_DB


def worst_first(report: Report) -> list[Run]:
    """The first one decides the verdict."""

    def badness(run: Run) -> tuple[int, float, float]:
        output = run.current.worst_output if run.current else None
        gated_db = output.gated_db if output else None
        drop_db = run.change.drop_db if run.change else None
        return (
            -WORST_FIRST.index(run.verdict),
            round(drop_db or 0, 1),
            IDENTICAL_DB if gated_db is None else -gated_db,
        )

    return sorted(report.runs, key=badness, reverse=True)


def leading_output(run: Run) -> Output | None:
    """The output that has no figure, else the one that dropped most, else the lowest."""
    if run.current is None or not run.current.outputs:
        return None
    outputs, change = run.current.outputs, run.change
    output = next((found for found in outputs if found.sums.raw.non_finite), run.current.worst_output)
    is_broken = output is not None and output.gated_db is None
    output = output or max(
        outputs, key=lambda found: -1 if found.disagreement is None else found.disagreement
    )
    if change and not is_broken and round(change.drop_db or 0, 1) > 0:
        return next((found for found in outputs if found.name == change.output), output)
    return output


def previous_output(run: Run, output: Output) -> Output | None:
    """What it was in the previous model, if their gated figures are of one kind."""
    earlier, names = (
        run.previous.outputs if run.previous else [],
        run.change.previous_outputs if run.change else {},
    )
    was = names.get(output.name) if names else output.name
    return next((o for o in earlier if o.name == was and o.is_centred == output.is_centred), None)
