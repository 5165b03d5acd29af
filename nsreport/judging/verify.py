"""Whether a report's figures come out again, and if not, what else is different."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nsreport.config.options import Options
from nsreport.errors import ReportError
from nsreport.judging.verdict import judge
from nsreport.report.ranking import has_harms
from nsreport.report.schema import Measurement, Output, Report, Run, Sampling

# Sums added in another order, as in merged shards, differ by far less than these.
_TOLERANCE_DB = 0.01
_TOLERANCE = 1e-3
# Above this only float rounding is left.
_EXACT_DB = 100

_LANGUAGE = "` distribution: "

_Figures = dict[str, float | None]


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
    return Options.model_validate(
        {**report.options, **_as_before_sampling(report), **changes, "notes": None, "templates": None}
    )


def with_stored_models(recorded: Report, found: Report, options: Options) -> Report:
    """What came from a stored report cannot be measured again, so the recorded copy is judged against."""
    if len(found.runs) != len(recorded.runs):
        return found
    runs = []
    for old, new in zip(recorded.runs, found.runs, strict=True):
        if old.previous_machine:
            new = new.replace(previous=old.previous, previous_machine=old.previous_machine)
        runs.append(new.replace(anchor=old.anchor) if old.anchor and old.anchor.machine else new)
    return judge(found, runs, options)


def _as_before_sampling(report: Report) -> dict[str, object]:
    """A report without `local_batches` took every batch, and never cut a batch of texts to fit the memory."""
    if "local_batches" in report.options:
        return {}
    outputs = (output for run in report.runs if run.current for output in run.current.outputs)
    sizes = [len(batch.signal) for output in outputs for batch in output.sums.batches if batch.per_sample]
    is_uncut = report.options.get("tokenizer") and not report.options.get("batch_size") and sizes
    return {"local_batches": "all", **({"batch_size": max(sizes)} if is_uncut else {})}


def new_failure(recorded: Report, found: Report) -> str | None:
    """Why something that the report measured could not be measured again."""
    if found.error:
        return found.error
    if len(found.runs) != len(recorded.runs):
        return "The report's runs are not those of its options."
    for old, new in zip(recorded.runs, found.runs, strict=True):
        if old.current and not new.current:
            return new.error
        if old.previous and not new.previous:
            return new.error or new.base_error or (found.base.missing if found.base else None)
        if old.anchor and old.anchor.measurement and new.anchor and not new.anchor.measurement:
            return new.anchor.error or (found.anchor.missing if found.anchor else None)
    return None


def differing_figures(recorded: Report, found: Report) -> Iterator[Difference]:
    """The outputs' figures come before the layers'."""
    for old, new in zip(recorded.runs, found.runs, strict=True):
        if old.current is None:
            continue
        keys = _sampled_alike(old, new)
        before, after = _run_figures(old, keys), _run_figures(new, keys)
        # A report that records no readings has no figures for labels or probabilities.
        is_complete = all(output.reading for output in old.current.outputs)
        for name in before | after:
            if not is_complete and before.get(name) is None and "output `" in name:
                continue
            if name not in before and _LANGUAGE in name:
                continue  # a stored report may lack these
            if name not in before or name not in after or not _agree(name, before[name], after[name]):
                yield Difference(f"{old.backend}, {name}", before.get(name), after.get(name))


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
    return [("current", old.current, new.current), ("previous", old.previous, new.previous)]


def _sampled_alike(old: Run, new: Run) -> list[str]:
    """The layers' figures that rest on the same batches. Merged shards may have added others than one run."""
    pairs = [(_sample_of(a), _sample_of(b)) for _, a, b in _sides(old, new)]
    keys = ["local_sqnr_db"] if all(ours[0] == theirs[0] for ours, theirs in pairs) else []
    if all(ours[1] == theirs[1] for ours, theirs in pairs):
        keys += ["share", "harm"] if old.current and has_harms(old.current.layers) else ["share"]
    return keys


def _sample_of(measurement: Measurement | None) -> tuple[dict[int, float], dict[int, float]]:
    """The weight of each batch in the local figures, and in the blame."""
    if measurement is None:
        return {}, {}
    sampling = measurement.sampling or Sampling(batches=list(range(measurement.batches)))
    local, blame = (
        {each.batch: getattr(each, key) for each in sampling.weights} for key in ("local", "blame")
    )
    blamed = measurement.blame.batches if measurement.blame else []
    return {i: local.get(i, 1) for i in sampling.batches}, {i: blame.get(i, 1) for i in blamed}


def _run_figures(run: Run, sampled: Sequence[str]) -> _Figures:
    sides = [("", run.current), ("previous ", run.previous)]
    figures = {prefix + key: value for prefix, m in sides if m for key, value in _output_figures(m).items()}
    if run.change:
        figures["drop_db"] = run.change.drop_db
    if run.anchor and run.anchor.drift:
        figures["drift_db"] = run.anchor.drift.drop_db
    for prefix, measurement in sides:
        for layer in measurement.layers if measurement else []:
            name = f"{prefix}layer `{layer.name}`"
            figures[f"{name} cumulative_sqnr_db"] = layer.cumulative_sqnr_db
            figures |= {f"{name} {key}": getattr(layer, key) for key in sampled}
            for position, given in enumerate(layer.inputs):
                figures[f"{name} input {position} sqnr_db"] = given.sqnr_db
            for weight in layer.weights:
                figures[f"{name} {weight.name} sqnr_db"] = weight.sqnr_db
                figures[f"{name} {weight.name} worst_channel_sqnr_db"] = weight.worst_channel_sqnr_db
    return figures


def _output_figures(measurement: Measurement) -> _Figures:
    figures: _Figures = {}
    for output in measurement.outputs:
        for key in (
            "sqnr_db",
            "centred_sqnr_db",
            "top1_agreement",
            "kl",
            "cosine",
            "max_error",
            "disagreement",
        ):
            figures[f"output `{output.name}` {key}"] = getattr(output, key)
        figures |= _distribution_figures(output)
    figures["runtime_gap_db"] = measurement.runtime_gap_db
    figures["samples"] = measurement.samples
    for number, each in enumerate(measurement.generations, 1):
        for role, tokens in (("reference", each.reference_tokens), ("candidate", each.candidate_tokens)):
            figures |= {f"generation {number}, token {at} of the {role}": x for at, x in enumerate(tokens, 1)}
    for recipe in measurement.recipes:
        figures[f"recipe `{recipe.name}` weight_bytes"] = recipe.weight_bytes
        for output in recipe.outputs:
            for key in ("gated_db", "kl", "disagreement"):
                figures[f"recipe `{recipe.name}` on `{output.name}` {key}"] = getattr(output, key)
    if accuracy := measurement.accuracy:
        figures["correct in the reference"] = accuracy.reference_correct
        figures["correct in the candidate"] = accuracy.candidate_correct
    for number, score in enumerate(measurement.metrics, 1):
        figures[f"metric {number} of the reference"] = score.reference
        figures[f"metric {number} of the candidate"] = score.candidate
    return figures


def _distribution_figures(output: Output) -> _Figures:
    """The other percentiles move by a whole bin when one row crosses an edge, so only the largest is here."""
    figures = {"largest KL": output.kl_percentiles["100"]} if "100" in output.kl_percentiles else {}
    if found := output.perplexity:
        figures |= {
            "the reference's perplexity": found.reference,
            "the candidate's perplexity": found.candidate,
        }
    return {f"output `{output.name}{_LANGUAGE}{key}": value for key, value in figures.items()}


def _agree(name: str, a: float | None, b: float | None) -> bool:
    if a is None or b is None or isinstance(a, int):
        return a == b
    if name.endswith("_db"):
        return abs(min(a, _EXACT_DB) - min(b, _EXACT_DB)) <= _TOLERANCE_DB
    return math.isclose(
        a, b, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE if name.endswith(("share", "harm")) else 1e-9
    )
