import pytest

from nsreport.config.options import Options
from nsreport.github.workflow.gate import compare_workflows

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
    assert [(change.what.split()[0], change.before, change.after) for change in changes.changes] == expected


@pytest.mark.parametrize(
    ("uses", "path", "expected"),
    [
        ("O/Gate@v1", "/work/_actions/o/gate/v1", ["min-sqnr"]),
        ("o/gate/sub@v1", "D:\\a\\_actions\\o\\gate\\v1\\sub", ["min-sqnr"]),
        ("./", "/work/r/r/./", ["min-sqnr"]),
        ("./tools/gate", "/work/r/r/./tools/gate", ["min-sqnr"]),
        ("./wrapper", "/work/_actions/o/gate/v1", ["min-sqnr"]),
        ("o/gate@v1", "", ["min-sqnr"]),
    ],
)
def test_another_actions_config_never_counts(event, uses, path, expected):
    action = event(GITHUB_ACTION_PATH=path, GITHUB_WORKSPACE="/work/r/r").action
    before = WORKFLOW.replace("o/nsreport@v1", uses)
    changes = compare_workflows(before, before.replace("a.toml", "b.toml").replace("20", "5"), action)
    assert [change.what.split()[0] for change in changes.changes] == expected


def workflow(*steps):
    return "jobs:\n a:\n  steps:\n" + "".join(f"  - {{uses: {step}}}\n" for step in steps)


FIRST = "o/nsreport@v1, with: {max-drop: 2}"
SECOND = "o/nsreport@v1, with: {config: b.toml, max-drop: 9}"
LINTER = "o/linter@v1, with: {config: lint.toml}"


@pytest.mark.parametrize(
    ("before", "after", "inputs", "expected"),
    [
        ([FIRST], [FIRST, SECOND], {}, []),
        ([FIRST], [FIRST, SECOND], {"config": "b.toml"}, []),
        ([LINTER], [LINTER.replace("lint.", "x."), FIRST], {}, []),
        ([FIRST], [FIRST, "o/ci/.github/workflows/lint.yml@v1, with: {config: x}"], {}, []),
        ([FIRST, SECOND], [FIRST], {}, []),
        ([FIRST, SECOND], [SECOND, FIRST], {}, []),
        ([FIRST, SECOND], [FIRST, SECOND.replace("9", "8")], {}, []),
        ([FIRST, SECOND], [FIRST, SECOND.replace("9", "8")], {"config": "./b.toml"}, ["max-drop"]),
        ([FIRST], [SECOND], {"config": "b.toml"}, ["config", "max-drop"]),
        ([FIRST], ["o/nsreport@v1, with: {name: new, max-drop: 9}"], {"name": "new"}, ["max-drop"]),
        (["./wrap, with: {config: a}"], ["./wrap, with: {config: b}"], {"config": "b"}, ["config"]),
        (["./wrap, with: {min-sqnr: 9}"], ["./wrap"], {}, ["min-sqnr"]),
    ],
)
def test_only_this_reports_own_step_counts(before, after, inputs, expected):
    changes = compare_workflows(workflow(*before), workflow(*after), "o/nsreport", inputs)
    assert [change.what.split()[0] for change in changes.changes] == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("min-sqnr: 20", "min-sqnr: 5", {"min_sqnr": 20}),
        ("min-sqnr: 20", "max-drop: 9", {"min_sqnr": 20, "max_drop": 2}),
        ("            qnnpack\n", "", {"backends": ("x86", "qnnpack")}),
        ("echo done", "echo finished", {}),
    ],
)
def test_the_bases_inputs_become_flags_that_give_its_limits_back(old, new, expected):
    flags = compare_workflows(WORKFLOW, WORKFLOW.replace(old, new), "o/nsreport").flags
    head = Options(min_sqnr=5, max_drop=9, backends=["x86"])
    given = head.replace(base_options=[flag.removeprefix("--base-option=") for flag in flags])
    assert given.at_base() == head.replace(**expected)
