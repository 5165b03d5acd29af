"""Joins the reports of a job matrix into the sums that one run would have given."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from nsreport.config.backends import UNNAMED, in_usual_order
from nsreport.config.command import command_for_whole
from nsreport.config.options import Options
from nsreport.errors import ReportError
from nsreport.report.schema import EarlierRole, Measured, MeasuredEarlier, MeasuredRun, Report
from nsreport.report.sums import add

_SAME_COMMAND = "Run every job of the matrix with the same command on the same commit."
_SAME_MODELS = "Make the factories deterministic, and pin the instruction set with `--backend x86:avx2`."
_EARLIER: dict[EarlierRole, str] = {"previous": "previous models", "anchor": "anchors"}
_NO_REPAIR = "`--suggest` measures no repair in shards. Run it without `--shard`."


class Unjudged(NamedTuple):
    """The arguments of `judge`, which makes the figures and the verdict."""

    report: Report
    runs: Sequence[MeasuredRun]
    options: Options


@dataclass(frozen=True)
class _Shard:
    source: str
    index: int
    count: int
    run: MeasuredRun

    def labelled(self, message: str) -> str:
        return f"Shard {self.index}/{self.count}: {message}" if self.count > 1 else message


def merge_reports(parts: Mapping[str, Report], expected: Sequence[str] = ()) -> Unjudged:
    """`parts` are by their names in messages. A part that failed gives an error report; a misfit raises.

    `expected` are the backends that the configuration asks for.
    """
    parts = dict(sorted(parts.items(), key=lambda item: (_shard_of(item[1]), item[1].command, item[0])))
    failures = list(dict.fromkeys(report.error for report in parts.values() if report.error))
    described = {source: report for source, report in parts.items() if report.runs}
    if not described:
        name = next((report.name for report in parts.values() if report.options), "nsreport")
        message = "\n".join(failures) or "These reports hold no runs."
        return Unjudged(Report(verdict="error", runs=[], name=name, error=message), [], Options())
    _check_one_matrix(described)

    by_backend = _by_backend(described)
    runs = [_merge_backend(name, shards, is_broken=bool(failures)) for name, shards in by_backend.items()]
    if absent := [each for each in expected if each not in by_backend and not failures]:
        failures.append(f"No job has left a report for the backend `{absent[0]}`. Give every job's report.")
    reports = list(described.values())
    first = next((report for report in reports if report.verdict != "error"), reports[0])
    backends = list(by_backend) if any(report.options.get("backends") for report in reports) else []
    options = Options.model_validate({**first.options, "backends": backends, "shard": None})
    notes = [note for report in reports for note in report.notes]
    if options.suggest and any(report.options.get("shard") for report in reports):
        notes.append(_NO_REPAIR)
    whole = {
        "error": "\n".join(failures) or None,
        "options": options.recorded(),
        "command": command_for_whole(first.command, backends),
        "dirty": any(report.dirty for report in reports),
        "notes": list(dict.fromkeys(notes)),
    }
    return Unjudged(first.replace(**whole), runs, options)


def _shard_of(report: Report) -> tuple[int, int]:
    return Options.model_validate({"shard": report.options.get("shard")}).shard or (1, 1)


def _check_one_matrix(parts: Mapping[str, Report]) -> None:
    items = list(parts.items())
    for key in sorted({key for report in parts.values() for key in report.options} - {"backends", "shard"}):
        values = [(source, json.dumps(report.options.get(key))) for source, report in items]
        _require_same(f"options: `{key.replace('_', '-')}`", values, _SAME_COMMAND)
    _require_same("commits", [(source, report.commit) for source, report in items], _SAME_COMMAND)
    for role, what in _EARLIER.items():
        points = [(source, report.sources.get(role)) for source, report in items]
        digests = [(source, each and (each.sha256 or each.commit)) for source, each in points]
        _require_same(what, digests, "Give every job the same report or commit, not a branch that can move.")
    inputs = [(source, report.inputs.sha256[:12]) for source, report in items if report.inputs.sha256]
    _require_same(
        "inputs", inputs, "Every job must make all the batches, the same way; `--shard` picks its own."
    )


def _by_backend(parts: Mapping[str, Report]) -> dict[str, list[_Shard]]:
    orders = {tuple(run.backend for run in report.runs) for report in parts.values()}
    named = {backend for order in orders for backend in order} - {UNNAMED}
    order = next(iter(orders)) if len(orders) == 1 else in_usual_order(named)
    shards: dict[str, list[_Shard]] = {backend: [] for backend in order}
    for source, report in parts.items():
        for run in report.runs:
            # A worker that died before it named torch's own backend belongs with those that did.
            backend = run.backend if run.backend in shards else order[0]
            shards[backend].append(_Shard(source, *_shard_of(report), run))
    return shards


def _merge_backend(backend: str, shards: Sequence[_Shard], is_broken: bool) -> MeasuredRun:
    """With `is_broken`, a job failed before it could say which shard it was, and that is the news."""
    first = shards[0].run.replace(backend=backend)
    if failed := _messages(shards, lambda run: run.error):
        is_whole = len(shards) == shards[0].count == 1
        return (
            first
            if is_whole
            else MeasuredRun(backend=backend, current=None, error=failed, machine=first.machine)
        )
    try:
        _check_complete(backend, shards)
    except ReportError as error:
        if not is_broken:
            raise
        return MeasuredRun(backend=backend, current=None, error=str(error), machine=first.machine)
    if len(shards) == 1:
        return first
    _check_alike(backend, shards)
    merged = MeasuredRun(
        backend=backend,
        current=_merged(shard.run.current for shard in shards),
        takes_keep_float=first.takes_keep_float,
        machine=first.machine.replace(cpu=" and ".join(sorted({shard.run.machine.cpu for shard in shards}))),
    )
    for role in dict.fromkeys(role for shard in shards for role in shard.run.earlier):
        merged = merged.with_earlier(role, _merged_earlier(role, backend, shards))
    return merged


def _merged_earlier(role: EarlierRole, backend: str, shards: Sequence[_Shard]) -> MeasuredEarlier:
    """A stored report is whole in every shard."""
    absent = MeasuredEarlier()
    if error := _messages(shards, lambda run: run.earlier.get(role, absent).error):
        return MeasuredEarlier(error=error)
    parts = {shard.source: shard.run.earlier.get(role, absent) for shard in shards}
    digests = [(source, " ".join(_digests(each.measurement))) for source, each in parts.items()]
    _require_same(f"{_EARLIER[role]} for `{backend}`", digests, _SAME_MODELS)
    if (first := parts[shards[0].source]).machine:
        return first
    drifts = [each.reference_drift for each in parts.values() if each.reference_drift]
    return MeasuredEarlier(
        measurement=_merged(each.measurement for each in parts.values()),
        reference_drift=reduce(add, drifts) if drifts else None,
    )


def _merged(measurements: Iterable[Measured | None]) -> Measured | None:
    """The shards are in order."""
    present = list(filter(None, measurements))
    readings = {output.name: output.reading for each in present for output in each.outputs}
    for output in (o for each in present for o in each.outputs if o.reading != readings[o.name]):
        raise ReportError(
            f"The shards read `{output.name}` in two ways. Declare `--read {output.name}=ROLE`."
        )
    return reduce(add, present) if present else None


def _messages(shards: Sequence[_Shard], of: Callable[[MeasuredRun], str | None]) -> str | None:
    """What all shards say is said once."""
    messages = [of(shard.run) for shard in shards]
    if len(set(messages)) == 1 and len(shards) == shards[0].count:
        return messages[0]
    return "\n".join(shard.labelled(text) for shard in shards if (text := of(shard.run))) or None


def _check_complete(backend: str, shards: Sequence[_Shard]) -> None:
    _require_same(f"shard counts for `{backend}`", [(s.source, s.count) for s in shards], _SAME_COMMAND)
    count, seen = shards[0].count, dict[int, str]()
    for shard in shards:
        if shard.index in seen:
            what = f"shard {shard.index}/{count} of `{backend}`" if count > 1 else f"`{backend}`"
            raise ReportError(f"`{seen[shard.index]}` and `{shard.source}` both hold {what}. Give it once.")
        seen[shard.index] = shard.source
    if len(seen) < count:
        index = next(index for index in range(1, count + 1) if index not in seen)
        others = f", as are {count - len(seen) - 1} more" if count - len(seen) > 1 else ""
        raise ReportError(
            f"Shard {index}/{count} of `{backend}` is missing{others}. Give every job's report."
        )


def _check_alike(backend: str, shards: Sequence[_Shard]) -> None:
    def require(what: str, of: Callable[[MeasuredRun], object], advice: str) -> None:
        _require_same(f"{what} for `{backend}`", [(shard.source, of(shard.run)) for shard in shards], advice)

    pin = "Pin one, as in `--backend x86:avx2`. Other runtimes than torch need machines of one kind."
    require("instruction sets", lambda run: run.machine.instruction_set, pin)
    require(
        "versions of torch", lambda run: run.machine.packages.get("torch"), "Install the same in every job."
    )
    require("candidate models", lambda run: _digests(run.current)[0], _SAME_MODELS)
    require("reference models", lambda run: _digests(run.current)[1], _SAME_MODELS)


def _digests(measurement: Measured | None) -> tuple[str, str]:
    if measurement is None:
        return "none", "none"
    candidate, reference = (
        f"weights {found.weights[:12]}, settings {found.settings[:12]}"
        for found in (measurement.fingerprint, measurement.reference_fingerprint)
    )
    return candidate, reference


def _require_same(what: str, values: Sequence[tuple[str, object]], advice: str) -> None:
    for source, value in values[1:]:
        if value != values[0][1]:
            raise ReportError(
                f"The reports have different {what}: {values[0][1]} in `{values[0][0]}`, "
                f"but {value} in `{source}`. {advice}"
            )
