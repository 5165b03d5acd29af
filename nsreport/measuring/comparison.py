"""Measures live models against a reference: trace, match, then the passes over every batch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.measuring import digests
from nsreport.measuring.blame import blame_batches
from nsreport.measuring.loggers import Together
from nsreport.measuring.metrics import Metrics, Scorer
from nsreport.measuring.plan import explaining_rejection
from nsreport.measuring.session import Logged, Session, run_side
from nsreport.measuring.store import Store
from nsreport.progress import Progress, silent
from nsreport.report.schema import Measured, MeasuredOutput, Sums
from nsreport.report.sums import add
from nsreport.runtimes.torch.backend_config import rules_for
from nsreport.runtimes.torch.interceptor import without_fast_path
from nsreport.runtimes.torch.replay import doubt_of_hidden_state, require_restorable, require_shardable, seek
from nsreport.runtimes.torch.subject import Model, Subject


def measure_models(
    reference: Model,
    candidates: Sequence[Model],
    batches: Sequence[Batch],
    options: Options,
    *,
    backend: str,
    progress: Progress = silent,
    metrics: Sequence[tuple[str | None, object]] = (),
    backend_config: object | None = None,
    sketches: Path | None = None,
) -> list[Measured]:
    """Raw sums for each candidate; a second one is the baseline. `judge` makes figures of them."""
    progress("Tracing", 0, 0)
    scorers = [Metrics(metrics, options) for _ in candidates]
    with open_sessions(reference, candidates, batches, options, backend, backend_config, scorers) as sessions:
        measure_sessions(sessions, batches, options, progress, sketches)
        return _measurements(sessions, batches)


def measure_base(
    reference: Model,
    candidate: Model,
    batches: Sequence[Batch],
    options: Options,
    *,
    backend: str,
    head: Measured,
    sketches: Path,
    progress: Progress = silent,
    scorer: Scorer | None = None,
    backend_config: object | None = None,
) -> tuple[Measured, Sums]:
    """The base commit's measurement, and how far the head's reference is from its own."""
    progress("Tracing the base", 0, 0)
    with open_sessions(
        reference, [candidate], batches, options, backend, backend_config, [scorer or Scorer()], head.outputs
    ) as (session,):
        plan, drift = session.sites.plan, Sums()
        is_unchanged = _same_models(session.measurement(), head)
        indices = _own_indices(batches, options)
        for done, index in enumerate(indices):
            progress("Comparing the base's outputs", done, len(indices))
            batch = batches[index]
            results: list[Any] = [None, None]
            for position, side in enumerate((plan.reference, plan.candidate)[: 1 + is_unchanged]):
                seek(side.subject, batches, index)
                with explaining_rejection(side.subject, batch, index), without_fast_path():
                    results[position] = side.subject.call(batch)
            distance, is_same = digests.compare_sketches(sketches, index, batch.size, *results)
            drift, is_unchanged = add(drift, distance), is_unchanged and is_same
        if is_unchanged:
            return head, drift
        measure_sessions([session], batches, options, progress)
        return _measurements([session], batches)[0], drift


def _measurements(sessions: Sequence[Session], batches: Sequence[Batch]) -> list[Measured]:
    doubts = {subject: doubt_of_hidden_state(subject, batches) for subject in _subjects(sessions)}
    measurements = []
    for session in sessions:
        measurement = session.measurement()
        late = filter(None, map(doubts.get, session.planner.subjects))
        measurements.append(measurement.replace(observed_doubts=[*measurement.observed_doubts, *late]))
    return measurements


def _subjects(sessions: Sequence[Session]) -> list[Subject]:
    return list(dict.fromkeys(subject for session in sessions for subject in session.planner.subjects))


def _same_models(base: Measured, head: Measured) -> bool:
    def identity(measurement: Measured) -> tuple[object, ...]:
        return measurement.fingerprint, measurement.reference_fingerprint, measurement.reference_ops

    return identity(base) == identity(head)


@contextmanager
def open_sessions(
    reference: Model,
    candidates: Sequence[Model],
    batches: Sequence[Batch],
    options: Options,
    backend: str,
    backend_config: object | None,
    scorers: Sequence[Scorer] = (Scorer(),),
    head: Sequence[MeasuredOutput] | None = None,
) -> Iterator[list[Session]]:
    if not batches:
        raise InputError("The inputs have no batches. Give at least one.")
    rules, first = rules_for(backend.partition(":")[0], backend_config), batches[0]
    with ExitStack() as stack:
        store = Store(options.max_memory)
        stack.callback(store.close)
        ours = stack.enter_context(Subject(reference, "reference", options.seed))
        subjects = [
            stack.enter_context(Subject(model, role, options.seed))
            for model, role in zip(candidates, ("candidate", "baseline"), strict=False)
        ]
        yield [
            Session(ours, theirs, first, options, rules, store, scorer, head)
            for theirs, scorer in zip(subjects, scorers, strict=True)
        ]


def _own_indices(batches: Sequence[Batch], options: Options) -> range:
    shard, shards = options.shard or (1, 1)
    return range(shard - 1, len(batches), shards)


def measure_sessions(
    sessions: Sequence[Session],
    batches: Sequence[Batch],
    options: Options,
    progress: Progress = silent,
    sketches: Path | None = None,
) -> None:
    # Chosen among all the batches, so that shards together blame what one run would.
    blamed = blame_batches(len(batches), batches[0].size, options.blame_batches)
    indices = _own_indices(batches, options)
    subjects = _subjects(sessions)
    # Every shard runs the first batch, so all of them know of the state that it changes.
    unproven = [s for s in subjects if len(indices) < len(batches) and not s.state.changes_at_once]
    for done, index in enumerate(indices):
        progress("Measuring", done, len(indices))
        for subject in subjects:
            seek(subject, batches, index)
        _measure_batch(sessions, batches[index], index, index in blamed, sketches)
        for subject in subjects:
            require_restorable(subject)
            if subject in unproven and subject.state.was_changed:
                unproven.remove(subject)
                require_shardable(subject, batches, index)
    progress("Measuring", len(indices), len(indices))


def _measure_batch(
    sessions: Sequence[Session],
    batch: Batch,
    index: int,
    blamed: bool,
    sketches: Path | None,
) -> None:
    logs: list[Logged] = [session.log_candidate(batch, index, blamed) for session in sessions]
    first = sessions[0].sites.plan.reference
    sharing = [session.sites.plan.reference.opaque == first.opaque for session in sessions]
    together = Together(logged.cumulative for logged, shares in zip(logs, sharing, strict=True) if shares)
    shared = run_side(first, batch, index, together)
    if sketches is not None:
        digests.save_sketches(sketches, index, batch.size, shared[0], logs[0].result)
    for session, shares in zip(sessions, sharing, strict=True):
        logged, side = logs.pop(0), session.sites.plan.reference
        result, path = shared if shares else run_side(side, batch, index, logged.cumulative)
        if path != side.graph.path and not logged.cumulative.rerouted:
            logged = session.log_candidate(batch, index, blamed, afresh=True)
            result, path = run_side(session.sites.plan.reference, batch, index, logged.cumulative)
        session.finish_batch(logged, result, path)
