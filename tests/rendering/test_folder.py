import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from nsreport import Report
from nsreport.cli import main
from nsreport.errors import ReportError
from nsreport.rendering import render_comment, render_html, write_reports
from nsreport.report.file import read_report
from tests.rendering import reports

FILES = {"report.json", "report.md", "comment.md", "report.html"}
PASSING = Report(verdict="pass", runs=[reports.steady_run()])


def contents(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


def fill_disk_after(monkeypatch, files: int) -> None:
    room = iter(range(files))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_render_makes_the_same_bytes_from_the_json_alone_without_torch(tmp_path, hash_seed):
    reports.three_backends().save(tmp_path / "first")
    script = "import sys; sys.modules['torch'] = None; from nsreport.cli import main; main()"
    command = [sys.executable, "-c", script, "render", "first/report.json", "--out", "second"]
    subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"PYTHONHASHSEED": hash_seed})
    assert set(contents(tmp_path / "first")) == FILES
    assert contents(tmp_path / "second") == contents(tmp_path / "first")


@pytest.mark.parametrize("room", range(4))
def test_a_full_disk_leaves_no_stale_pass_and_no_partial_file(tmp_path, monkeypatch, room):
    reports.regression().save(tmp_path / "whole")
    PASSING.save(tmp_path / "out")
    fill_disk_after(monkeypatch, room)
    with pytest.raises(ReportError, match="No space left"):
        reports.regression().save(tmp_path / "out")
    left = contents(tmp_path / "out")
    assert len(left) == room
    assert left.items() <= contents(tmp_path / "whole").items()


@pytest.mark.parametrize("flags", [[], ["--notes", __file__]], ids=["as it is", "with notes"])
def test_rendering_in_place_on_a_full_disk_keeps_the_only_copy(tmp_path, monkeypatch, flags):
    PASSING.save(tmp_path)
    fill_disk_after(monkeypatch, 0)
    assert CliRunner().invoke(main, ["render", str(tmp_path / "report.json"), *flags]).exit_code == 2
    assert read_report(tmp_path / "report.json") == PASSING


def test_two_writers_leave_the_files_of_one(tmp_path):
    both = {"a": PASSING, "b": reports.regression()}
    for folder, report in both.items():
        report.save(tmp_path / folder)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda report: report.save(tmp_path / "out"), both.values()))
    assert contents(tmp_path / "out") in [contents(tmp_path / folder) for folder in both]


@pytest.mark.parametrize("broken", ["\n{% if %}", "\n{{ nothing.here }}", "\n{{ 1 // 0 }}"])
def test_a_broken_template_is_named_and_the_built_in_one_stands_in(tmp_path, broken):
    (tmp_path / "comment.md.j2").write_text(broken)
    reports.regression().save(tmp_path / "whole")
    PASSING.save(tmp_path / "out")
    with pytest.raises(ReportError, match=r"`comment\.md\.j2`, line 2"):
        write_reports(reports.regression(), tmp_path / "out", tmp_path)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_missing_templates_folder_is_an_error(tmp_path):
    with pytest.raises(ReportError, match="no folder"):
        render_comment(PASSING, templates=tmp_path / "typo")


def test_a_user_overrides_one_block_and_what_it_prints_is_escaped(tmp_path):
    for template in ("comment.md.j2", "report.html.j2"):
        block = "{% block footer %}Ours: {{ report.name }}{% endblock %}"
        (tmp_path / template).write_text(f'\ufeff{{% extends "nsreport/{template}" %}}\r\n{block}', "utf-8")
    report = reports.regression(name="<b>")
    comment, page = render_comment(report, templates=tmp_path), render_html(report, tmp_path)
    assert comment.startswith("### ❌ Fail")
    assert comment.endswith("Ours: \\<b\\>\n")
    assert page.startswith("<!doctype html>")
    assert "Ours: &lt;b&gt;" in page


def test_a_users_advice_reaches_the_comment_and_the_page(tmp_path):
    (tmp_path / "advice").mkdir()
    (tmp_path / "advice/per-tensor-weights.md").write_text("{% if flow == 'fx' %}Ask **us**.{% endif %}")
    assert "Ask **us**." in render_comment(reports.regression(), templates=tmp_path)
    assert "Ask <strong>us</strong>." in render_html(reports.regression(), tmp_path)


def test_render_adds_notes_as_any_editor_saves_them(tmp_path):
    PASSING.save(tmp_path)
    (tmp_path / "notes.md").write_text("# Release\r\n\r\nFor *edge* devices.\r\n", "utf-16")
    arguments = ["render", str(tmp_path / "report.json"), "--notes", str(tmp_path / "notes.md")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert "For <em>edge</em> devices." in (tmp_path / "report.html").read_text("utf-8")
    assert read_report(tmp_path / "report.json").team_notes == "# Release\n\nFor *edge* devices.\n"
