"""Which changes to configuration files alter a run's own gate."""

import time
from pathlib import Path

import pytest

from nsreport.config.options import Options
from nsreport.history.checkout.tree import check_out
from nsreport.history.configurations import gate_changes
from tests.projects import CONFIG, Project

LAX = CONFIG + "max-drop = 9"
NEEDS_A_FLAG = CONFIG + "min-metric = 0.5"


@pytest.mark.parametrize(
    ("base", "head", "config", "expected"),
    [
        ({"nsreport.toml": CONFIG}, {"nsreport.toml": LAX}, None, ["max-drop"]),
        ({"nsreport.toml": CONFIG}, {"nsreport.toml": CONFIG, "b.toml": LAX}, "b.toml", []),
        ({"nsreport.toml": CONFIG}, {"b.toml": LAX}, "b.toml", ["max-drop"]),
        ({"nsreport.toml": NEEDS_A_FLAG}, {"nsreport.toml": NEEDS_A_FLAG, "b/nsreport.toml": LAX}, None, []),
        ({"nsreport.toml": NEEDS_A_FLAG}, {"nsreport.toml": NEEDS_A_FLAG + "1"}, None, ["min-metric"]),
        ({"nsreport.toml": CONFIG + "typo = 1"}, {"nsreport.toml": CONFIG}, None, ["nsreport.toml"]),
    ],
)
def test_a_second_file_alters_no_gate_but_a_renamed_one_is_compared(
    tmp_path, monkeypatch, base, head, config, expected
):
    project = Project.create(tmp_path, base)
    commit = project.commit()
    (project.root / "nsreport.toml").unlink()
    project.commit(head)
    monkeypatch.chdir(project.root)
    checkout = check_out(commit, project.temporary, time.time())
    assert [
        change.what for change in gate_changes(checkout, Options(), config and Path(config), False)
    ] == expected
