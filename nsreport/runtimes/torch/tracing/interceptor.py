"""Runs one forward pass and hands each op to a listener. Every pass goes through here."""

import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from nsreport.errors import runs_the_model
from nsreport.graph import kinds
from nsreport.graph.calls import Call, Listener, Opaque
from nsreport.graph.nests import map_tensors, tensors_in
from nsreport.graph.ops import Key, Scope
from nsreport.inputs.batch import Batch
from nsreport.report.schema import Source
from nsreport.runtimes.torch import modules
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization import readers
from nsreport.runtimes.torch.state.writes import written_by
from nsreport.runtimes.torch.tracing.scopes import NodeFinder, calling_line
from nsreport.runtimes.torch.tracing.scripted import ScriptedOps

_COMPOSITE = {"multi_head_attention_forward"} if hasattr(torch.overrides, "redispatch_function") else set()


def run_pass(
    subject: TorchModel, batch: Batch, listener: Listener, opaque: Opaque, *, grad: bool = False
) -> tuple[Any, tuple[Key, ...]]:
    """The model's result, and the path that it took."""
    args, kwargs = subject.prepare(batch, as_constants=grad)
    interceptor = _Interceptor(subject, listener, opaque)
    with subject.in_state(), torch.set_grad_enabled(grad or subject.needs_grad), without_fast_path():
        args, kwargs = map_tensors(interceptor.feed, (args, kwargs))
        with interceptor.installed():
            interceptor.outermost = sys._getframe()
            try:
                result = subject.invoke(args, kwargs)
            finally:
                del interceptor.outermost  # a cycle through this frame would keep the activations
        listener.returned(result)
        return subject.taken_out(result, grad=grad), tuple(interceptor.path)


@contextmanager
def without_fast_path() -> Iterator[None]:
    """nn.Transformer's fused path hides its layers, and fails on quantized ones."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@lru_cache(maxsize=4096)
def _identify(function: Callable[..., Any]) -> tuple[str, tuple[str, ...]]:
    name = kinds.function_name(function)
    return name, kinds.kinds_of(name)


class _Interceptor(TorchFunctionMode):
    def __init__(self, subject: TorchModel, listener: Listener, opaque: Opaque) -> None:
        super().__init__()
        self.subject, self.listener, self.opaque = subject, listener, opaque
        self.path: list[Key] = []
        self.outermost: Any = None
        self._calls: Counter[tuple[str, str]] = Counter()
        self._stack: list[tuple[nn.Module, int, Call | None]] = []
        self._visits = 0
        self._whole: Call | None = None
        self._paused = False
        self._finders: dict[nn.Module, NodeFinder] = {}
        self._thread = threading.get_ident()
        self._hooks = ExitStack()
        self._left_late: set[nn.Module] = set()

    @contextmanager
    def installed(self) -> Iterator[None]:
        # Global hooks leave the model untouched, and see the modules of a plain function too.
        with self._hooks as stack:
            if self.subject.scripted:
                stack.enter_context(ScriptedOps(self.subject, self._scripted_call).installed())
            else:
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", message=".*global hooks on modules")
                stack.enter_context(register_module_forward_pre_hook(self._enter))
                stack.enter_context(register_module_forward_hook(self._leave_early, always_call=True))
                stack.enter_context(self)
            yield

    def feed(self, tensor: Tensor) -> Tensor:
        call = self._call("input", ("input",), torch.clone, (), {}, Scope())
        fed: Tensor = self._finish(call, tensor)
        return fed

    @runs_the_model
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, op_kinds = _identify(func)
        if self._paused or op_kinds[0] in kinds.METADATA:
            return func(*args, **kwargs)
        self._announce_writes(func, args, kwargs)
        if name in _COMPOSITE:
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if self._whole:
            result = self.listener.execute(name, func, args, kwargs)
            self.listener.inside(Call(self._whole.key, op_kinds, name, func, args, kwargs, Scope()), result)
            return result
        scope, visit, source = self._where()
        return self._run(self._call(name, op_kinds, func, args, kwargs, scope, visit, source))

    def _scripted_call(self, function: Any, args: Any, kwargs: Any, scope: Scope) -> Any:
        name, op_kinds = _identify(function)
        self._announce_writes(function, args, kwargs)
        return self._run(self._call(name, op_kinds, function, args, kwargs, scope, len(self.path)))

    def _announce_writes(self, function: Any, args: Any, kwargs: Any) -> None:
        for tensor in written_by(function, args, kwargs):
            self.subject.state.before_write(tensor)

    def _run(self, call: Call) -> Any:
        self.listener.before(call)
        result = self.listener.execute(call.name, call.function, call.args, call.kwargs)
        if call.name == "__setitem__":  # returns nothing, yet its first argument is its result
            self._finish(call, self.listener.standing_for(call.args[0]))
            return None
        return self._finish(call, result)

    def _call(self, name: str, op_kinds: tuple[str, ...], function: Any, *rest: Any) -> Call:
        counted = (rest[2].path, op_kinds[0])
        self._calls[counted] += 1
        return Call(Key(*counted, self._calls[counted]), op_kinds, name, function, *rest)

    def _finish(self, call: Call, result: Any) -> Any:
        if not isinstance(result, Tensor) and not tensors_in(result):
            return result
        self.path.append(call.key)
        return self.listener.after(call, result)

    def _where(self) -> tuple[Scope, object, Source | None]:
        source = calling_line(self.outermost) if self.listener.wants_sources else None
        if not self._stack:
            return Scope(), 0, source
        module, visit, _ = self._stack[-1]
        scope = self.subject.scopes[module]
        if not isinstance(module, fx.GraphModule):
            return scope, visit, source
        if module not in self._finders:
            self._finders[module] = NodeFinder(module, Scope(scope.path, scope.module_class))
        scope, label, written = self._finders[module].find()
        return scope, (visit, label), written or source

    @contextmanager
    def _pause(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def _enter(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if self._paused or threading.get_ident() != self._thread:
            return
        with self._pause():
            if module not in self.subject.scopes and not self._stack:
                self.subject.adopt(module)
            scope = self.subject.scopes.get(module)
            if scope is None:  # built inside forward, so its ops are its caller's
                return
            self._visits += 1
            whole = None if self._whole else self._whole_kinds(module, scope)
            call = None
            if whole:
                source = calling_line(self.outermost) if self.listener.wants_sources else None
                leaf = Scope(scope.path, scope.module_class, leaf=True)
                call = self._whole = self._call(
                    scope.module_class, whole, module.forward, args, {}, leaf, self._visits, source, module
                )
                self.listener.before(call)
                if (
                    module._forward_hooks
                    and module not in self._left_late
                    and readers.kinds_of_module(module)
                ):
                    self._left_late.add(module)
                    self._hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            is_part = bool(self._stack) and modules.is_fused(self._stack[-1][0])
            self._stack.append((module, self._stack[-1][1] if is_part else self._visits, call))

    def _whole_kinds(self, module: nn.Module, scope: Scope) -> tuple[str, ...] | None:
        if scope.path in self.opaque and self.subject.modules.get(scope.path) is module:
            return (self.opaque[scope.path],)
        if isinstance(module, torch.jit.ScriptModule):
            return (modules.whole_kind(module),)
        return modules.opaque_kinds(module)

    def _leave_early(self, module: nn.Module, args: Any, result: Any) -> Any:
        """Global hooks run first, and a library may quantize a layer's output in a hook of its own."""
        return None if module in self._left_late else self._leave(module, args, result)

    def _leave(self, module: nn.Module, args: Any, result: Any) -> Any:
        if self._paused or threading.get_ident() != self._thread:
            return None
        if not self._stack or self._stack[-1][0] is not module:
            return None
        call = self._stack.pop()[2]
        if call is None:
            return None
        self._whole = None
        with self._pause():
            return self._finish(call, result)
