"""Sections that say which layer did it, why, and what repairs it."""

from nsreport.rendering.sections.diagnosis.causes import Advice, AdviceFacts, findings, leading_findings
from nsreport.rendering.sections.diagnosis.changes import (
    culprits,
    other_changes,
    what_changed,
)
from nsreport.rendering.sections.diagnosis.first_steps import first_step, first_steps
from nsreport.rendering.sections.diagnosis.harms import (
    blame,
    blame_note,
    change_of_layers,
    harm_label,
    ranked_layers,
)
from nsreport.rendering.sections.diagnosis.repairs import how_to_keep_float, repair

__all__ = [
    "Advice",
    "AdviceFacts",
    "blame",
    "blame_note",
    "change_of_layers",
    "culprits",
    "findings",
    "first_step",
    "first_steps",
    "harm_label",
    "how_to_keep_float",
    "leading_findings",
    "other_changes",
    "ranked_layers",
    "repair",
    "what_changed",
]
