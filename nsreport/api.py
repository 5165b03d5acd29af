"""Comparing live models, in this process."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nsreport.config.options import Options, marked
from nsreport.config.row import Mark
from nsreport.errors import ConfigError
from nsreport.inputs import spool
from nsreport.inputs.batch import Batch
from nsreport.inputs.batches import as_batches
from nsreport.judging.verdict import judge
from nsreport.measuring.comparison import measure_models
from nsreport.measuring.metrics import name_of
from nsreport.report.schema import Inputs, MeasuredRun, Report
from nsreport.runtimes.torch.engine import describe_machine, use_engine


def compare(
    baseline: Callable[..., Any],
    candidate: Callable[..., Any],
    inputs: object,
    *,
    reference: Callable[..., Any] | None = None,
    backend: str | None = None,
    logits: bool = False,
    outputs: Sequence[str] = (),
    read: Mapping[str, str] | None = None,
    mask: str = "auto",
    min_sqnr: float | None = None,
    max_drop: float = 2,
    accept_drop: bool = False,
    metric: object | None = None,
    min_metric: float | None = None,
    max_metric_drop: float | None = None,
    max_metric_loss: float | None = None,
    blame_batches: int | None = None,
    skip: Sequence[str | type] = (),
    patterns: Sequence[str] = (),
    backend_config: object | None = None,
    batch_size: int | None = None,
    max_samples: int | None = None,
    labels: str = "auto",
    tokenizer: str | None = None,
    preprocessor: str | None = None,
    column: str | None = None,
    label_column: str | None = None,
    max_memory: int | str | None = None,
    seed: int = 0,
    name: str = "nsreport",
) -> Report:
    """Measures `candidate` against `baseline`, or both against `reference`, and judges the result.

    The models are left as they were found. Each keyword is the command line's option of that name. Quantize
    the models under the engine that `backend` names: their weights are packed when they are built.
    Raises NsreportError if something cannot be measured.
    """
    arguments = dict(locals())
    for role, model in (
        ("baseline", baseline),
        ("candidate", candidate),
        ("reference", baseline if reference is None else reference),
    ):
        if not callable(model):
            raise ConfigError(
                f"The {role} is a {type(model).__name__}. Pass the model itself, or a function of a batch."
            )
    skipped = [skip] if isinstance(skip, (str, type)) else skip
    listed = metric if isinstance(metric, list | tuple) else [] if metric is None else [metric]
    metrics = list(metric.items()) if isinstance(metric, dict) else [(None, each) for each in listed]
    arguments |= {
        "read": read or {},
        "metric": [name or name_of(each) for name, each in metrics],
        "skip": [each.__name__ if isinstance(each, type) else each for each in skipped],
    }
    options = Options.model_validate({key: arguments[key] for key in marked(Mark.COMPARE)})
    truth, candidates = (baseline, [candidate]) if reference is None else (reference, [candidate, baseline])
    with use_engine(backend) as engine, read_batches(inputs, options, truth) as (batches, described):
        current, *previous = measure_models(
            truth,
            candidates,
            batches,
            options,
            backend=engine,
            metrics=metrics,
            backend_config=backend_config,
        )
    run = MeasuredRun(
        backend=engine, current=current, previous=next(iter(previous), None), machine=describe_machine()
    )
    recorded = options.model_dump(mode="json", exclude={"out"})
    return judge(
        Report(verdict="error", runs=[], name=name, options=recorded, inputs=described), [run], options
    )


@contextmanager
def read_batches(inputs: object, options: Options, model: object) -> Iterator[tuple[Sequence[Batch], Inputs]]:
    """What is in memory already stays there. Anything else goes to disk, so that memory stays flat."""
    batches = as_batches(inputs, options, model)
    if isinstance(inputs, (list, tuple)) and options.batch_size is None:
        held = list(batches)
        yield held, spool.describe_batches(held)
        return
    with tempfile.TemporaryDirectory(prefix="nsreport-") as folder:
        described = spool.write_batches(batches, Path(folder))
        yield spool.SpooledBatches(Path(folder)), described
