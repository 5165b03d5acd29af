import io
import re
import sys
from pathlib import Path

import pytest

from nsreport.rendering.terminal import print_summary, show_progress
from tests.rendering import reports
from tests.rendering.markup import assert_golden


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_summary_matches_the_golden_file(capsys):
    print_summary(reports.regression(), Path("out"))
    assert_golden(Path(__file__).parent / "golden/regression.terminal.txt", capsys.readouterr().out)


def test_the_summary_stays_short_for_a_large_model(capsys):
    print_summary(reports.deep(300))
    assert len(capsys.readouterr().out.splitlines()) < 25


@pytest.mark.parametrize("text", ["[bold red]rich[/] \x1b[2J \u202e", "::error::a\n::error::b ##[error]c"])
def test_names_stay_text(monkeypatch, text):
    monkeypatch.setattr(sys, "stdout", Terminal())
    print_summary(reports.with_text_everywhere(text))
    printed = re.sub(r"\x1b\[\d+m", "", sys.stdout.getvalue())
    assert not re.search(r"^\s*::|##\[|[\x1b\u202e]", printed, re.MULTILINE)
    assert "[bold red]rich[/] \\x1b[2J \\u202e" in printed or "error::a\\n::error::b" in printed


def test_a_terminal_that_lacks_our_letters_still_gets_the_figures(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print_summary(reports.three_backends())
    assert b"-6.0 dB" in sys.stdout.buffer.getvalue()


def test_progress_is_quiet_when_not_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with show_progress() as progress:
        progress("Measuring", 1, 2)
    assert capsys.readouterr() == ("", "")


def test_progress_shows_each_stage_as_text_on_a_terminal(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress() as progress:
        progress("Loading", 0, 0)
        progress("[/red] layers", 1, 4)
    assert re.search(r"Loading.*\[/red\] layers.*25%", terminal.getvalue(), re.DOTALL)


def test_a_narrow_terminal_neither_wraps_nor_cuts_a_table(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_summary(reports.regression())
    assert re.search(r"body.0.conv .* per-channel to per-tensor  models.py:42\n", capsys.readouterr().out)
