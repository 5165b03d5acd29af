"""Comparing live models, in this process."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from nsreport.config.options import Mark, Options, marked
from nsreport.errors import ConfigError
from nsreport.inputs import spool
from nsreport.inputs.batch import Batch
from nsreport.inputs.batches import as_batches
from nsreport.inputs.encoding.huggingface import GivenObject
from nsreport.judging.verdict import judge
from nsreport.measuring.comparison import Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.measuring.metrics.metric import name_of
from nsreport.models.loading import as_model
from nsreport.rendering.saving import Report, savable
from nsreport.report.schema import Inputs, MeasuredRun
from nsreport.runtimes.registry import recognise
from nsreport.runtimes.runtime import Model
from nsreport.runtimes.torch.engine import describe_machine, use_engine


def compare(
    baseline: object,
    candidate: object,
    inputs: object,
    *,
    reference: object | None = None,
    shipped: object | None = None,
    backend: str | None = None,
    logits: bool = False,
    outputs: Sequence[str] = (),
    read: Mapping[str, str] | None = None,
    mask: str = "auto",
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    max_drop: float = 2,
    max_answer_loss: float = 0.02,
    max_kl: float | None = None,
    max_growth: float | None = None,
    accept_drop: bool = False,
    metric: object | None = None,
    min_metric: float | None = None,
    max_metric_drop: float | None = None,
    max_metric_loss: float | None = None,
    local_batches: int | str | None = None,
    blame_batches: int | None = None,
    generate: int | None = None,
    latency: bool = False,
    gguf_cache: str = "f16",
    gguf_weights_only: bool = False,
    recipes: Mapping[str, object] | None = None,
    skip: Sequence[str | type] = (),
    patterns: Sequence[str] = (),
    backend_config: object | None = None,
    batch_size: int | None = None,
    max_samples: int | None = None,
    labels: str = "auto",
    tokenizer: object | None = None,
    preprocessor: object | None = None,
    context: int | None = None,
    column: str | None = None,
    label_column: str | None = None,
    max_memory: int | str | None = None,
    allow_pickle: bool = False,
    seed: int = 0,
    name: str = "nsreport",
) -> Report:
    """Measures `candidate` against `baseline`, or both against `reference`, and judges the result.

    A model is a module, a function of a batch, the path of a saved file, or an ONNX or OpenVINO model.
    The models are left as they were found. Each keyword is the command line's option of that name. Quantize
    the models under the engine that `backend` names: their weights are packed when they are built.
    Raises NsreportError if something cannot be measured.
    """
    arguments = dict(locals())
    skipped = [skip] if isinstance(skip, (str, type)) else skip
    listed = metric if isinstance(metric, list | tuple) else [] if metric is None else [metric]
    metrics = list(metric.items()) if isinstance(metric, dict) else [(None, each) for each in listed]
    if not isinstance(recipes or {}, Mapping):
        raise ConfigError("`recipes` is a mapping from each recipe's name to its model.")
    arguments |= {
        "recipes": {key: type(model).__name__ for key, model in (recipes or {}).items()},
        "read": read or {},
        "metric": [name or name_of(each) for name, each in metrics],
        "skip": [each.__name__ if isinstance(each, type) else each for each in skipped],
    }
    encoders = {key: _as_spec(arguments[key]) for key in ("tokenizer", "preprocessor")}
    arguments |= encoders
    options = Options.model_validate({key: arguments[key] for key in marked(Mark.COMPARE)})
    options = options.model_copy(update={k: v for k, v in encoders.items() if isinstance(v, GivenObject)})
    with use_engine(backend) as engine:
        models = {
            role: _as_model(arguments[role], role, allow_pickle)
            for role in ("reference", "baseline", "candidate", "shipped")
            if arguments[role] is not None or role in ("baseline", "candidate")
        }
        truth = models.get("reference", models["baseline"])
        others = {
            key: _as_model(each, f"recipe `{key}`", allow_pickle) for key, each in (recipes or {}).items()
        }
        beside = None if reference is None else models["baseline"]
        compared = Models(truth, models["candidate"], beside, models.get("shipped"), others)
        with read_batches(inputs, options, truth) as (batches, described):
            loop = Loop(batches, options, engine, backend_config=backend_config)
            current, *previous = measure_models(compared, loop, metrics)
    run = MeasuredRun(
        backend=engine, current=current, previous=next(iter(previous), None), machine=describe_machine()
    )
    start = Report(verdict="error", runs=[], name=name, options=options.recorded(), inputs=described)
    return savable(judge(start, [run], options))


def _as_spec(encoder: object) -> str | None:
    if encoder is None or isinstance(encoder, str | os.PathLike):
        return None if encoder is None else os.fspath(encoder)
    given = GivenObject(type(encoder).__name__)
    given.value = encoder
    return given


def _as_model(value: object, role: str, allow_pickle: bool) -> Model:
    if isinstance(value, str | os.PathLike | torch.export.ExportedProgram):
        return as_model(value, f"The {role} is", allow_pickle)
    if exported := recognise(value):
        return exported
    if not callable(value):
        raise ConfigError(
            f"The {role} is a {type(value).__name__}. "
            "Pass the model itself, a function of a batch, or the path of a saved model."
        )
    return value


@contextmanager
def read_batches(inputs: object, options: Options, model: object) -> Iterator[tuple[Sequence[Batch], Inputs]]:
    """What is in memory already stays there. Anything else goes to disk, so that memory stays flat."""
    is_path = isinstance(inputs, str) and os.path.exists(inputs)
    batches = as_batches(Path(str(inputs)) if is_path else inputs, options, model)
    if isinstance(inputs, (list, tuple)) and options.batch_size is None:
        held = list(batches)
        yield held, spool.describe_batches(held)
        return
    with tempfile.TemporaryDirectory(prefix="nsreport-") as folder:
        described = spool.write_batches(batches, Path(folder))
        yield spool.SpooledBatches(Path(folder)), described
