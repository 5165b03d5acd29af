"""Runs the demo, and makes the README's screenshot and its sample comment from its report."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
START, END = "<!-- sample-comment -->", "<!-- /sample-comment -->"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_WIDTH = 1120


def find_chromium() -> str | None:
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    return next(filter(None, map(shutil.which, names)), None)


def with_sample(readme: str, comment: str) -> str:
    before, _, rest = readme.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"The page needs the lines {START} and {END}.")
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in comment.splitlines())
    return f"{before}{START}\n\n{quoted}\n{END}{after}"


def save_screenshot(chromium: str, html: Path, image: Path) -> None:
    """From the top of the page to the end of its charts."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800}, color_scheme="light")
        page.goto(html.as_uri())
        height = page.evaluate("document.getElementById('charts').getBoundingClientRect().bottom + 24")
        page.screenshot(path=image, full_page=True, clip={"x": 0, "y": 0, "width": _WIDTH, "height": height})


def main() -> None:
    chromium = find_chromium() or sys.exit("Install Chromium and put it on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "nsreport", "demo", "--out", "out"], cwd=folder, check=True)
        out = Path(folder) / "out"
        save_screenshot(chromium, out / "report.html", ROOT / "docs/images/report.png")
        comment = (out / "comment.md").read_text("utf-8")
    top = comment.partition("<details>")[0].rstrip()
    readme = ROOT / "README.md"
    readme.write_text(with_sample(readme.read_text("utf-8"), top), "utf-8")


if __name__ == "__main__":
    main()
