import os

import pytest
from playwright.sync_api import sync_playwright

from nsreport.rendering import render_html
from nsreport.report.schema import Report
from scripts.readme_assets import CHROMIUM_FLAGS, find_chromium


@pytest.fixture(scope="module")
def browser():
    path = find_chromium()
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and fails the test on any console message, error, dialog or request."""
    pages, problems = [], []

    def open_page(report, fragment="", **options):
        path = tmp_path / f"{len(pages)}.html"
        path.write_text(render_html(report) if isinstance(report, Report) else report, encoding="utf-8")
        page = browser.new_page(**options)
        # The largest page takes seconds of CPU to lay out, and a busy machine multiplies that.
        page.set_default_timeout(180_000)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on(
            "request", lambda request: request.url.startswith(tmp_path.as_uri()) or problems.append(request)
        )
        page.goto(path.as_uri() + fragment)
        return page

    open_page.problems = problems
    yield open_page
    for page in pages:
        page.close()
    assert problems == []
