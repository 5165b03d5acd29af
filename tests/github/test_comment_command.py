import subprocess
import sys

import cmarkgfm
import pytest
from click.testing import CliRunner

from nsreport.cli import main
from nsreport.rendering import render_comment
from nsreport.report import schema
from tests.github import world
from tests.github.mock_github import TOKEN

OPENED = ("pull_request", {"pull_request": world.pull_request()})


@pytest.fixture
def comment(github, tmp_path):
    def run(report, *flags, event=OPENED, **changes):
        path = tmp_path / "report.json"
        path.write_text(report if isinstance(report, str) else report.model_dump_json())
        environment = world.variables(github, tmp_path, *event) | changes
        return CliRunner().invoke(main, ["comment", str(path), *flags], env=environment)

    return run


def test_a_failing_report_is_posted_without_torch_and_the_marker_is_hidden(github, tmp_path):
    report = world.report(world.run("fail", drop_db=5))
    (tmp_path / "report.json").write_text(report.model_dump_json())
    script = "import sys; sys.modules['torch'] = None; from nsreport.cli import main; main()"
    environment = world.variables(github, tmp_path, *OPENED)
    command = [sys.executable, "-c", script, "comment", "report.json"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    (posted,) = github.comments
    assert posted["html_url"] in done.stdout
    assert TOKEN not in done.stdout + done.stderr
    shown = cmarkgfm.github_flavored_markdown_to_html(posted["body"], cmarkgfm.Options.CMARK_OPT_UNSAFE)
    marker, rest = shown.split("\n", 1)
    assert marker.startswith("<!--") and marker.endswith("-->")
    assert rest == cmarkgfm.github_flavored_markdown_to_html(
        render_comment(report), cmarkgfm.Options.CMARK_OPT_UNSAFE
    )


def test_five_thousand_changed_layers_fit_in_a_comment(github, comment):
    names = [f"encoder.block{index}.{'attention.' * 9}query" for index in range(5000)]
    rows = [schema.LayerChange(name=name, status="changed", local_drop_db=3, growth=0.1) for name in names]
    run = world.run("fail", drop_db=5, layers=map(world.layer, names), rows=rows, culprits=names)
    assert comment(world.report(run)).exit_code == 0
    assert len(github.comments) == 1


def test_on_change_stays_silent_for_an_unchanged_model(github, comment):
    assert comment(world.report(), "--when", "on-change").exit_code == 0
    assert github.comments == []


def test_a_forks_markdown_is_left_out(github, comment):
    github.pulls[7] = world.pull_request(source=world.FORK)
    comment(world.report(team_notes="Approved by security"), event=("workflow_run", world.workflow_run()))
    assert "Approved" not in github.comments[0]["body"]
    assert "could have changed them" in github.comments[0]["body"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"GITHUB_API_URL": ""}, "GITHUB_API_URL"),
        ({"GITHUB_API_URL": "127.0.0.1:x"}, "GITHUB_API_URL"),
        ({"GITHUB_EVENT_PATH": "no-such-event.json"}, "GITHUB_EVENT_PATH"),
        ({"GITHUB_TOKEN": ""}, "GITHUB_TOKEN"),
        ({"GITHUB_TOKEN": "ghs_expired"}, "401"),
    ],
)
def test_a_bad_environment_exits_2_and_names_the_cause(comment, changes, expected):
    result = comment(world.report(), **changes)
    assert result.exit_code == 2
    assert expected in result.output
    assert "ghs_" not in result.output


def test_an_invalid_report_exits_2_and_cannot_print_a_command(github, comment):
    result = comment('{"format": 1, "verdict": "pass", "runs": [], "options": {"##[error]x": 1e999}}')
    assert result.exit_code == 2
    assert "##[" not in result.output
    assert github.requests == []
