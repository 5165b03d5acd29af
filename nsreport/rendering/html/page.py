"""report.html."""

import base64
import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup, escape

from nsreport.rendering.html import layer_rows
from nsreport.rendering.html.culprit_line import culprit_line
from nsreport.rendering.html.depth_chart import DepthChart, depth_chart
from nsreport.rendering.html.from_markdown import markdown_to_html
from nsreport.rendering.html.prose import prose
from nsreport.rendering.html.recipe_chart import RecipeChart, recipe_chart
from nsreport.rendering.html.share_chart import ShareChart, share_chart
from nsreport.rendering.html.tiles import Tile, tiles
from nsreport.rendering.markdown.advice import load_advice
from nsreport.rendering.sections import diagnosis, overview, results, tradeoffs
from nsreport.rendering.sections.diagnosis import Advice
from nsreport.rendering.sections.headline import VERDICT_WORDS, headline
from nsreport.rendering.sections.leading import worst_first
from nsreport.rendering.sections.outputs import outputs
from nsreport.rendering.sections.section import Section, cut_all, listing
from nsreport.rendering.templating import Templates
from nsreport.rendering.text import plain, visible_lines
from nsreport.report.masked import masked
from nsreport.report.ranking import has_harms
from nsreport.report.schema import Report, Run
from nsreport.wording import visible

# The deciding backend lists every layer. The others share what it leaves of this many, to bound the page.
_PAGE_LAYERS = 1500
_MIN_LAYERS = 25
_SECTION_ROWS = 100
_CHANGED_ROWS = 10
TEMPLATES = Templates({"prose": prose, "plain": plain, "lines": visible_lines, "markdown": markdown_to_html})


@dataclass(frozen=True)
class RunPage:
    id: str
    backend: str
    verdict_word: str
    anchors: dict[str, str]
    tiles: list[Tile]
    coverage: str
    culprit_line: str
    culprits: list[Section]
    findings: list[Section]
    repair: list[Section]
    changes: list[Section]
    shares: ShareChart | None
    depth: DepthChart | None
    layers: list[layer_rows.LayerRow]
    unlisted_layers: int
    kinds: list[str]
    has_shares: bool
    has_harms: bool
    was_blamed: bool
    outputs_only: bool
    outputs: list[Section]
    samples: list[Section]
    gaps: list[Section]
    tradeoffs: list[Section]
    recipe_chart: RecipeChart | None


def render_html(report: Report, templates: Path | None = None) -> str:
    loaded, advice = TEMPLATES.overridden_by(templates), load_advice(templates)
    runs = [run for run in worst_first(report) if run.current]
    spare = _PAGE_LAYERS - sum(len(run.current.layers) for run in runs[:1] if run.current)
    most = max(spare // max(len(runs) - 1, 1), _MIN_LAYERS)
    script = loaded.source("page/script.js")
    return loaded.render(
        "report.html.j2",
        report=report,
        headline=headline(report),
        reasons=overview.reasons(report),
        alerts=overview.errors(report) + listing("Some layer figures are in doubt", overview.doubts(report)),
        backends=overview.backends(report),
        notes=listing("Notes", overview.notes(report)),
        command=[shlex.quote(word) for word in report.command],
        provenance=overview.provenance(report),
        runs=[_run_page(run, index, most if index else None, advice) for index, run in enumerate(runs)],
        style=Markup(loaded.source("page/style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def notebook_frame(report: Report) -> str:
    """A frame keeps the page's styles, ids and script apart from the notebook's."""
    return (
        '<iframe title="nsreport" sandbox="allow-scripts" allow="clipboard-write *" '
        'style="width:100%;height:720px;border:0" '
        f'srcdoc="{escape(render_html(masked(report)))}"></iframe>'
    )


def _run_page(run: Run, index: int, most: int | None, advice: Advice) -> RunPage:
    current = run.current
    assert current
    prefix = f"backend{index + 1}-" if index else ""
    layers = layer_rows.listed_layers(run, most)
    anchors = layer_rows.anchors_of(layers, f"{prefix}layer-")
    before = layer_rows.previous_layers(run)
    return RunPage(
        id=prefix,
        backend=visible(run.backend),
        verdict_word=VERDICT_WORDS[run.verdict],
        anchors=anchors,
        tiles=tiles(run),
        coverage=results.coverage(run),
        culprit_line=culprit_line(run),
        culprits=diagnosis.culprits(run),
        findings=diagnosis.findings(current.findings, current.flow, advice),
        repair=diagnosis.repair(run, advice) + diagnosis.how_to_keep_float(run, advice),
        changes=cut_all(diagnosis.other_changes(run), _CHANGED_ROWS),
        shares=share_chart(run, anchors),
        depth=depth_chart(run, before, anchors),
        layers=layer_rows.layer_rows(run, layers, before, anchors),
        unlisted_layers=len(current.layers) - len(layers),
        kinds=sorted({visible(layer.kind) for layer in layers}),
        has_shares=diagnosis.has_shares(current),
        has_harms=has_harms(current.layers),
        was_blamed=current.blame is not None,
        outputs_only=bool(current.why_no_layers),
        outputs=cut_all(outputs(run), _SECTION_ROWS),
        samples=cut_all(results.samples(current), _SECTION_ROWS),
        tradeoffs=cut_all(tradeoffs.in_full(run), _SECTION_ROWS),
        recipe_chart=recipe_chart(current),
        gaps=cut_all(results.gaps(run), _SECTION_ROWS),
    )
