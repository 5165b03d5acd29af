"""Whether a report's figures come out again, and if not, what else is different."""

from collections.abc import Iterator
from dataclasses import dataclass

from nsreport.config.options import Options
from nsreport.errors import ReportError
from nsreport.report.schema import Earlier, MeasuredRun, Measurement, Record, Report, Run, Sampling
from nsreport.report.schema.records import Verified, rules_of


@dataclass(frozen=True)
class Difference:
    what: str
    recorded: object
    found: object

    def __str__(self) -> str:
        return f"{self.what}: {_shown(self.recorded)} in the report, {_shown(self.found)} now"


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else "none" if value in (None, "") else str(value)


def options_to_repeat(report: Report) -> Options:
    if not any(run.current for run in report.runs):
        raise ReportError(
            "This report holds no figures to verify: its run failed. Run `nsreport build` again."
        )
    if not report.command:
        raise ReportError(
            "This report was made from live models by `nsreport.compare`, so it names no specs to build "
            "again. Run the code that made it."
        )
    # The ref may have moved since. The rest has no bearing on the figures.
    points = {"base_ref": report.base, "anchor": report.anchor}
    commits = {key: each.commit if each and not each.is_stored else None for key, each in points.items()}
    changes = {**commits, "previous": None, "suggest": False, "latency": False}
    # Shards, and earlier releases, watch every batch whatever the verdict.
    changes["explain"] = any(run.current and _watched(run.current) is None for run in report.runs)
    return Options.model_validate({**report.options, **changes, "notes": None, "templates": None})


def with_stored_models(recorded: Report, found: Report) -> list[MeasuredRun]:
    """The runs that were found, beside the recorded copy of each stored model, which cannot run again."""
    runs: list[MeasuredRun] = list(found.runs)
    for at, old in enumerate(recorded.runs[: len(runs)]):
        for role, earlier in old.earlier.items():
            runs[at] = runs[at].with_earlier(role, earlier) if earlier.machine else runs[at]
    return runs


def new_failure(recorded: Report, found: Report) -> str | None:
    """Why something that the report measured could not be measured again."""
    if found.error:
        return found.error
    if len(found.runs) != len(recorded.runs):
        return "The report's runs are not those of its options."
    for old, new in zip(recorded.runs, found.runs, strict=True):
        if old.current and not new.current:
            return new.error
        for role, earlier in old.earlier.items():
            again, source = new.earlier.get(role, Earlier()), found.sources.get(role)
            if earlier.measurement and not again.measurement:
                return new.error or again.error or (source.missing if source else None)
    return None


def differing_figures(recorded: Report, found: Report) -> Iterator[Difference]:
    """Every field that is marked as verified. The outputs' figures come before the layers'."""
    for old, new in zip(recorded.runs, found.runs, strict=True):
        for whose, before, after in _sides(old, new) if old.current else ():
            if before and after:
                # Merged shards may have added other batches than one run, and a change takes fewer draws.
                alike = {key for key, taken in _sample_of(before).items() if taken == _sample_of(after)[key]}
                if _watched(before) != _watched(after):  # as when a stored report chose the batches
                    before, after = (
                        before.replace(layers=[], twin=None, runtime_gap_db=None),
                        after.replace(layers=[]),
                    )
                yield from _differences(f"{old.backend}, {whose} model", before, after, alike)
        for role, earlier in old.earlier.items():
            if earlier.drift and (again := new.earlier.get(role)) and again.drift:
                yield from _differences(
                    f"{old.backend}, against the {role} model:", earlier.drift, again.drift, {"all"}
                )


def _differences(where: str, old: Record, new: Record, alike: set[str]) -> Iterator[Difference]:
    rules, fields = rules_of(type(old), Verified), type(old).model_fields
    for key, before in vars(old).items():
        after, rule = getattr(new, key), rules.get(key)
        if before is None and not fields[key].is_required():
            continue  # the report does not claim this figure
        if rule and rule.rests_on in alike:
            if before != after and (before is None or after is None or not rule.agree(before, after)):
                yield Difference(f"{where} {key}", before, after)
        elif isinstance(before, Record) and isinstance(after, Record):
            yield from _differences(f"{where} {key}", before, after, alike)
        elif (
            isinstance(before, list)
            and before
            and isinstance(before[0], Record)
            and rules_of(type(before[0]), Verified)
        ):
            was, now = (
                {f"`{k.name}`" if hasattr(k, "name") else n: k for n, k in enumerate(side)}
                for side in (before, after)
            )
            for name in was | now:
                inside = f"{where}, {key.removesuffix('s')} {name}"
                if name in was and name in now:
                    yield from _differences(inside, was[name], now[name], alike)
                else:
                    yield Difference(inside, *("there" if name in side else None for side in (was, now)))


def differing_conditions(recorded: Report, found: Report) -> Iterator[Difference]:
    """In the order in which they explain each other: inputs, weights, torch, CPU."""
    pairs = list(zip(recorded.runs, found.runs, strict=True))
    facts: list[tuple[str, object, object]] = [
        ("inputs", recorded.inputs.sha256[:12], found.inputs.sha256[:12])
    ]
    for role, a, b in (side for old, new in pairs for side in _sides(old, new)):
        if a and b:
            for whose, x, y in (
                (f"{role} reference", a.reference_fingerprint, b.reference_fingerprint),
                (f"{role} model", a.fingerprint, b.fingerprint),
            ):
                facts.append((f"weights of the {whose}", x.weights[:12], y.weights[:12]))
                facts.append((f"quantization settings of the {whose}", x.settings[:12], y.settings[:12]))
    for old, new in pairs:
        for package in sorted(old.machine.packages, key=lambda name: name != "torch"):
            facts.append((package, old.machine.packages[package], new.machine.packages.get(package)))
        facts.append(("CPU", old.machine.cpu, new.machine.cpu))
        facts.append(("instruction set", old.machine.instruction_set, new.machine.instruction_set))
        facts.append(("backend", old.backend, new.backend))
        facts.append(("threads", old.machine.threads, new.machine.threads))
        facts.append(("Python", old.machine.python, new.machine.python))
    facts.append(("commit", recorded.commit, found.commit))
    facts.append(("uncommitted changes", "some" if recorded.dirty else None, "some" if found.dirty else None))
    return iter(dict.fromkeys(Difference(*fact) for fact in facts if fact[1] != fact[2]))


def _sides(old: Run, new: Run) -> list[tuple[str, Measurement | None, Measurement | None]]:
    earlier = [
        (role, each.measurement, new.earlier.get(role, Earlier()).measurement)
        for role, each in old.earlier.items()
    ]
    return [("current", old.current, new.current), *earlier]


def _watched(measurement: Measurement) -> list[int] | None:
    """The batches behind the layers' figures; None for all."""
    sampling = measurement.sampling or Sampling()
    return sampling.batches if sampling.is_by_error or not measurement.is_explained else None


def _sample_of(measurement: Measurement) -> dict[str, object]:
    """What the figures rest on: the weight of each batch, and for the harms the number of draws."""
    sampling, blame = measurement.sampling or Sampling(), measurement.blame
    weights = {each.batch: each for each in sampling.weights}
    local = {i: weights[i].local if i in weights else 1 for i in sampling.batches}
    blamed = {i: weights[i].blame if i in weights else 1 for i in (blame.batches if blame else ())}
    return {"all": None, "local": local, "blame": blamed, "draws": (blamed, blame and blame.draws)}
