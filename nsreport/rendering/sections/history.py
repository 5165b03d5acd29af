"""Sentences about the anchor, and about a previous model that comes from a stored report."""

from collections.abc import Iterator

from nsreport.report import notation
from nsreport.report.schema import Base, Change, Machine, Report, Run
from nsreport.report.sums import figure_db, is_same_reference
from nsreport.wording import name

_MOST_NAMED = 3


def history(report: Report) -> list[str]:
    lines = []
    for run in report.runs:
        where = f" on {name(run.backend)}" if len(report.runs) > 1 else ""
        if report.base and run.previous_machine:
            upgrades = _other_packages(run.previous_machine, run.machine)
            lines.append(f"The previous model is the stored report {_named(report.base)}.{upgrades}")
        if report.anchor and run.anchor and run.anchor.drift:
            lines.append(" ".join(_since_the_anchor(report, run, where)))
    return list(dict.fromkeys(lines))


def _since_the_anchor(report: Report, run: Run, where: str) -> Iterator[str]:
    assert report.anchor and run.anchor and run.anchor.drift
    anchor, drift = run.anchor, run.anchor.drift
    start = f"Since the anchor {_named(report.anchor)}"
    if drift.culprits and any(k.against == "anchor" and k.figure for k in report.reasons):
        yield f"{start}, the added error{where} comes from {_culprits(drift)}."
    elif drift.drop_db is None:
        yield f"{start}, no output can be compared{where}."
    elif not round(drift.drop_db, 1):
        yield f"{start}, the figure holds{where}."
    else:
        moved = f"{'fallen' if drift.drop_db > 0 else 'risen'} by {notation.number(abs(drift.drop_db))} dB"
        yield f"{start}, the figure has {moved}{where}."
        yield from [f"The added error comes from {_culprits(drift)}."] if drift.culprits else []
    if anchor.reference_drift and not is_same_reference(anchor.reference_drift):
        distance = notation.decibels(figure_db(anchor.reference_drift))
        yield f"The reference has changed too ({distance} from the anchor's)."
    if anchor.machine and (upgrades := _other_packages(anchor.machine, run.machine)):
        yield upgrades.strip()


def _culprits(drift: Change) -> str:
    rows = {row.name: row for row in drift.layers if row.status != "removed"}
    words = []
    for culprit in drift.culprits[:_MOST_NAMED]:
        row = rows.get(culprit)
        facts = [notation.percent(row.growth)] if row and row.growth is not None else []
        facts += [f"{each.what}: {each.before} to {each.after}" for each in (row.settings[:2] if row else ())]
        words.append(name(culprit) + (f" ({'; '.join(facts)})" if facts else ""))
    rest = len(drift.culprits) - len(words)
    return ", ".join(words) + (f" and {rest} more" if rest else "")


def _named(base: Base) -> str:
    if base.commit and base.ref == base.commit:
        return name(base.commit[:7])
    return name(base.ref) + (f" (commit {name(base.commit[:7])})" if base.commit else "")


def _other_packages(stored: Machine, own: Machine) -> str:
    """A sentence, with a leading space; empty if no version differs."""
    old, new = ({"Python": each.python, **each.packages} for each in (stored, own))
    changes = [
        f"{name(package)} from {name(old[package])} to {name(version)}"
        for package, version in new.items()
        if old.get(package) and old[package] != version
    ]
    return f" Versions have changed since: {', '.join(changes[:8])}." if changes else ""
