"""Each layer's share of the output error, by integrated gradients along the way from reference to candidate.

The reference runs with `alpha` times its local error added at every layer: at 0 it is the reference, and
at 1 the candidate. A layer's part of |d|², d being the outputs' difference, is the mean over alpha of
<gradient of <d, outputs> at that layer, its local error>.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nsreport.graph.ops import Key
from nsreport.inputs.batch import Batch
from nsreport.inputs.nests import map_tensors
from nsreport.measuring.loggers import Log, follow_routing, substitute
from nsreport.measuring.plan import Plan
from nsreport.measuring.store import Held, Store
from nsreport.runtimes.differences import in_memory_order
from nsreport.runtimes.tensors import is_sparse, real_tensors, storage_of
from nsreport.runtimes.torch.interceptor import Call, Listener, run_pass

# Each grid of midpoints contains the one before, so no step is wasted.
# With each is how near the parts must sum to the whole; the coarsest has to prove itself.
_STEPS = {2: 0.04, 6: 0.1, 18: 0.1, 54: 0.1}
# Two grids that agree this well have converged, and the rest is error that no gradient reaches.
_CONVERGED = 0.01
_MOST_DEFAULT_BATCHES = 4
_DEFAULT_SAMPLES = 32


def blame_batches(count: int, batch_size: int, asked: int | None) -> set[int]:
    """Indices spread evenly over the inputs."""
    wanted = (
        min(math.ceil(_DEFAULT_SAMPLES / max(batch_size, 1)), _MOST_DEFAULT_BATCHES)
        if asked is None
        else asked
    )
    wanted = min(wanted, count)
    return {(2 * i + 1) * count // (2 * wanted) for i in range(wanted)}


def why_no_gradient(plan: Plan) -> str | None:
    if any(op.grid or op.input_grid or op.quantized_weights for op in plan.graph.ops):
        return "no gradient flows through a quantized reference"
    if plan.reference.subject.scripted:
        return "no gradient can be taken inside a TorchScript reference"
    if any(key.kind == "grad" for key in plan.graph.path):
        return "the model takes a gradient in its forward, whose error cannot be split among the layers"
    return None


@dataclass(frozen=True)
class Attribution:
    parts: Mapping[str, float]  # of |d|², by layer
    steps: int


class Blamer:
    """Attributes one batch's error."""

    def __init__(
        self,
        plan: Plan,
        log: Log,
        errors: Mapping[str, list[Held]],
        store: Store,
        batch: Batch,
        read_outputs: Callable[[Any], Mapping[str, Tensor]],
    ) -> None:
        self._read_outputs = read_outputs
        self._plan, self._log, self._errors, self._store, self._batch = plan, log, errors, store, batch
        self._subject = plan.reference.subject
        self._weights = {
            storage_of(tensor)
            for module in self._subject.scopes
            for tensor in module.parameters(recurse=False)
        }

    def attribute(
        self, directions: Mapping[str, Tensor], total: float, reference: Any, rerouted: Counter[Key]
    ) -> Attribution:
        """`directions` holds d by output, times that output's weight; `total` is the weighted |d|²."""
        routing = self._routing_parts(directions, reference, rerouted)
        sums: Counter[str] = Counter()
        done: set[float] = set()
        before = math.inf
        for steps, tolerance in _STEPS.items():
            for alpha in (round((i + 0.5) / steps, 12) for i in range(steps)):
                if alpha not in done:
                    done.add(alpha)
                    sums.update(self._step(alpha, directions))
            parts = {name: sums[name] / steps + routing.get(name, 0) for name in {**sums, **routing}}
            explained = sum(parts.values()) / total
            if not math.isfinite(explained):
                raise ArithmeticError("the gradient is not finite")
            if abs(explained - 1) <= tolerance or abs(explained - before) <= _CONVERGED:
                break
            before = explained
        return Attribution(parts, steps)

    def _step(self, alpha: float, directions: Mapping[str, Tensor]) -> dict[str, float]:
        injector = _Injector(self._plan, self._log, self._errors, alpha)
        with torch.inference_mode(False), self._saving_copies():
            result, _ = run_pass(self._subject, self._batch, injector, self._plan.opaque, grad=True)
            outputs = {
                name: tensor for name, tensor in self._read_outputs(result).items() if name in directions
            }
            del result
            reached = [name for name, tensor in outputs.items() if tensor.requires_grad]
            if reached:
                gradients = [directions[name].to(outputs[name].dtype) for name in reached]
                torch.autograd.grad(
                    [outputs[name] for name in reached], injector.anchor, gradients, allow_unused=True
                )
        return injector.products

    def _routing_parts(
        self, directions: Mapping[str, Tensor], reference: Any, rerouted: Counter[Key]
    ) -> dict[str, float]:
        """What the candidate's choices alone do to the reference, split by the choices that differ."""
        names = {pair.name: n for key, n in rerouted.items() for pair in self._plan.outputs.get(key, ())[:1]}
        if not names:
            return {}
        injector = _Injector(self._plan, self._log, {}, 0)
        result, _ = run_pass(self._subject, self._batch, injector, self._plan.opaque)
        pinned, free = self._read_outputs(result), self._read_outputs(reference)
        moved = sum(
            float((d * (pinned[name].detach() - free[name]).nan_to_num(0, 0, 0)).sum())
            for name, d in directions.items()
        )
        return {name: moved * count / sum(names.values()) for name, count in names.items()}

    @contextmanager
    def _saving_copies(self) -> Iterator[None]:
        """Autograd keeps copies, so that in-place ops cannot spoil them and --max-memory bounds them."""

        def pack(tensor: Tensor) -> Tensor | Held:
            with torch._C.DisableTorchFunction():
                is_kept = is_sparse(tensor) or storage_of(tensor) in self._weights
                return tensor.detach() if is_kept else self._store.hold(tensor)

        def unpack(saved: Tensor | Held) -> Tensor:
            return saved.get() if isinstance(saved, Held) else saved

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            yield


class _Injector(Listener):
    def __init__(self, plan: Plan, log: Log, errors: Mapping[str, list[Held]], alpha: float) -> None:
        self.products: dict[str, float] = {}
        self.anchor = torch.zeros((), requires_grad=True)
        self._plan, self._log, self._errors, self._alpha = plan, log, errors, alpha
        self._state = plan.reference.subject.state
        self._aliases: dict[int, Tensor] = {}

    def execute(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        # The model's own no_grad, inference_mode and detach would cut the gradient.
        with torch.inference_mode(False), torch.enable_grad():
            if self._state.was_changed:
                args, kwargs = map_tensors(self.standing_for, (args, kwargs))
            if name in ("detach", "detach_", "data", "aten.detach", "aten.detach_", "requires_grad_"):
                return args[0].view_as(args[0]) if name in ("detach", "data", "aten.detach") else args[0]
            if name in ("numpy", "__array__", "__float__"):
                return function(args[0].detach(), *args[1:], **kwargs)
            args, kwargs = map_tensors(_as_operand, (args, kwargs))
            args = [_widened(arg) for arg in args]
            return map_tensors(_as_operand, function(*args, **{k: _widened(v) for k, v in kwargs.items()}))

    def standing_for(self, tensor: Tensor) -> Tensor:
        """The model's own tensor must not join the graph when it is written to, so an alias does."""
        if not self._state.is_written(tensor):
            return tensor
        if id(tensor) not in self._aliases:
            self._aliases[id(tensor)] = _as_operand(tensor.detach())
        return self._aliases[id(tensor)]

    def after(self, call: Call, result: Any) -> Any:
        with torch.inference_mode(False), torch.enable_grad():
            result = follow_routing(self._plan, self._log, call, result)
            for pair in self._plan.outputs.get(call.key, ()):
                errors, ours = self._errors.get(pair.name), real_tensors(result)
                if errors and len(errors) == len(ours):
                    record = _recorder(self.products, pair.name)
                    moved = [
                        _AddError.apply(tensor, self.anchor, error, self._alpha, record)  # type: ignore[no-untyped-call]
                        for tensor, error in zip(ours, errors, strict=True)
                    ]
                    given = replace(call, args=map_tensors(self.standing_for, call.args))
                    result = substitute(given, result, moved)
            return result


def _recorder(products: dict[str, float], name: str) -> Callable[[float], None]:
    def record(product: float) -> None:
        products[name] = products.get(name, 0) + product

    return record


def _as_operand(tensor: Tensor) -> Tensor:
    """Half precision is too coarse for a fraction of an error; weights need no gradient."""
    if tensor.dtype in (torch.float16, torch.bfloat16):
        return (tensor.detach() if tensor.is_leaf else tensor).float()
    if tensor.is_inference():
        return tensor.clone()
    return tensor.detach() if tensor.requires_grad and tensor.is_leaf else tensor


def _widened(value: Any) -> Any:
    return torch.float32 if value is torch.float16 or value is torch.bfloat16 else value


class _AddError(torch.autograd.Function):
    """Adds alpha times an error, and on the way back records the gradient's product with it."""

    @staticmethod
    def forward(
        context: Any, value: Tensor, anchor: Tensor, error: Held, alpha: float, record: Any
    ) -> Tensor:
        context.error, context.record = error, record
        return torch.add(value, error.get(), alpha=alpha).to(value.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        error = context.error.get()
        ours, theirs = (in_memory_order(t, error).reshape(-1) for t in (gradient.to(error.dtype), error))
        context.record(float(torch.dot(ours, theirs)))
        return gradient, torch.zeros(()), None, None, None
