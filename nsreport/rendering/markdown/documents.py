"""comment.md and report.md: what goes in, and what gives way when there is no room."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from nsreport.errors import ReportError
from nsreport.rendering.markdown import gfm
from nsreport.rendering.markdown.advice import load_advice
from nsreport.rendering.sections import diagnosis, overview, results, tradeoffs
from nsreport.rendering.sections.diagnosis import Advice
from nsreport.rendering.sections.headline import headline
from nsreport.rendering.sections.leading import worst_first
from nsreport.rendering.sections.outputs import outputs
from nsreport.rendering.sections.section import Section, cut_all, listing
from nsreport.rendering.templating import Templates
from nsreport.report.schema import Report, Run
from nsreport.wording import name

# GitHub's limit, less room for the hidden marker. Counted in UTF-8 bytes, which are never fewer.
COMMENT_LIMIT = 65_536 - 1_000
_OPEN_ROWS = 5
_OPEN_FINDINGS = 3
TEMPLATES = Templates({"cell": gfm.cell, "block": gfm.block}, finalize=gfm.inline)


@dataclass(frozen=True)
class RunView:
    backend: str
    key_figures: str
    coverage: str
    culprits: list[Section]
    findings: list[Section]
    repair: list[Section]
    news: list[Section]
    """In the comment: what is worth showing unfolded when there is no culprit."""
    advice: list[Section]
    details: list[Section]


def render_comment(
    report: Report,
    *,
    artifact_url: str | None = None,
    templates: Path | None = None,
    limit: int = COMMENT_LIMIT,
) -> str:
    return _fit(
        "comment.md.j2", report, templates, limit, (10, 5, 3, 1), _comment_view, as_link(artifact_url)
    )


def as_link(url: str | None) -> str:
    return Markup(quote(url, safe=":/?=&%#")) if url and re.match("https?://", url) else ""


def render_markdown(report: Report, templates: Path | None = None, limit: int | None = None) -> str:
    """`limit` counts UTF-8 bytes."""
    return _fit("report.md.j2", report, templates, limit, (None, 2000, 500, 100, 20, 5, 1), _full_view, "")


def _fit(
    template: str,
    report: Report,
    overrides: Path | None,
    limit: int | None,
    row_limits: Sequence[int | None],
    view: Callable[[Run, Advice, int | None], RunView],
    link: str,
) -> str:
    """Renders with ever fewer rows until it fits, so that nothing is cut inside a table or a fold."""
    templates, advice = TEMPLATES.overridden_by(overrides), load_advice(overrides)
    common = {"report": report, "headline": headline(report), "artifact_url": link}
    runs = [run for run in worst_first(report) if run.current]
    for most in row_limits:
        views = [view(run, advice, most) for run in runs[:most]]
        text = tidy(templates.render(template, runs=views, **common, **_overview(report, most)))
        if limit is None or len(text.encode()) <= limit:
            return text
    text = tidy(templates.render("headline.md.j2", **common))
    if limit is not None and len(text.encode()) > limit:
        raise ReportError(f"Not even the report's headline fits in {limit:,} bytes. Allow more.")
    return text


def _overview(report: Report, most: int | None) -> dict[str, object]:
    command = shlex.join(report.command)
    # A command that is cut would run something else.
    fits = most is None or len(command) <= 2000 * most
    notes = [Section("Team notes", block=report.team_notes)] if report.team_notes else []
    return {
        "reasons": Section("", bullets=overview.reasons(report)).cut(most),
        "doubts": cut_all(listing("Some layer figures are in doubt", overview.doubts(report)), most),
        "errors": cut_all(overview.errors(report)[:most], most),
        "backends": cut_all(overview.backends(report), most and 2 * most),
        "notes": cut_all(listing("Notes", overview.notes(report)) + notes, most),
        "provenance": cut_all(overview.provenance(report), most),
        "command": command if fits else "nsreport verify report.json",
    }


def _comment_view(run: Run, advice: Advice, most: int | None) -> RunView:
    assert run.current
    open_rows = min(most or _OPEN_ROWS, _OPEN_ROWS)
    leading = diagnosis.leading_findings(run)[: min(open_rows, _OPEN_FINDINGS)]
    others = [finding for finding in run.current.findings if not any(finding is shown for shown in leading)]
    findings = diagnosis.findings([*leading, *others[:most]], run.current.flow, advice)
    culprits, repair = diagnosis.culprits(run), diagnosis.repair(run, advice)
    changes, blame = diagnosis.other_changes(run), diagnosis.blame(run.current)
    news = diagnosis.instead_of_culprits(run)
    folded = [section for section in changes + blame if section not in news]
    details = [*folded, *findings[len(leading) :], *_figures(run)]
    advised = [Section(s.title, advice=s.advice) for s in findings[: len(leading)] + repair if s.advice]
    return RunView(
        backend=name(run.backend),
        key_figures=results.key_figures(run),
        coverage=results.coverage(run),
        culprits=cut_all(culprits, open_rows),
        findings=findings[: len(leading)],
        repair=cut_all(repair, most),
        news=cut_all(news, open_rows) + tradeoffs.in_brief(run, most),
        advice=advised + diagnosis.how_to_keep_float(run, advice, leading),
        details=cut_all(details, most),
    )


def _full_view(run: Run, advice: Advice, most: int | None) -> RunView:
    assert run.current
    details = [
        *tradeoffs.in_full(run),
        *cut_all(diagnosis.blame(run.current), 10),
        *diagnosis.other_changes(run),
        *_figures(run),
        *results.layers(run.current),
    ]
    return RunView(
        backend=name(run.backend),
        key_figures=results.key_figures(run),
        coverage=results.coverage(run),
        culprits=cut_all(diagnosis.culprits(run), most),
        findings=diagnosis.findings(run.current.findings[:most], run.current.flow, advice),
        repair=cut_all(diagnosis.repair(run, advice), most) + diagnosis.how_to_keep_float(run, advice),
        news=[],
        advice=[],
        details=cut_all(details, most),
    )


def _figures(run: Run) -> list[Section]:
    assert run.current
    return [*outputs(run), *results.samples(run.current), *results.gaps(run)]


def tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"
