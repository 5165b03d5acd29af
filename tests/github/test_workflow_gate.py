import pytest

from nsreport.github.workflow_gate import compare_workflows

WORKFLOW = """\
on:
  workflow_dispatch:
    inputs:
      reason: {type: string}
jobs:
  check:
    steps:
      - uses: o/nsreport@v1
        with:
          min-sqnr: 20
          backends: |
            x86
            qnnpack
      - run: echo done
      - uses: other/linter@v2
        with: {config: a.toml}
"""
BLOCK = WORKFLOW[WORKFLOW.index("with:") : WORKFLOW.index("\n      - run")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("min-sqnr: 20", "min-sqnr: 5", [("min-sqnr", "20", "5")]),
        ("min-sqnr: 20", "# min-sqnr: 20", [("min-sqnr", "20", "not set")]),
        ("min-sqnr: 20", "min-sqnr: 20\n          max-drop: 9", [("max-drop", "not set", "9")]),
        ("            qnnpack\n", "", [("backends", "x86 qnnpack", "x86")]),
        (BLOCK, "with: {min-sqnr: 5, backends: x86 qnnpack}", [("min-sqnr", "20", "5")]),
        ("min-sqnr: 20", 'min-sqnr: "20" # dB', []),
        ("a.toml", "b.toml", []),
        ("@v1", "@v2", []),
        ("min-sqnr: 20", "Min-SQNR: 20\n          'min-metric': 1", [("min-metric", "not set", "1")]),
        (
            f"o/nsreport@v1\n        {BLOCK}",
            "./copy",
            [("backends", "x86 qnnpack", "not set"), ("min-sqnr", "20", "not set")],
        ),
        ("jobs:", "jobs: [", [("the", "not readable", "changed")]),
        ("reason:", "why:", []),
        ("echo done", "echo finished", []),
        ("\n", "\r\n", []),
    ],
)
def test_only_a_change_to_the_gates_inputs_counts(old, new, expected):
    changes = compare_workflows(WORKFLOW, WORKFLOW.replace(old, new), "o/nsreport")
    assert [(change.what.split()[0], change.before, change.after) for change in changes] == expected


@pytest.mark.parametrize(
    ("uses", "path", "expected"),
    [
        ("O/Gate@v1", "/work/_actions/o/gate/v1", ["min-sqnr"]),
        ("o/gate/sub@v1", "D:\\a\\_actions\\o\\gate\\v1\\sub", ["min-sqnr"]),
        ("./", "/work/r/r/./", ["min-sqnr"]),
        ("./tools/gate", "/work/r/r/./tools/gate", ["min-sqnr"]),
        ("./wrapper", "/work/_actions/o/gate/v1", ["config", "min-sqnr"]),
        ("o/gate@v1", "", ["config", "min-sqnr"]),
    ],
)
def test_other_steps_count_only_where_the_runner_does_not_show_ours(event, uses, path, expected):
    action = event(GITHUB_ACTION_PATH=path, GITHUB_WORKSPACE="/work/r/r").action
    before = WORKFLOW.replace("o/nsreport@v1", uses)
    changes = compare_workflows(before, before.replace("a.toml", "b.toml").replace("20", "5"), action)
    assert [change.what.split()[0] for change in changes] == expected
