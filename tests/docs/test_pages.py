"""What the pages name exists: links, files, commands, flags and keys."""

import re
import shlex
from typing import get_args

import click
import pytest

from nsreport.cli import SUMMARIES, main
from nsreport.config.file import load_configuration
from nsreport.report.schema import Cause, ReasonCode
from tests.docs.manual import PAGES, ROOT, blocks, commands, prose, quoted_commands, text_of

COMMANDS = {name: main.get_command(click.Context(main), name) for name in SUMMARIES}
ONLY_WARNINGS = {"accepted", "first-quantization", "gate-changed", "inputs-changed", "no-previous"}
ONLY_WARNINGS |= {"other-cpu", "partial"}
each_page = pytest.mark.parametrize("page", PAGES)


def links(page):
    return [each for each in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in each]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = (ROOT / page).parent / file if file else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in links("README.md")}
    assert set(PAGES) - linked == {"README.md"}


def test_the_pages_that_messages_name_exist():
    files = [*ROOT.glob("nsreport/**/*.py"), *ROOT.glob("templates/**/*.*"), ROOT / "action.yml"]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and named <= set(PAGES)


def test_the_paths_that_contributors_are_sent_to_exist():
    paths = re.findall(r"`((?:nsreport|tests|templates|scripts|docs)/[\w./-]+)`", prose("CONTRIBUTING.md"))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_names_every_folder():
    folders = [path.parent.name for path in ROOT.glob("nsreport/*/__init__.py")]
    assert [name for name in folders if f"`{name}/`" not in text_of("docs/architecture.md")] == []


@each_page
def test_the_command_line_accepts_every_command(page):
    for line in commands(page):
        program, *words = shlex.split(line, comments=True)
        if program == "nsreport":
            # Click keeps the help flags of a command's first use, for the tests that follow too.
            COMMANDS[words[0]].make_context(words[0], words[1:], **main.context_settings)
    named = {line.split()[1] for line in quoted_commands(page) if line.startswith("nsreport ")}
    assert named <= {*COMMANDS, "--help"}


@each_page
def test_every_flag_in_a_sentence_exists(page):
    options = [option for command in COMMANDS.values() for option in command.params]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert set(re.findall(r"`(--[\w-]+)", prose(page))) <= {*flags, "--help"}


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "toml")])
def test_every_configuration_loads(text, tmp_path):
    (tmp_path / "nsreport.toml").write_text(text, "utf-8")
    configuration = load_configuration(None, {}, tmp_path)
    assert len(configuration.usable) == max(text.count("[models."), 1)


@pytest.mark.parametrize(
    ("page", "names"),
    [("docs/red-check.md", set(get_args(ReasonCode)) - ONLY_WARNINGS), ("docs/causes.md", get_args(Cause))],
)
def test_every_red_reason_and_every_cause_is_explained(page, names):
    assert [name for name in names if f"`{name}`" not in text_of(page)] == []


def test_the_blocks_of_each_template_are_listed():
    rows = re.findall(r"(?m)^\| `([\w.]+\.j2)`.*?\| (.*) \|", text_of("docs/reports.md"))
    listed = {name: set(re.findall(r"`(\w+)`", cell)) for name, cell in rows}
    found = {
        file.name: names
        for file in ROOT.glob("templates/*.j2")
        if (names := set(re.findall(r"{% block (\w+)", file.read_text("utf-8"))))
    }
    assert listed == found
