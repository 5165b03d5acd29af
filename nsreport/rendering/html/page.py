"""report.html, and the index.html of several models."""

import base64
import hashlib
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from markupsafe import Markup, escape

from nsreport.rendering.html import layer_rows
from nsreport.rendering.html.culprit_line import culprit_line
from nsreport.rendering.html.depth_chart import DepthChart, depth_chart
from nsreport.rendering.html.example_cards import ExampleCard, example_cards
from nsreport.rendering.html.filters import markdown_to_html, prose
from nsreport.rendering.html.recipe_chart import RecipeChart, recipe_chart
from nsreport.rendering.html.share_chart import ShareChart, share_chart
from nsreport.rendering.markdown.advice import load_advice
from nsreport.rendering.sections.headline import headline
from nsreport.rendering.sections.models import models_headline, models_table, models_worst_first
from nsreport.rendering.sections.section import cut_all
from nsreport.rendering.templating import Templates
from nsreport.rendering.text import plain, visible_lines
from nsreport.rendering.view import RunView, view_of
from nsreport.report.masked import masked
from nsreport.report.ranking import has_harms
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import Report
from nsreport.wording import visible

# The deciding backend lists every layer. The others share what it leaves of this many, to bound the page.
_PAGE_LAYERS = 1500
_MIN_LAYERS = 25
_SECTION_ROWS = 100
_CHANGED_ROWS = 10
TEMPLATES = Templates({"prose": prose, "plain": plain, "lines": visible_lines, "markdown": markdown_to_html})


@dataclass(frozen=True)
class RunPage(RunView):
    id: str
    anchors: dict[str, str]
    culprit_line: str
    shares: ShareChart | None
    depth: DepthChart | None
    layers: list[layer_rows.LayerRow]
    unlisted_layers: int
    kinds: list[str]
    has_harms: bool
    example_cards: list[ExampleCard]
    recipe_chart: RecipeChart | None


def render_html(report: Report, templates: Path | None = None) -> str:
    loaded, view = TEMPLATES.overridden_by(templates), view_of(report, load_advice(templates), _SECTION_ROWS)
    spare = _PAGE_LAYERS - sum(len(each.run.current.layers) for each in view.runs[:1] if each.run.current)
    most = max(spare // max(len(view.runs) - 1, 1), _MIN_LAYERS)
    script = loaded.source("page/script.js")
    own = {
        "command": [shlex.quote(word) for word in report.command],
        "runs": [
            _run_page(report, each, index, most if index else None) for index, each in enumerate(view.runs)
        ],
        "style": Markup(loaded.source("page/style.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return loaded.render("report.html.j2", **vars(view) | own)


def render_index(reports: ReportSet, templates: Path | None = None) -> str:
    loaded = TEMPLATES.overridden_by(templates)
    return loaded.render(
        "index.html.j2",
        name=reports.name,
        headline=models_headline(reports),
        table=models_table(reports),
        models=[(model, headline(report)) for model, report in models_worst_first(reports).items()],
        style=Markup(loaded.source("page/style.css")),
    )


def notebook_frame(report: Report) -> str:
    """A frame keeps the page's styles, ids and script apart from the notebook's."""
    return (
        '<iframe title="nsreport" sandbox="allow-scripts" allow="clipboard-write *" '
        'style="width:100%;height:720px;border:0" '
        f'srcdoc="{escape(render_html(masked(report)))}"></iframe>'
    )


def _run_page(report: Report, view: RunView, index: int, most: int | None) -> RunPage:
    run, current = view.run, view.run.current
    assert current
    prefix = f"backend{index + 1}-" if index else ""
    layers = layer_rows.listed_layers(run, most)
    anchors = layer_rows.anchors_of(layers, f"{prefix}layer-")
    before = layer_rows.previous_layers(run)
    return RunPage(
        **vars(replace(view, changes=cut_all(view.changes, _CHANGED_ROWS))),
        id=prefix,
        anchors=anchors,
        culprit_line=culprit_line(run),
        shares=share_chart(run, anchors),
        depth=depth_chart(run, before, anchors),
        layers=layer_rows.layer_rows(run, layers, before, anchors),
        unlisted_layers=len(current.layers) - len(layers),
        kinds=sorted({visible(layer.kind) for layer in layers}),
        has_harms=has_harms(current.layers),
        example_cards=example_cards(view),
        recipe_chart=recipe_chart(report, run),
    )
