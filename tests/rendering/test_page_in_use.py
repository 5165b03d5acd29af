"""Moving about a large model's page in Chromium: history, focus, the pointer and a phone's screen."""

import pytest
from playwright.sync_api import expect

from nsreport.rendering import render_comment, render_html
from nsreport.report import schema
from tests.rendering import reports

LAYERS = reports.bert().runs[0].current.layers
CULPRIT = reports.BERT_CULPRIT
# Whether the focused element is what a user sees at its own upper left corner.
FOCUS_IS_SEEN = """() => {
    const box = document.activeElement.getBoundingClientRect();
    return document.activeElement.contains(document.elementFromPoint(box.left + 8, box.top + 2));
}"""


@pytest.fixture(scope="module")
def html():
    return render_html(reports.bert())


def screen(width, height=700):
    return {"viewport": {"width": width, "height": height}, "has_touch": width < 600}


def target(page):
    return page.locator("tr:target summary > code")


def shown_layers(page):
    return page.locator("#layers tr:not([hidden]) summary > code").all_text_contents()


def search(page, text):
    page.locator("#layers input").fill(text)


def sort(page, column="Local"):
    page.locator("#layers th button", has_text=column).click()


def fold_button(page):
    return page.locator("#layers button[name=fold]")


@pytest.mark.parametrize("link", [".shares a", "#what-to-do td a"])
def test_back_from_a_layer_returns_to_the_link_and_forward_to_the_layer(visit, html, link):
    page = visit(html)
    link = page.locator(link).first
    link.click()
    expect(target(page)).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_in_viewport()
    page.go_forward()
    expect(target(page)).to_be_in_viewport()


def test_back_from_a_second_layer_returns_to_the_chart_too(visit):
    page = visit(reports.regression(), "#layer-head", **screen(1280, 400))
    dot = page.locator(".depth a.culprit")
    dot.click(force=True)  # The plot takes the clicks for its dots.
    expect(target(page)).to_have_text("body.0.conv")
    page.go_back()
    expect(dot).to_be_in_viewport()


def reload(page):
    page.reload()
    page.wait_for_timeout(300)  # The browser's own scrolling comes after the page has loaded.


def dot_centres(page):
    page.locator(".depth").scroll_into_view_if_needed()
    return page.locator(".depth circle").evaluate_all(
        "all => all.map(dot => dot.getBoundingClientRect()).map(b => [b.x + b.width / 2, b.y + b.height / 2])"
    )


def seen(page):
    """What the table shows, and how far it is scrolled."""
    return (
        shown_layers(page),
        page.locator("#layers [open] summary > code").all_text_contents(),
        page.locator("#layers input").input_value(),
        pytest.approx(page.locator("#layers").bounding_box()["y"], abs=2),
    )


def test_back_after_a_reload_returns_to_the_chart(visit, html):
    page = visit(html)
    page.locator(".shares a").first.click()
    expect(target(page)).to_have_text(CULPRIT)
    page.mouse.click(*dot_centres(page)[100])
    expect(target(page)).to_have_text(LAYERS[100].name)
    reload(page)
    expect(target(page)).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".depth .plot")).to_be_in_viewport()


CHANGES = {
    "search": lambda page: search(page, "layer.3. & #"),
    "search with hits": lambda page: search(page, "output"),
    "fold all": lambda page: fold_button(page).click(),
    "fold one": lambda page: page.locator(".group button", has_text="layer.21").first.click(),
    "sort": sort,
    "open": lambda page: page.locator("#layers summary").nth(250).click(),
    "filter": lambda page: page.locator("#layers select[name=show]").select_option("flagged"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_reload_keeps_what_was_done_after_following_a_link(visit, html, change):
    page = visit(html)
    page.locator(".shares a").first.click()
    expect(target(page)).to_be_in_viewport()
    CHANGES[change](page)
    page.wait_for_url("**#layers?*")
    before = seen(page)
    reload(page)
    assert seen(page) == before


def test_a_link_shows_its_layer_in_the_whole_table_and_back_returns_to_the_search(visit, html):
    page = visit(html)
    search(page, "query")
    sort(page)
    found = shown_layers(page)
    page.locator(".shares a").first.click()
    expect(target(page)).to_be_in_viewport()
    assert len(shown_layers(page)) == len(LAYERS)
    page.go_back()
    expect(page.locator(".shares a").first).to_be_in_viewport()
    assert shown_layers(page) == found


def test_the_address_of_a_search_can_be_passed_on(visit):
    page = visit(reports.three_backends(), "#backend2-layers")
    page.locator(".backend input").fill("body.0")
    other = visit(reports.three_backends(), page.evaluate("location.hash"))
    expect(other.locator(".backend > summary")).to_be_in_viewport()
    expect(other.locator(".backend tr:visible summary > code")).to_have_text(["body.0.conv", "body.0:add"])
    assert len(shown_layers(other)) == 5


def test_a_mistyped_address_shows_the_whole_table(visit):
    page = visit(reports.regression(), "#layers?sort=9&kind=x&show=%&folded=99&open=a")
    assert len(shown_layers(page)) == 5


def test_a_folded_module_counts_and_sums_only_its_matches(visit, html):
    page = visit(html)
    search(page, "query")
    fold_button(page).click()
    matching = [layer for layer in LAYERS if "query" in layer.name]
    module = page.locator("#layers tr.group:not([hidden])")
    assert module.locator("small").text_content() == f"{len(matching)} of {len(LAYERS)} layers"
    assert module.locator("td").last.text_content() == f"{sum(layer.share for layer in matching):.1%}"
    search(page, "")
    assert module.first.locator("small").text_content() == f"{len(LAYERS)} layers"


@pytest.mark.parametrize("width", [1280, 390])
def test_each_dot_leads_to_its_layer_after_back_from_its_neighbour(visit, html, width):
    page = visit(html, **screen(width))
    centres = dot_centres(page)
    for at in [0, 1, *range(150, 158), 371, 370]:
        (page.touchscreen.tap if width < 600 else page.mouse.click)(*centres[at])
        expect(target(page)).to_have_text(LAYERS[at].name)
        page.go_back()
        expect(page.locator(".depth .plot")).to_be_in_viewport()


@pytest.mark.parametrize("width", [320, 390])
def test_a_phone_names_the_culprit_at_once_and_a_tap_shows_its_whole_name(visit, html, width):
    page = visit(html, **screen(width, 568))
    line = page.locator("#verdict .lead")
    expect(line).to_be_in_viewport(ratio=1)
    assert CULPRIT in line.inner_text() and "per-channel to per-tensor" in line.inner_text()

    label = page.locator(".depth .label")
    box = label.bounding_box()
    assert label.text_content() == CULPRIT and 0 <= box["x"] <= width - box["width"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    line.get_by_role("link").tap()
    expect(target(page)).to_be_in_viewport(ratio=1)
    page.keyboard.press("Tab")
    expect(page.locator("tr:target summary")).to_be_focused()
    assert page.evaluate(FOCUS_IS_SEEN)
    assert target(page).locator(".path").bounding_box()["width"] > 50


def test_an_open_layer_shows_its_whole_name(visit, html):
    layer = visit(html).locator("#layers summary").first
    assert layer.locator(".path").bounding_box()["width"] <= 1
    layer.click()
    assert layer.locator(".path").bounding_box()["width"] > 100


def test_the_focus_never_goes_under_the_sticky_headings(visit, html):
    page = visit(html, f"#layer-{CULPRIT}", **screen(1280))
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(FOCUS_IS_SEEN)


def test_sorting_shows_the_top_of_the_list_and_a_way_back(visit, html):
    page = visit(html, f"#layer-{LAYERS[200].name}")
    sort(page)
    expect(page.locator("#layers summary > code").first).to_have_text(CULPRIT)
    expect(page.locator("#layers summary").first).to_be_in_viewport(ratio=1)
    expect(fold_button(page)).to_be_in_viewport()
    expect(fold_button(page)).to_have_text("Reset the order")
    fold_button(page).click()
    assert shown_layers(page) == [layer.name for layer in LAYERS]
    expect(fold_button(page)).to_have_text("Fold all")


def test_after_leaving_and_coming_back_the_rows_fit_the_controls(visit, html, tmp_path):
    page = visit(html)
    search(page, "layer.3.")
    page.locator("#layers select[name=kind]").select_option("linear")
    (tmp_path / "elsewhere.html").write_text("Elsewhere")
    page.goto((tmp_path / "elsewhere.html").as_uri())
    page.go_back()
    expect(page.locator("#layers input")).to_have_value("layer.3.")
    expect(page.locator("#layers select[name=kind]")).to_have_value("linear")
    assert shown_layers(page) == [x.name for x in LAYERS if "layer.3." in x.name and x.kind == "linear"]


def test_a_search_without_hits_says_so_and_can_be_undone(visit):
    page = visit(reports.regression())
    expect(page.get_by_text("No layer matches")).to_be_hidden()
    search(page, "no such layer")
    expect(page.get_by_text("No layer matches")).to_be_visible()
    page.get_by_role("button", name="Show all layers").click()
    assert len(shown_layers(page)) == 5


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_keyboard_copies_a_code_block(visit, has_clipboard):
    page = visit(reports.regression(), permissions=["clipboard-read", "clipboard-write"])
    assert page.locator("button.copy").count() == page.locator("pre").count() > 1
    page.evaluate("window.clipboard = navigator.clipboard")
    if not has_clipboard:
        page.evaluate("delete Navigator.prototype.clipboard")
    page.get_by_role("link", name="Reproduce").click()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#made button:focus")).to_have_text("Copied")
    command = "nsreport build --candidate 'my models.py:int8' --base-ref main"
    assert page.evaluate("clipboard.readText()").strip() == command


def between(before_db, after_db):
    run = reports.regression_run()
    drop_db = min(before_db, 100) - min(after_db, 100)
    update = {
        "previous": reports.measurement(before_db, run.previous.layers),
        "current": reports.measurement(after_db, run.current.layers),
        "change": schema.Change(drop_db=drop_db, output="logits"),
    }
    return reports.regression(runs=[run.model_copy(update=update)])


@pytest.mark.parametrize(
    ("before_db", "after_db", "sentence", "change"),
    [
        (24.06, 18.04, "fell by 6.1 dB, from 24.1 dB to 18.0 dB", "−6.1 dB"),
        (24.04, 18.06, "fell by 5.9 dB, from 24.0 dB to 18.1 dB", "−5.9 dB"),
        (18.04, 24.06, "rose by 6.1 dB, from 18.0 dB to 24.1 dB", "+6.1 dB"),
        (24.04, 23.96, "holds at 24.0 dB", "0.0 dB"),
        (140, 40, "fell from 140.0 dB to 40.0 dB", "−60.0 dB"),
    ],
)
def test_a_headlines_drop_agrees_with_its_rounded_figures(visit, before_db, after_db, sentence, change):
    report = between(before_db, after_db)
    page = visit(report)
    expect(page.locator("h1")).to_contain_text(sentence)
    expect(page.locator(".tiles div", has_text="SQNR")).to_contain_text(f"{change} from {before_db:.1f} dB")
    assert sentence in render_comment(report).splitlines()[0]
