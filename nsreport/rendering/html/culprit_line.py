"""The line under the page's headline, so that a phone's first screen says which layer did it."""

from nsreport.rendering.sections import diagnosis
from nsreport.rendering.sections.runtime_gap import gap_as_culprit
from nsreport.report import notation
from nsreport.report.schema import Run
from nsreport.wording import counted, name

_MOST_SETTINGS = 2


def culprit_line(run: Run) -> str:
    """Empty without a culprit. The table under "What to do" has the rest."""
    if gap := gap_as_culprit(run):
        return f"{gap[0].title}. {gap[0].paragraphs[0]}"
    change = diagnosis.change_of_layers(run)
    if change is None or not change.accused:
        return ""
    first, *others = change.culprits or change.accused[:1]
    shared = next((each.layers for each in change.shared if first in each.layers), [first])
    others = [each for each in others if each not in shared]
    parts = [
        f"Culprit: {name(first)}"
        + f" and {counted(len(shared) - 1, 'other layer')} with its change" * bool(shared[1:])
    ]
    if own := next((each for each in change.layers if each.name == first and each.status != "removed"), None):
        what = diagnosis.what_changed(own.replace(settings=own.settings[:_MOST_SETTINGS]))
        if rest := own.settings[_MOST_SETTINGS:]:
            what += f"; {counted(len(rest), 'more setting')}"
        parts.append(f"What changed: {what}" if what else "No setting of it changed")
        if own.local_drop_db and round(own.local_drop_db, 1) > 0:
            parts.append(f"Its own SQNR fell by {notation.number(own.local_drop_db)} dB")
    if others:
        parts.append(f"There {'is' if len(others) == 1 else 'are'} {counted(len(others), 'more culprit')}")
    return ". ".join(parts) + "."
