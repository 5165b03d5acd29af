"""TorchScript hides its ops from a function mode and refuses hooks, so they are met at the dispatcher."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nsreport.errors import is_from_the_model
from nsreport.graph.ops import Scope
from nsreport.graph.tensors import storage_of
from nsreport.runtimes.torch.model import TorchModel


class ScriptedOps(TorchDispatchMode):
    """An op's scope is the module that owns its weights."""

    def __init__(self, subject: TorchModel, handle: Callable[[Any, Any, Any, Scope], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle
        self._failure: Exception | None = None
        self._owners: dict[int, Scope] = {}
        for module, scope in subject.scopes.items():
            for tensor in module.parameters(recurse=False):
                self._owners[storage_of(tensor)] = scope
            packed = getattr(module, "_packed_params", None)
            packed = getattr(packed, "_packed_params", packed)
            if isinstance(packed, torch.ScriptObject):
                self._owners[hash(packed)] = Scope(scope.path, scope.module_class, leaf=True)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    @contextmanager
    def installed(self) -> Iterator[None]:
        # Inference mode keeps ops such as `linear` whole; the optimiser would add ops of its own.
        unoptimized = torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
        try:
            with unoptimized, torch.inference_mode(), self:
                yield
        except RuntimeError:
            # The interpreter turns any exception into its own, which hides whose it was.
            if self._failure and not is_from_the_model(self._failure):
                raise self._failure from None
            raise

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._handle(func, args, kwargs or {}, self._owner(args) or Scope())
        except Exception as failure:
            self._failure = failure
            raise

    def _owner(self, value: Any) -> Scope | None:
        if isinstance(value, (tuple, list)):
            return next(filter(None, map(self._owner, value)), None)
        if isinstance(value, Tensor):
            return self._owners.get(storage_of(value))
        return self._owners.get(hash(value)) if isinstance(value, torch.ScriptObject) else None
