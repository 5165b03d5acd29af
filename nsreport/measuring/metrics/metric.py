"""Calling one of the user's metrics, a function or an object, and reading its figures."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import NsreportError, SpecError, describe_user_error
from nsreport.graph.nests import named_tensors
from nsreport.measuring.metrics.scored import Scored
from nsreport.runtimes.torch.state.copies import copied

Figures = dict[str | None, float]
"""By the keys of the mapping that the metric returns; None if it returns one number."""
_HOW_CALLED = {
    False: "It is called as metric(output, labels), and returns a number or a mapping of them.",
    True: "It gets update(output, labels) on each batch; compute() returns a number or a mapping of them.",
}
_NO_LABELS = (
    "The inputs have no labels, so it got the reference's answers for them: its classes if the output is "
    "read as logits, and else its output. Give batches of (inputs, labels), or `--logits`."
)


def name_of(metric: object) -> str:
    return str(getattr(metric, "__name__", type(metric).__name__))


class Metric:
    def __init__(self, name: str | None, metric: Any) -> None:
        """A class, or a function that takes nothing, builds the metric."""
        self.name = name or name_of(metric)
        if inspect.isclass(metric) or (
            inspect.isfunction(metric) and not inspect.signature(metric).parameters
        ):
            self._advice = "Give it no required argument, or name an instance."
            with self._explaining():
                metric = metric()
        self._metric, self.name = metric, name or name_of(metric)
        self.is_object = hasattr(metric, "update") and hasattr(metric, "compute")
        self._advice = _HOW_CALLED[self.is_object]
        if not (callable(metric) or self.is_object):
            raise SpecError(
                f"The metric is a {type(metric).__name__}, not a function or an object with `update`."
            )

    def fresh_state(self) -> Any:
        with self._explaining():
            state = copy.deepcopy(self._metric)
            getattr(state, "reset", lambda: None)()
        return state

    def update(self, state: Any, part: Scored, side: int) -> None:
        with self._explaining():
            state.update(*self._arguments(part, side))

    def compute(self, state: Any) -> Figures:
        with self._explaining():
            return self._numbers(state.compute())

    def on(self, parts: Sequence[Scored], side: int) -> Figures:
        """`side` is 0 for the reference. A function gives the mean of the parts."""
        if self.is_object:
            state = self.fresh_state()
            for part in parts:
                self.update(state, part, side)
            return self.compute(state)
        with self._explaining():
            found = [self._numbers(self._metric(*self._arguments(part, side))) for part in parts]
        means = {}
        for key in dict.fromkeys(key for each in found for key in each):
            terms = [(each[key], part.size) for each, part in zip(found, parts, strict=True) if key in each]
            means[key] = sum(value * size for value, size in terms) / sum(size for _, size in terms)
        return means

    def declared_direction(self, key: str | None) -> bool | None:
        """Whether higher is better."""
        metric = self._metric
        if isinstance(metric, torch.nn.ModuleDict):  # a MetricCollection
            members = dict(metric.items())
            metric = members.get(key or "") or (next(iter(members.values())) if len(members) == 1 else None)
        direction = getattr(metric, "higher_is_better", None)
        direction = direction.get(key) if isinstance(direction, Mapping) else direction
        return None if direction is None else bool(direction)

    def pairs(self, reference: Figures, candidate: Figures) -> Iterator[tuple[str | None, float, float]]:
        for key in reference | candidate:
            if _is_absent_precision(key or self.name, reference.get(key), candidate.get(key)):
                continue
            for role, value in (("reference", reference.get(key)), ("candidate", candidate.get(key))):
                if value is None or not math.isfinite(value):
                    raise SpecError(
                        f"The metric `{key or self.name}` returned {value} for the {role}. It must be finite."
                    )
            yield key, reference[key], candidate[key]

    def _arguments(self, part: Scored, side: int) -> tuple[Any, Any]:
        """Copies, since a metric may write to them."""
        self._advice = _HOW_CALLED[self.is_object] if part.has_labels else _NO_LABELS
        result, labels = (
            copied(each, lambda t: t.dequantize() if t.is_quantized else t.detach().clone(), lambda _: None)
            for each in (part.results[side], part.labels)
        )
        if not _is_from_torchmetrics(self._metric) or isinstance(result, list):
            return result, labels
        labels = labels if part.has_labels or isinstance(labels, Tensor) else _main_tensor(labels)
        return _for_torchmetrics(self._metric, result, labels, part.are_next_tokens)

    def _numbers(self, value: Any) -> Figures:
        if not isinstance(value, Mapping):
            if not _is_number(value):
                raise SpecError(
                    f"The metric `{self.name}` returns a {type(value).__name__} that is not one number. "
                    "Average it, or return a mapping with a number for each name."
                )
            return {None: float(value)}
        # Beside its figures, a metric may return lists and names, such as the classes that it saw.
        numbers: Figures = {
            str(key): float(item) for key, item in value.items() if _is_number(item) and key != "classes"
        }
        if not numbers:
            raise ValueError("the mapping holds no single number")
        return numbers

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except NsreportError:
            raise
        except Exception as error:
            raise SpecError(
                f"The metric `{self.name}` fails:\n{describe_user_error(error)}\n{self._advice}"
            ) from error


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1


def _is_absent_precision(name: str, reference: float | None, candidate: float | None) -> bool:
    """COCO's mean average precision and recall are -1 for a kind of object that the labels lack."""
    return reference == candidate == -1 and not {"map", "mar"}.isdisjoint(name.lower().split("_"))


def _is_from_torchmetrics(metric: object) -> bool:
    """A subclass is too, unless it has an `update` of its own."""
    owner = next((cls for cls in type(metric).__mro__ if "update" in vars(cls)), type(metric))
    return owner.__module__.startswith("torchmetrics.")


def _for_torchmetrics(metric: Any, result: Any, labels: Any, is_shifted: bool) -> tuple[Any, Any]:
    """Its classes take one tensor, laid out like the labels, and know nothing of next tokens."""
    is_named, result = "logits" in dict(named_tensors(result)), _main_tensor(result)
    if not (isinstance(result, Tensor) and isinstance(labels, Tensor)):
        return result, labels
    if result.shape == (*labels.shape, 1):
        return result[..., 0], labels
    if result.ndim == 3 and result.shape[:2] == labels.shape:
        # Where both layouts fit, only the name says that the classes are last.
        has_classes_last = is_named or result.shape[1] != result.shape[2]
        if is_shifted:
            result, labels = result[:, :-1], labels[:, 1:]
        members = metric.values() if isinstance(metric, torch.nn.ModuleDict) else [metric]
        if has_classes_last and all(
            getattr(each, "num_classes", None) == result.shape[2] for each in members
        ):
            result = result.transpose(1, 2)
    return result, labels


def _main_tensor(result: Any) -> Any:
    tensors = {name: tensor for name, tensor in named_tensors(result) if tensor.ndim and name != "loss"}
    return tensors.get("logits", next(iter(tensors.values()), result))
