"""Sections about the report as a whole: why the verdict, the backends, and how it was made."""

import json

from nsreport.judging.figures.line import Line
from nsreport.rendering.sections.figures import figure_lines, in_one_line
from nsreport.rendering.sections.headline import VERDICT_WORDS
from nsreport.rendering.sections.history import history
from nsreport.rendering.sections.section import Cell, Column, Section, figure, table
from nsreport.report.schema import WORST_FIRST, Report, Run
from nsreport.wording import clip, counted, listed, name

SUMMARY_COLUMNS: list[Column | str] = [
    "Answers",
    *map(figure, ("Previous", "SQNR", "Change")),
    "First culprit",
]
_LONGEST_CULPRIT = 60


def breaches(report: Report) -> list[str]:
    """The figures that are past a limit, in full sentences."""
    found = (each for each in report.reasons if each.figure)
    return list(dict.fromkeys(_on(report, reason.backend) + reason.text for reason in found))


def reasons(report: Report) -> list[str]:
    """What the headline and the tables of figures do not say of the verdict."""
    # An error is shown whole, so the reason that only quotes its start is left out.
    starts = tuple(section.block.strip().split("\n")[0][:100] for section in errors(report))
    # How to lower a floor is of no use while another limit fails.
    fails_anyway = any(k.verdict == "fail" and k.code != "below-floor" for k in report.reasons)
    lines = []
    for reason in report.reasons:
        if reason.figure is None:
            is_quote = reason.code == "not-measured" and reason.text.startswith(starts)
            lines += [] if is_quote else [_on(report, reason.backend) + reason.text]
        elif reason.remedy and not (reason.code == "below-floor" and fails_anyway):
            lines.append(f"{Line.of_breach(reason.figure, False).title}: {reason.remedy}")
    if report.base and report.base.changed_dependency_files:
        lines.append(
            f"{listed(report.base.changed_dependency_files, 4)} changed, but both commits ran in one "
            "environment: the effect of other package versions was not measured."
        )
    return list(dict.fromkeys(lines)) + history(report)


def notes(report: Report) -> list[str]:
    return [*report.inputs.notes, *report.notes]


def doubts(report: Report) -> list[str]:
    return [
        _on(report, run.backend) + doubt for run in report.runs if run.current for doubt in run.current.doubts
    ]


def errors(report: Report) -> list[Section]:
    """Each distinct error once, with the backends that met it."""
    backends: dict[tuple[str, str], list[str]] = {}
    for run in report.runs:
        for title, error in (
            ("What went wrong", run.error),
            ("Why the base was not built", None if report.base and report.base.is_stored else run.base_error),
            ("Why the anchor was not measured", run.anchor.error if run.anchor else None),
        ):
            if error and error != report.error:
                backends.setdefault((title, error), []).append(run.backend)
    sections = [Section("What went wrong", block=report.error)] if report.error else []
    return sections + [
        Section(title + (f" on {listed(where, 4)}" if len(report.runs) > 1 else ""), block=error)
        for (title, error), where in backends.items()
    ]


def backends(report: Report) -> list[Section]:
    if len(report.runs) < 2:
        return []
    rows = [
        [name(run.backend), VERDICT_WORDS[run.verdict], *summary_cells(report, run)] for run in report.runs
    ]
    return table("Backends side by side", ["Backend", "Verdict", *SUMMARY_COLUMNS], rows)


def summary_cells(report: Report, run: Run | None) -> list[Cell]:
    """One run in a row of `SUMMARY_COLUMNS`."""
    lines = [k for k in figure_lines(report, run) if not k.is_since_anchor] if run else []
    worst = min(
        (k for k in lines if k.is_sqnr),
        key=lambda k: WORST_FIRST.index(k.verdict),
        default=None,
    )
    task = [line for line in lines if line.kind in ("metric", "task", "accuracy", "agreement")][:1]
    if run is None or not (worst or task):
        return ["", "", "not measured", "", ""]
    culprits = run.change.culprits[:1] if run.change else []
    decibels = [worst.was, worst.now, worst.change] if worst else [""] * 3
    return [in_one_line(task), *decibels, "".join(name(clip(each, _LONGEST_CULPRIT)) for each in culprits)]


def provenance(report: Report) -> list[Section]:
    facts: list[tuple[str, str]] = []
    if report.commit:
        facts.append(("Commit", name(report.commit) + (", with uncommitted changes" if report.dirty else "")))
    for what, point in (("Base", report.base), ("Anchor", report.anchor)):
        if point:
            facts.append(
                (what, listed([word for word in dict.fromkeys([point.ref, point.commit]) if word], 4))
            )
    if report.inputs.sha256:
        amount = f"{counted(report.inputs.samples, 'sample')} in {counted(report.inputs.batches, 'batch')}"
        facts.append(("Inputs", f"{amount}, SHA-256 {name(report.inputs.sha256)}"))
    backends_of: dict[tuple[str, str], list[str]] = {}
    for run in report.runs:
        for fact in _run_facts(run):
            backends_of.setdefault(fact, []).append(run.backend)
    facts += [
        (what + (f" on {listed(where, 4)}" if len(where) < len(report.runs) else ""), value)
        for (what, value), where in backends_of.items()
    ]
    options = [
        (name(key), name(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))
        for key, value in report.options.items()
        if value not in (None, [], {})
    ]
    return table("Environment", ["What", "Value"], facts) + table("Options", ["Option", "Value"], options)


def _on(report: Report, backend: str | None) -> str:
    return f"{name(backend)}: " if backend and len(report.runs) > 1 else ""


def _run_facts(run: Run) -> list[tuple[str, str]]:
    machine = run.machine
    packages = [f"{package} {version}" for package, version in machine.packages.items()]
    facts = [
        ("Backend", name(run.backend)),
        ("CPU", machine.cpu),
        ("Instruction set", machine.instruction_set),
        ("Threads", str(machine.threads or "")),
        ("Python", machine.python),
        ("Packages", ", ".join(packages)),
    ]
    models = []
    if run.current:
        facts.append(("Quantization flow", "" if run.current.why_no_layers else run.current.flow))
        models += [("Reference", run.current.reference_fingerprint), ("Candidate", run.current.fingerprint)]
    if run.previous:
        models.append(("Previous", run.previous.fingerprint))
    for model, fingerprint in models:
        for part, digest in (("weights", fingerprint.weights), ("settings", fingerprint.settings)):
            facts.append((f"{model} {part}, hash", digest and name(digest)))
    return [(what, value) for what, value in facts if value]
