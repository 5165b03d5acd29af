"""All that a report says, put together once. Each format only lays it out."""

import shlex
from dataclasses import dataclass

from nsreport.judging.figures.line import Line
from nsreport.rendering.sections import diagnosis, overview
from nsreport.rendering.sections.coverage import coverage, gaps
from nsreport.rendering.sections.diagnosis import Advice
from nsreport.rendering.sections.figures import figure_lines, figure_table, in_one_line
from nsreport.rendering.sections.headline import VERDICT_WORDS, Headline, headline
from nsreport.rendering.sections.leading import worst_first
from nsreport.rendering.sections.outputs import language
from nsreport.rendering.sections.outputs.examples import worst_examples
from nsreport.rendering.sections.outputs.samples import samples
from nsreport.rendering.sections.outputs.tables import outputs
from nsreport.rendering.sections.recipes import recipes
from nsreport.rendering.sections.section import Section, cut_all, listing
from nsreport.rendering.sections.speed import speed
from nsreport.report.schema import Report, Run
from nsreport.wording import counted, listed, name

_LEADERS, _EXAMPLES = 3, 2


@dataclass(frozen=True)
class RunView:
    run: Run
    backend: str
    verdict_word: str
    lines: list[Line]
    figures: list[Section]
    key_figures: str
    """Those that the headline does not give, in one line."""
    changed: str
    """The layers that changed, in one line."""
    coverage: str
    examples: list[Section]
    """The samples whose answers differ most."""
    culprits: list[Section]
    leaders: list[Section]
    """Without a previous model's layers, the few that make most of the error."""
    findings: list[Section]
    """Those that are news or concern a culprit."""
    other_findings: list[Section]
    first_step: str
    restoring: list[Section]
    """Every setting to set back. The first of them is `first_step`."""
    repair: list[Section]
    keep_float: list[Section]
    changes: list[Section]
    blame: list[Section]
    tradeoffs: list[Section]
    """What the user asked to see beside the gate."""
    outputs: list[Section]
    samples: list[Section]
    gaps: list[Section]


@dataclass(frozen=True)
class View:
    report: Report
    headline: Headline
    reasons: Section
    """What the headline and the figures do not say."""
    breaches: list[Section]
    errors: list[Section]
    doubts: list[Section]
    backends: list[Section]
    notes: list[Section]
    provenance: list[Section]
    command: str
    runs: list[RunView]
    """The worst first."""


def view_of(report: Report, advice: Advice | None = None, most: int | None = None) -> View:
    """With at most so many rows in a table."""
    command, top = shlex.join(report.command), headline(report)
    return View(
        report=report,
        headline=top,
        reasons=Section("Reasons", bullets=overview.reasons(report)).cut(most and 2 * most),
        breaches=cut_all(listing("Past a limit", overview.breaches(report)), most and 2 * most),
        errors=cut_all(overview.errors(report)[:most], most),
        doubts=cut_all(listing("Some layer figures are in doubt", overview.doubts(report)), most),
        backends=cut_all(overview.backends(report), most and 4 * most),
        notes=cut_all(listing("Notes", overview.notes(report)), most),
        provenance=cut_all(overview.provenance(report), most),
        # A command that is cut would run something else.
        command=command if most is None or len(command) <= 2000 * most else "nsreport verify report.json",
        runs=[_run_view(report, run, top, advice, most) for run in worst_first(report) if run.current][:most],
    )


def _run_view(report: Report, run: Run, top: Headline, advice: Advice | None, most: int | None) -> RunView:
    current, lines = run.current, figure_lines(report, run)
    assert current
    leading = diagnosis.leading_findings(run)[:most]
    others = [each for each in current.findings if not any(each is shown for shown in leading)][:most]
    findings = diagnosis.findings([*leading, *others], current.flow, advice)
    length = language.BRIEF if most and most <= 10 else language.WHOLE
    asked = [*recipes(current), *speed(run), *language.generations(current, length)]
    return RunView(
        run=run,
        backend=name(run.backend),
        verdict_word=VERDICT_WORDS[run.verdict],
        lines=lines,
        figures=cut_all(figure_table(lines), most and most + 5),
        key_figures=in_one_line([line for line in lines[:8] if line not in top.figures]),
        changed=_changed(run),
        coverage=coverage(run),
        examples=cut_all(worst_examples(run), most if most is None or most > 10 else _EXAMPLES),
        culprits=cut_all(diagnosis.culprits(run), most),
        leaders=[] if diagnosis.change_of_layers(run) else cut_all(diagnosis.blame(current), _LEADERS),
        findings=findings[: len(leading)],
        other_findings=findings[len(leading) :],
        restoring=cut_all(diagnosis.first_steps(run), most),
        first_step=diagnosis.first_step(run),
        repair=cut_all(diagnosis.repair(run, advice), most),
        keep_float=diagnosis.how_to_keep_float(run, advice) if advice else [],
        changes=cut_all(diagnosis.other_changes(run), most),
        blame=cut_all(diagnosis.blame(current), min(most or 10, 10)),
        tradeoffs=cut_all(asked, most and 2 * most),
        outputs=cut_all(outputs(run), most),
        samples=cut_all(samples(current), most),
        gaps=cut_all(gaps(run), most),
    )


def _changed(run: Run) -> str:
    change = diagnosis.change_of_layers(run)
    if change is None or not change.layers:
        return ""
    first, names = change.layers[0], [each.name for each in change.layers]
    is_alike = len({diagnosis.what_changed(each) for each in change.layers}) == 1
    which = listed(names) if len(names) == 1 else counted(len(names), "layer")
    return (
        f"Changed: {which} ({diagnosis.what_changed(first)})." if is_alike else f"Changed: {listed(names)}."
    )
