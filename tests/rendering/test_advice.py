import ast
import re
from pathlib import Path
from typing import get_args

import pytest

from nsreport.errors import ReportError
from nsreport.rendering import render_html, render_markdown
from nsreport.rendering.markdown.advice import load_advice
from nsreport.rendering.sections.diagnosis import AdviceFacts
from nsreport.report.schema import Cause, Flow
from tests.rendering import reports
from tests.rendering.markup import Parsed, on_github

ADVICE = load_advice()
VARIANTS = {
    "wide-range": ["outlier", "dynamic", "fixed", "mask"],
    "clipping": ["fixed"],
    "left-float": ["island"],
}


@pytest.mark.parametrize("cause", get_args(Cause))
def test_every_flow_and_variant_has_advice_of_its_own(cause):
    variants = ["default", *VARIANTS.get(cause, [])]
    for flow in get_args(Flow):
        texts = {ADVICE(cause, AdviceFacts(flow, variant)) for variant in variants}
        assert len(texts - {""}) == len(variants)
        assert not any("{%" in text for text in texts)


@pytest.mark.parametrize("cause", ["clipping", "wide-range"])
def test_nobody_is_told_to_recalibrate_a_fixed_range(cause):
    for flow in get_args(Flow):
        assert not re.search("calibrat|observer", ADVICE(cause, AdviceFacts(flow, "fixed")), re.IGNORECASE)


@pytest.mark.parametrize(
    ("flow", "helper"),
    [("fx", "keep_float_in_mapping"), ("dynamic", "keep_float_in_dynamic"), ("torchao", "keep_float_filter")],
)
def test_a_repair_names_the_helper_of_its_flow_only(flow, helper):
    assert re.findall(r"nsreport\.(\w+)\(", ADVICE("keep-float", AdviceFacts(flow))) == [helper]


def own_advice(folder, source):
    (folder / "advice").mkdir()
    (folder / "advice/clipping.md").write_text(source, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Ask <b>us</b> in '#é'.", None),
        ('{% if flow == "fx" %}{{ variant }}: {{ layers|join(", ") }}{% endif %}', "default: `a`, `b`"),
        ('{% include "nsreport/advice/clipping.md" %}', ADVICE("clipping", AdviceFacts("fx"))),
    ],
)
def test_own_advice_is_jinja_or_plain_text(tmp_path, source, expected):
    advice = load_advice(own_advice(tmp_path, source))
    assert advice("clipping", AdviceFacts("fx", layers=["`a`", "`b`"])) == (expected or source)


def test_broken_advice_is_named_with_its_line(tmp_path):
    with pytest.raises(ReportError, match=r"`clipping.md`, line 2.*flwo"):
        render_markdown(reports.regression(), own_advice(tmp_path, "Text.\n{% if flwo %}x{% endif %}"))


@pytest.mark.parametrize("text", reports.HOSTILE)
def test_what_advice_prints_from_a_report_stays_text(tmp_path, text):
    own = own_advice(tmp_path, "Variant {{ variant }} of {{ layers|join(', ') }}.")
    report = reports.with_text_everywhere(text).replace(team_notes="")
    for parsed in (on_github(render_markdown(report, own)), Parsed(render_html(report, own))):
        assert "Variant " in parsed.text
        assert "img" not in parsed.names
        assert not re.search(
            "alert|127.0", str([attrs.get(key) for _, attrs in parsed.tags for key in ("onload", "src")])
        )
        assert not any(
            (attrs.get("href") or "").startswith(("javascript", "http://127")) for _, attrs in parsed.tags
        )


@pytest.mark.parametrize("text", reports.HOSTILE)
def test_a_name_in_a_recipe_stays_a_string(text):
    advice = ADVICE("wide-range", AdviceFacts("fx", "mask", layer_names=[text[:100]]))
    (line,) = re.findall(r"^nsreport.keep_float_in_mapping\(mapping, (.*)\)$", advice, re.MULTILINE)
    assert ast.literal_eval(line) == [text[:100]] and advice.count("```") == 2
    assert "::" not in advice and "##[" not in advice


def test_every_pasted_block_imports_the_modules_that_it_uses():
    for path in (Path(__file__).parents[2] / "templates/advice").rglob("*.md"):
        for block in re.findall(r"(?s)```python\n(.*?)```", path.read_text("utf-8")):
            code = re.sub(r"(?m)^from .*", "", block)
            assert "torch." not in code and ("nsreport." not in code or "import nsreport" in code), path
