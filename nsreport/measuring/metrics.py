"""The user's metrics, for the reference and the candidate."""

import copy
import inspect
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsreport.config.options import Options
from nsreport.errors import ConfigError, NsreportError, SpecError, describe_user_error, first_line
from nsreport.inputs.batch import Batch
from nsreport.inputs.nests import map_tensors, named_tensors
from nsreport.matching.names import numbered
from nsreport.measuring.outputs.accuracy import are_next_tokens
from nsreport.report.schema import Metric, Score
from nsreport.report.sums import add_scores, coarse

_HOW_CALLED = {
    False: "It is called as metric(output, labels) on each batch, and returns a number or a mapping of them.",
    True: "It gets update(output, labels) on each batch; compute() returns a number or a mapping of them.",
}
_NO_LABELS = "The inputs have no labels, so it got None for them. Give batches of (inputs, labels)."


def name_of(metric: object) -> str:
    return str(getattr(metric, "__name__", type(metric).__name__))


class Scorer:
    """Takes each batch's results. This one does nothing with them."""

    def add(self, results: tuple[Any, Any], batch: Batch, index: int) -> None:
        pass

    def scores(self) -> list[Score]:
        return []


class Metrics(Scorer):
    def __init__(self, metrics: Sequence[tuple[str | None, Any]], options: Options) -> None:
        """Each metric comes with the user's name for it, if any."""
        self._metrics = [_Metric(name, _instance(metric), options) for name, metric in metrics]

    def add(self, results: tuple[Any, Any], batch: Batch, index: int) -> None:
        for metric in self._metrics:
            metric.add(results, batch)

    def scores(self) -> list[Score]:
        counts: Counter[str] = Counter()
        scores = [score for metric in self._metrics for score in metric.scores()]
        return [score.replace(name=numbered(score.name, counts)) for score in scores]


class SavedResults(Scorer):
    """Keeps a base commit's results on disk, for the head's metrics to score."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.problem: str | None = None

    def add(self, results: tuple[Any, Any], batch: Batch, index: int) -> None:
        try:
            if self.problem is None:
                torch.save(results, self._folder / f"results-{index}.pt")
        except Exception as error:  # a result may hold any object
            self.problem = f"Its outputs cannot be saved: {first_line(error)}."

    def replay(self, scorer: Scorer, batches: Sequence[Batch]) -> None:
        for index in range(len(batches)):
            if (path := self._folder / f"results-{index}.pt").exists():
                # This run wrote the file itself.
                scorer.add(torch.load(path, weights_only=False), batches[index], index)
                path.unlink()


def _is_stateful(metric: object) -> bool:
    return hasattr(metric, "update") and hasattr(metric, "compute")


def _instance(metric: Any) -> Any:
    """A class, or a function that takes nothing, builds the metric."""
    if inspect.isclass(metric) or (inspect.isfunction(metric) and not inspect.signature(metric).parameters):
        with _explaining(name_of(metric), "Give it no required argument, or name an instance."):
            metric = metric()
    if not (callable(metric) or _is_stateful(metric)):
        raise SpecError(
            f"The metric is a {type(metric).__name__}, not a function or an object with `update`."
        )
    return metric


class _Metric:
    def __init__(self, name: str | None, metric: Any, options: Options) -> None:
        self._metric = metric
        self._name, self._is_stateful = name or name_of(metric), _is_stateful(metric)
        self._is_gated = options.limits_a_metric
        self._means: list[Score] = []
        self._states: list[Any] = []
        self._lacks_labels = False
        if self._is_stateful and options.is_partial:
            raise ConfigError(
                f"The metric `{self._name}` is computed over all samples, so its shards cannot be merged. "
                "Run without `--shard`, or give a function, whose values are averaged over the batches."
            )
        with self._explaining():
            for _ in range(2 * self._is_stateful):
                self._states.append(copy.deepcopy(metric))
                getattr(self._states[-1], "reset", lambda: None)()

    def add(self, results: tuple[Any, Any], batch: Batch) -> None:
        self._lacks_labels = batch.labels is None
        with self._explaining():
            for state, result in zip(self._states, results, strict=False):
                state.update(*self._arguments(result, batch))
            if self._is_stateful:
                return
            ours, theirs = (self._numbers(self._metric(*self._arguments(each, batch))) for each in results)
        means = []
        for score in self._scores(ours, theirs):
            totals = Metric(
                name=score.name,
                reference_total=coarse(score.reference * batch.size),
                candidate_total=coarse(score.candidate * batch.size),
                samples=batch.size,
            )
            means.append(score.with_totals(totals))
        self._means = add_scores(self._means, means)

    def scores(self) -> list[Score]:
        if not self._is_stateful:
            return self._means
        with self._explaining():
            ours, theirs = (self._numbers(state.compute()) for state in self._states)
        return self._scores(ours, theirs)

    def _arguments(self, result: Any, batch: Batch) -> tuple[Any, Any]:
        """Copies, since a metric may write to them."""
        result, labels = map_tensors(
            lambda t: t.dequantize() if t.is_quantized else t.clone(), (result, batch.labels)
        )
        if not _is_from_torchmetrics(self._metric) or isinstance(result, list):
            return result, labels
        return _for_torchmetrics(self._metric, result, labels, batch)

    def _numbers(self, value: Any) -> dict[str | None, float]:
        if not isinstance(value, Mapping):
            if not _is_number(value):
                raise SpecError(
                    f"The metric `{self._name}` returns a {type(value).__name__} that is not one number. "
                    "Average it, or return a mapping with a number for each name."
                )
            return {None: float(value)}
        # Beside its figures, a metric may return lists and names, such as the classes that it saw.
        numbers: dict[str | None, float] = {
            str(key): float(item) for key, item in value.items() if _is_number(item) and key != "classes"
        }
        if not numbers:
            raise ValueError("the mapping holds no single number")
        return numbers

    def _scores(self, ours: dict[str | None, float], theirs: dict[str | None, float]) -> list[Score]:
        scores = []
        for key in dict.fromkeys([*ours, *theirs]):
            name = key or self._name
            if _is_absent_precision(name, ours.get(key), theirs.get(key)):
                continue
            for role, value in (("reference", ours.get(key)), ("candidate", theirs.get(key))):
                if value is None or not math.isfinite(value):
                    raise SpecError(
                        f"The metric `{name}` returned {value} for the {role}. It must be finite."
                    )
            direction = self._higher_is_better(name, key)
            scores.append(
                Score(name=name, reference=ours[key], candidate=theirs[key], higher_is_better=direction)
            )
        return scores

    def _higher_is_better(self, name: str, key: str | None) -> bool:
        metric = self._metric
        if isinstance(metric, torch.nn.ModuleDict):  # a MetricCollection
            members = dict(metric.items())
            metric = members.get(key or "") or (next(iter(members.values())) if len(members) == 1 else None)
        direction = getattr(metric, "higher_is_better", None if self._is_stateful else True)
        if isinstance(direction, Mapping):
            direction = direction.get(key, True)
        if direction is None and self._is_gated:
            raise SpecError(
                f"The metric `{name}` does not say whether higher is better, so no limit can be applied. "
                "Set its attribute `higher_is_better`; for a torchmetrics class, set it in a subclass."
            )
        return direction is None or bool(direction)

    def _explaining(self) -> Any:
        return _explaining(self._name, _NO_LABELS if self._lacks_labels else _HOW_CALLED[self._is_stateful])


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1


def _is_absent_precision(name: str, ours: float | None, theirs: float | None) -> bool:
    """COCO's mean average precision and recall are -1 for a kind of object that the labels lack."""
    return ours == theirs == -1 and not {"map", "mar"}.isdisjoint(name.lower().split("_"))


def _is_from_torchmetrics(metric: object) -> bool:
    """A subclass is too, unless it has an `update` of its own."""
    owner = next((cls for cls in type(metric).__mro__ if "update" in vars(cls)), type(metric))
    return owner.__module__.startswith("torchmetrics.")


def _for_torchmetrics(metric: Any, result: Any, labels: Any, batch: Batch) -> tuple[Any, Any]:
    """Its classes take one tensor, laid out like the labels, and know nothing of next tokens."""
    tensors = {name: tensor for name, tensor in named_tensors(result) if tensor.ndim and name != "loss"}
    result = tensors.get("logits", next(iter(tensors.values()), result))
    if not (isinstance(result, Tensor) and isinstance(labels, Tensor)):
        return result, labels
    if result.shape == (*labels.shape, 1):
        return result[..., 0], labels
    if result.ndim == 3 and result.shape[:2] == labels.shape:
        # Where both layouts fit, only the name says that the classes are last.
        has_classes_last = "logits" in tensors or result.shape[1] != result.shape[2]
        if are_next_tokens(labels, batch.kwargs, None):
            result, labels = result[:, :-1], labels[:, 1:]
        members = metric.values() if isinstance(metric, torch.nn.ModuleDict) else [metric]
        if has_classes_last and all(
            getattr(each, "num_classes", None) == result.shape[2] for each in members
        ):
            result = result.transpose(1, 2)
    return result, labels


@contextmanager
def _explaining(name: str, advice: str) -> Iterator[None]:
    try:
        yield
    except NsreportError:
        raise
    except Exception as error:
        raise SpecError(f"The metric `{name}` fails:\n{describe_user_error(error)}\n{advice}") from error
