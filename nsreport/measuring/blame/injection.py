"""One step of the blame: the reference with a part of each error added, and the ways back through it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nsreport.graph.calls import Call, Listener
from nsreport.graph.nests import map_tensors
from nsreport.graph.tensors import is_sparse, real_tensors, storage_of
from nsreport.inputs.batch import Batch
from nsreport.measuring.blame.widening import Widener
from nsreport.measuring.layers.loggers import Log, follow_routing, substitute
from nsreport.measuring.layers.plan import Plan
from nsreport.measuring.layers.store import LoggedTensor, Store
from nsreport.runtimes.torch.tracing.interceptor import run_pass

# A layer's name, and the number of one of its outputs.
Place = tuple[str, int]
# Gets each place's gradient and error on the way back.
Recorder = Callable[[Place, Tensor, LoggedTensor], None]


@dataclass(frozen=True)
class LocalErrors:
    """The layers' own errors on one batch, and all that it takes to add them to the reference."""

    plan: Plan
    log: Log
    by_layer: Mapping[str, list[LoggedTensor]]
    store: Store
    batch: Batch
    read_outputs: Callable[[Any], Mapping[str, Tensor]]

    def outputs_with(self, names: Collection[str]) -> Mapping[str, Tensor]:
        """The reference's, with the candidate's routing and the errors of these layers."""
        injector = _Injector(replace(self, by_layer={name: self.by_layer[name] for name in names}), 1)
        injector.anchor.requires_grad_(False)
        with torch.inference_mode(False):
            result, _ = run_pass(self.plan.subject, self.batch, injector, self.plan.opaque)
        return self.read_outputs(result)


class Step:
    """A forward pass with `alpha` times each error added. It holds autograd's graph."""

    def __init__(self, errors: LocalErrors, alpha: float) -> None:
        injector, plan = _Injector(errors, alpha), errors.plan
        self._anchor, self._recorders = injector.anchor, injector.recorders
        with torch.inference_mode(False), injector.saving_copies():
            result, _ = run_pass(plan.subject, errors.batch, injector, plan.opaque, grad=True)
            # Only the way back is kept, since a language model's logits are large.
            # The view's node owns what lies behind it, which the edge of a Python function's node may not.
            with torch.enable_grad():
                self._ends = {
                    name: (torch.autograd.graph.get_gradient_edge(tensor.view_as(tensor)), tensor.dtype)
                    for name, tensor in errors.read_outputs(result).items()
                    if tensor.requires_grad
                }

    def backpropagate(
        self, vectors: Mapping[str, Tensor], record: Recorder, *, is_last: bool = False
    ) -> None:
        """`vectors` are by output. The last one frees the graph as it goes."""
        reached = [name for name in vectors if name in self._ends]
        self._recorders[:] = [record]
        with torch.inference_mode(False):
            if reached:
                torch.autograd.grad(
                    [self._ends[name][0] for name in reached],
                    self._anchor,
                    [vectors[name].to(self._ends[name][1]) for name in reached],
                    retain_graph=not is_last,
                    allow_unused=True,
                )


class _Injector(Listener):
    def __init__(self, errors: LocalErrors, alpha: float) -> None:
        self.anchor = torch.zeros((), requires_grad=True)
        self.recorders: list[Recorder] = []
        self._errors, self._alpha = errors, alpha
        subject = errors.plan.subject
        self._state = subject.state
        self._weights = {storage_of(p) for module in subject.scopes for p in module.parameters(recurse=False)}
        self._widener = Widener(self._weights)
        self._aliases: dict[int, Tensor] = {}

    @contextmanager
    def saving_copies(self) -> Iterator[None]:
        """Autograd keeps copies, so that in-place ops cannot spoil them and --max-memory bounds them."""
        weights, widener, store = self._weights, self._widener, self._errors.store

        def pack(tensor: Tensor) -> Callable[[], Tensor]:
            with torch._C.DisableTorchFunction():
                if is_sparse(tensor) or storage_of(tensor) in weights:
                    return tensor.detach().detach
                return widener.remaker(tensor) or store.hold(tensor).get

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda get: get()):
            yield

    def execute(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        # The model's own no_grad, inference_mode and detach would cut the gradient.
        with torch.inference_mode(False), torch.enable_grad():
            if self._state.was_changed:
                args, kwargs = map_tensors(self.standing_for, (args, kwargs))
            if name in ("detach", "detach_", "data", "aten.detach", "aten.detach_", "requires_grad_"):
                return args[0].view_as(args[0]) if name in ("detach", "data", "aten.detach") else args[0]
            if name in ("numpy", "__array__", "__float__"):
                return function(args[0].detach(), *args[1:], **kwargs)
            return self._widener.call(function, args, kwargs)

    def standing_for(self, tensor: Tensor) -> Tensor:
        """The model's own tensor must not join the graph when it is written to, so an alias does."""
        if not self._state.is_written(tensor):
            return tensor
        if id(tensor) not in self._aliases:
            self._aliases[id(tensor)] = self._widener.operand(tensor.detach())
        return self._aliases[id(tensor)]

    def after(self, call: Call, result: Any) -> Any:
        plan = self._errors.plan
        with torch.inference_mode(False), torch.enable_grad():
            result = follow_routing(plan, self._errors.log, call, result)
            for pair in plan.outputs.get(call.key, ()):
                errors, reference = self._errors.by_layer.get(pair.name), real_tensors(result)
                if errors and len(errors) == len(reference):
                    moved = [
                        _AddError.apply(
                            tensor, self.anchor, error, self._alpha, (pair.name, n), self.recorders
                        )  # type: ignore[no-untyped-call]
                        for n, (tensor, error) in enumerate(zip(reference, errors, strict=True))
                    ]
                    given = replace(call, args=map_tensors(self.standing_for, call.args))
                    result = substitute(given, result, moved)
            return result


class _AddError(torch.autograd.Function):
    """Adds alpha times an error, and on the way back hands over the gradient."""

    @staticmethod
    def forward(
        context: Any,
        value: Tensor,
        anchor: Tensor,
        error: LoggedTensor,
        alpha: float,
        place: Place,
        recorders: Any,
    ) -> Tensor:
        context.error, context.place, context.recorders = error, place, recorders
        added = error.get()
        # A language model's logits are too large for a third copy.
        is_spare = error.is_on_disk and (added.dtype, added.stride()) == (value.dtype, value.stride())
        return torch.add(value, added, alpha=alpha, out=added if is_spare else None).to(value.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for record in context.recorders:
            record(context.place, gradient, context.error)
        return gradient, torch.zeros(()), None, None, None, None
