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
        ("reason:", "why:", []),
        ("echo done", "echo finished", []),
        ("\n", "\r\n", []),
    ],
)
def test_only_a_change_to_the_gates_inputs_counts(old, new, expected):
    changes = compare_workflows(WORKFLOW, WORKFLOW.replace(old, new))
    assert [(change.what.split()[0], change.before, change.after) for change in changes] == expected
