"""A pull request can also move its gate in the workflow, where the base's configuration does not show it."""

import re

from nsreport.github.base import Checkout
from nsreport.report.schema import SettingChange

_GATE_INPUTS = (
    "accept-label",
    "backends",
    "base-ref",
    "baseline",
    "candidate",
    "config",
    "inputs",
    "logits",
    "max-drop",
    "min-sqnr",
    "reference",
)


def changed_gate_inputs(checkout: Checkout, base: str, workflow_file: str) -> list[SettingChange]:
    before = checkout.ask("show", f"{base}:{workflow_file}") if workflow_file else ""
    return compare_workflows(before, checkout.ask("show", f"HEAD:{workflow_file}")) if before else []


def compare_workflows(before: str, after: str) -> list[SettingChange]:
    """Compares the text under `with:`, so a value that an expression takes from elsewhere is not followed."""
    old, new = _gate_values(before), _gate_values(after)
    return [
        SettingChange(what=f"{key} in the workflow", before=_shown(old[key]), after=_shown(new[key]))
        for key in _GATE_INPUTS
        if old[key] != new[key]
    ]


def _gate_values(workflow: str) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {key: [] for key in _GATE_INPUTS}
    text = re.sub(r"(?m)(^|[ \t])#.*$", "", workflow.replace("\r\n", "\n"))
    for block in _blocks(text.replace("- with:", "  with:"), "with"):
        is_inline = block.lstrip().startswith("{")
        entries = re.sub(r",\s*(?=[\w-]+:\s)", "\n", block.strip()[1:-1].strip()) if is_inline else block
        for key in _GATE_INPUTS:
            for value in _blocks(entries, key):
                values[key].append(" ".join(re.sub(r"^ *[|>]-?", "", value).split()).strip("\"'"))
    return values


def _blocks(text: str, key: str) -> list[str]:
    """What follows each `key:`, down to the next line that is no deeper."""
    return [found[2] for found in re.finditer(rf"(?m)^( *){key}:(.*(?:\n(?:\1 .*| *$))*)", text)]


def _shown(values: list[str]) -> str:
    return ", ".join(values) or "not set"
