"""The inputs `anchor` and `previous`."""

import pytest

from nsreport.history.checkout.tree import resolve_commit
from tests.github import world
from tests.github.job import CONFIG


@pytest.mark.parametrize("ref", ["v1", "release", "origin/release", "refs/tags/v1"])
@pytest.mark.parametrize("is_configured", [True, False])
def test_the_anchor_is_fetched_into_a_shallow_checkout(start, origin, monkeypatch, ref, is_configured):
    released = origin.commit({"old": ""})
    world.git(origin.folder, "tag", "--annotate", "--message=Release", "v1")
    world.git(origin.folder, "branch", "release")
    job = start({"nsreport.toml": CONFIG + f'anchor = "{ref}"' * is_configured})

    plan = job.prepare(**({} if is_configured else {"anchor": ref}))

    monkeypatch.chdir(plan.folder)
    assert (plan.error, resolve_commit(ref)) == (None, released)


def test_with_a_stored_report_no_base_is_built_but_its_gate_is_compared(start):
    job = start({"nsreport.toml": CONFIG}, {"nsreport.toml": CONFIG + "max-drop = 9"})
    plan = job.prepare(previous="main/report.json")
    assert "--previous=main/report.json" in plan.flags
    assert not [flag for flag in plan.flags if flag.startswith("--base-ref")]
    assert [(change.what, change.after) for change in plan.base_gates[""].changes] == [("max-drop", "9")]
    assert float(plan.base_gates[""].options["max_drop"]) == 2
