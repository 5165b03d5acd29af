"""The page in real Chromium."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from nsreport.rendering import render_html
from nsreport.report.schema import Figure, Reason, Report
from tests.rendering import reports

EXECUTION_ORDER = ["stem", "body.0.conv", "body.0:add", "body.1.conv", "head"]
PHONE = {"width": 360, "height": 740}


def listed(page) -> list[str]:
    return page.locator("#layers tr:visible summary > code").all_text_contents()


def sort_by(page, column: str) -> list[str]:
    page.locator("#layers th button", has_text=column).click()
    return listed(page)


def test_sorting_is_by_number_with_missing_figures_last(visit):
    page = visit(reports.regression())
    assert sort_by(page, "Local") == ["body.0.conv", "stem", "body.1.conv", "body.0:add", "head"]
    assert page.locator("th[aria-sort=ascending]").text_content() == "Local"
    assert sort_by(page, "Local") == ["body.0:add", "body.1.conv", "stem", "body.0.conv", "head"]
    assert sort_by(page, "Local") == EXECUTION_ORDER
    assert sort_by(page, "Harm") == ["body.0.conv", "body.1.conv", "stem", "body.0:add", "head"]


def test_search_and_filters_narrow_the_table_together(visit):
    page = visit(reports.regression())
    page.get_by_label("Search the layers").fill("BODY.0")
    assert listed(page) == ["body.0.conv", "body.0:add"]
    page.get_by_label("Kind of layer").select_option("add")
    assert listed(page) == ["body.0:add"]
    assert page.locator("output").text_content() == "1 of 5 layers"
    page.get_by_label("Search the layers").fill("")
    page.get_by_label("Kind of layer").select_option("")
    page.get_by_label("Layers to show").select_option(label="Float")
    assert listed(page) == ["head"]
    page.get_by_label("Layers to show").select_option(label="Changed or flagged")
    assert listed(page) == ["stem", "body.0.conv"]


def test_a_module_folds_and_shows_the_sum_of_its_harms(visit):
    page = visit(reports.regression())
    module = page.locator(".group", has_text="body.0")
    assert module.locator("td").last.text_content() == "81.0%"
    module.get_by_role("button").click()
    assert listed(page) == ["stem", "body.1.conv", "head"]
    page.get_by_role("button", name="Unfold all").click()
    page.get_by_role("button", name="Fold all").click()
    assert listed(page) == ["stem", "head"]


def test_a_long_path_is_left_to_its_module_row_until_the_table_is_sorted(visit):
    page = visit(reports.deep(16))
    path = page.locator("#layers summary .path").first
    assert path.text_content() == "model.encoder.layers.0.attention"
    assert path.bounding_box()["width"] <= 1
    sort_by(page, "Layer")
    assert path.bounding_box()["width"] > 100


def test_a_deep_link_opens_its_layer_with_all_its_evidence(visit):
    layer = visit(reports.regression(), "#layer-body.0.conv").locator("tr:target")
    expect(layer).to_be_in_viewport()
    for text in ("models.py:42", "body.0.conv_bn", "30.5 dB", "qint8, per-tensor", "qint8, per-channel"):
        assert text in layer.inner_text()
    expect(layer.locator("figure:visible path")).to_have_count(2)
    expect(layer.locator("figure rect")).to_be_visible()


@pytest.mark.parametrize("chart", [".shares", ".depth"])
def test_a_mark_leads_to_its_layer_even_when_filtered_out(visit, chart):
    page = visit(reports.regression())
    page.get_by_label("Search the layers").fill("stem")
    page.locator(f"{chart} a", has_text="body.1.conv").click(force=True)
    expect(page.locator("tr:target dl")).to_be_in_viewport()
    assert page.locator("tr:target summary").text_content() == "body.1.conv"


def test_a_deep_link_unfolds_another_backend(visit):
    page = visit(reports.three_backends(), "#backend2-layer-stem")
    expect(page.locator(".backend tr:target dl")).to_be_in_viewport()


def test_the_table_works_by_keyboard(visit):
    page = visit(reports.regression())
    page.get_by_label("Search the layers").focus()
    for key in ["Tab"] * 10 + ["Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    assert page.locator("#layers [open] summary > code").all_text_contents() == ["body.0.conv"]


def test_the_page_reads_whole_without_javascript(visit):
    page = visit(reports.regression(), java_script_enabled=False)
    assert listed(page) == EXECUTION_ORDER
    assert not page.locator(".controls").is_visible()
    assert page.locator(".depth circle:visible").count() == 4
    page.locator("#layers summary").first.click()
    assert "models.py:42" in page.locator("#layers").inner_text()


def test_print_is_light_and_has_no_controls(visit):
    page = visit(reports.regression(), color_scheme="dark")
    expect(page.locator(".shares")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(media="print")
    expect(page.locator(".shares")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert not page.locator(".controls").is_visible()


@pytest.mark.parametrize("options", [{"color_scheme": "light"}, {"color_scheme": "dark", "viewport": PHONE}])
def test_axe_finds_nothing_serious_and_nothing_overflows(visit, options):
    report = reports.three_backends().model_copy(update={"team_notes": "# A\n\n[b](https://c.test) `d`"})
    page = visit(report, **options)
    page.evaluate("document.querySelectorAll('.backend, .flagged details').forEach(fold => fold.open = true)")
    violations = Axe().run(page).response["violations"]
    assert [(v["id"], v["nodes"][0]) for v in violations if v["impact"] in ("serious", "critical")] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_hostile_strings_are_shown_as_text(visit):
    text = " ".join(reports.HOSTILE[:6])
    page = visit(reports.with_text_everywhere(text), viewport=PHONE)
    assert listed(page) == [f"{text} {layer}" for layer in EXECUTION_ORDER]
    assert page.locator("script").count() == 1
    assert page.locator("img, [onload], [onerror], a:not([href^='#'], #notes a), [href^=java]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_policy_stops_a_script_that_is_not_ours(visit):
    page = visit(render_html(reports.regression()).replace("<main>", "<script>stray = 1</script><main>"))
    assert page.evaluate("typeof stray") == "undefined"
    assert "Content Security Policy" in visit.problems.pop().text


def test_an_error_report_is_a_page_too(visit):
    page = visit(Report(verdict="error", runs=[], error="No such file:\n<models.py>"))
    assert page.locator("h1").text_content() == "Error The comparison could not be made"
    assert page.locator("pre").text_content() == "No such file:\n<models.py>"


def test_a_report_displays_itself_in_a_notebook(visit):
    page = visit(f"<meta charset=utf-8><h1>Notebook</h1>{reports.regression()._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.locator(".shares a").first.click()
    expect(frame.locator("#layers [open] summary > code")).to_have_text("body.0.conv")
    assert page.locator("h1").all_text_contents() == ["Notebook"]


def test_two_thousand_layers_on_four_backends_stay_small_and_usable(visit):
    html = render_html(reports.deep(2000, backends=4))
    assert len(html.encode()) < 5_000_000
    page = visit(html)
    page.locator("#layers input").fill("layers.249.")
    assert listed(page) == [f"model.encoder.layers.249.attention.proj_{at}" for at in range(8)]


def test_a_page_without_layers_links_only_to_what_it_has(visit):
    page = visit(reports.without_layers("current"))
    expect(page.get_by_text(reports.WHY_NO_LAYERS)).to_be_visible()
    assert page.locator("#charts, #layers").count() == 0
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).count() == 1


def test_a_wide_table_in_the_notes_scrolls_on_a_phone(visit):
    notes = "\n".join("|".join([cell] * 12) for cell in ("heading", "---", "0.123456"))
    page = visit(reports.regression(team_notes=notes), viewport=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.locator("#notes table").press("ArrowRight")
    expect(page.locator("#notes table")).not_to_have_js_property("scrollLeft", 0)


def test_a_run_that_was_not_explained_has_no_empty_charts_or_columns(visit):
    report = reports.regression(verdict="pass", reasons=[], runs=[reports.unexplained_run()])
    page = visit(report)
    expect(page.locator("#what-to-do")).to_contain_text("--explain")
    assert page.locator("#charts, nav a[href='#charts']").count() == 0
    assert page.locator("#layers th").all_text_contents() == ["Layer", "Kind", "Stored as", "Weights"]
    assert sort_by(page, "Weights")[-1] == "body.0:add"
    page.locator("#layers summary").first.click()
    text = page.locator("#layers [open]").inner_text()
    assert "qint8, per-channel" in text and "–" not in text


def test_a_tile_says_in_words_that_its_figure_is_past_the_limit(visit):
    figure = Figure(kind="sqnr", name="logits", value=18, before=24, change=6, limit=2)
    page = visit(
        reports.regression(reasons=[Reason(code="dropped", verdict="fail", text="x", figure=figure)])
    )
    expect(page.locator(".tiles .fail")).to_have_count(1)
    expect(page.locator(".tiles .fail")).to_contain_text("past the limit: at most 2 dB worse")
