"""A model under measurement: called the same way every time, and left as it was found."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.sources.batch import Batch
from nsreport.tracing import modules
from nsreport.tracing.graph import Scope
from nsreport.tracing.tensors import map_tensors, tensors_in

Model = Callable[..., Any]

# Statistics and observer state are small; larger buffers are frozen weights.
_LARGEST_STATE = 1 << 16
_MODE_DEPENDENT = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


class Subject:
    """Use it as a context manager. The model is never copied: a copy would repack its weights."""

    def __init__(self, model: Model, role: str, seed: int = 0) -> None:
        self.model, self.role, self._seed = model, role, seed
        self.scopes: dict[nn.Module, Scope] = {}
        self.modules: dict[str, nn.Module] = {}
        self.tensor_names: dict[int, str] = {}
        self.input_dtype: torch.dtype | None = None
        self.notes: dict[str, None] = {}
        self._restore = ExitStack()

    def __enter__(self) -> "Subject":
        self._restore.callback(torch.set_rng_state, torch.get_rng_state())
        if "torch._dynamo" in sys.modules:  # or torch.compile would compile the tracer
            stance = getattr(torch.compiler, "set_stance", None)
            self._restore.enter_context(
                stance("force_eager") if stance else torch._dynamo.config.patch(disable=True)
            )
        root = getattr(self.model, "__self__", self.model)
        if isinstance(root, nn.Module):
            self.adopt(root)
        return self

    def __exit__(self, *error: object) -> None:
        self._restore.close()

    @property
    def scripted(self) -> bool:
        return isinstance(self.model, torch.jit.ScriptModule)

    @property
    def weight_dtype(self) -> torch.dtype:
        """The dtype of the first floating-point parameter."""
        parameters = (p for module in self.scopes for p in module.parameters(recurse=False))
        return next((p.dtype for p in parameters if p.is_floating_point()), torch.float32)

    def adopt(self, root: nn.Module) -> None:
        """Names and settles a module tree. A plain function's modules come here when it first calls them."""
        prefix = f"{modules.class_name(root)}{len(self.scopes)}" if self.scopes else ""
        self._adopt(root, prefix, Scope(prefix, modules.class_name(root), modules.is_leaf(root)))

    def prepare(self, batch: Batch) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A copy of the batch, which in-place ops may overwrite. Seeds the pass that follows."""
        torch.default_generator.manual_seed(self._seed)

        def copy(tensor: Tensor) -> Tensor:
            cast = self.input_dtype if tensor.is_floating_point() else None
            return tensor.detach().to(cast or tensor.dtype, copy=True)

        return map_tensors(copy, batch.args), dict(map_tensors(copy, batch.kwargs))

    def call(self, batch: Batch) -> Any:
        """A plain call, with no tracer."""
        args, kwargs = self.prepare(batch)
        with torch.no_grad():
            return self.model(*args, **kwargs)

    def needs_cast(self, batch: Batch) -> bool:
        tensors = tensors_in((batch.args, batch.kwargs))
        return any(tensor.is_floating_point() and tensor.dtype != self.weight_dtype for tensor in tensors)

    def _adopt(self, module: nn.Module, path: str, scope: Scope) -> None:
        if module in self.scopes:
            return
        self.scopes[module] = scope
        if not modules.is_fused(self.modules.get(path, module)) or path not in self.modules:
            self.modules[path] = module
        self._settle(module)
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        for name, tensor in own:
            self.tensor_names.setdefault(id(tensor), f"{path}.{name}".lstrip("."))
        for name, child in module.named_children():
            if modules.is_fused(module):
                self._adopt(child, path, scope)
                continue
            inner = path if name == modules.wrapped_child(module) else f"{path}.{name}".lstrip(".")
            self._adopt(child, inner, Scope(inner, modules.class_name(child), modules.is_leaf(child)))

    def _settle(self, module: nn.Module) -> None:
        for name, buffer in module.named_buffers(recurse=False):
            if type(buffer) is Tensor and not buffer.is_sparse and buffer.numel() <= _LARGEST_STATE:
                self._restore.callback(_restore_buffer, module, name, buffer, buffer.detach().clone())
        # The flag is set directly: eval() raises on exported models, and users override it.
        if getattr(module, "training", False):
            module.training = False
            self._restore.callback(setattr, module, "training", True)
            if isinstance(module, _MODE_DEPENDENT) and not modules.own_class(module).__module__.startswith(
                "torch.ao"
            ):
                self.notes[f"The {self.role} was in training mode, and was measured in eval mode."] = None
        if modules.derives_from(module, "FakeQuantizeBase"):
            if getattr(module, "observer_enabled", [False])[0]:
                self.notes[f"The {self.role}'s observers were live, and were turned off to measure it."] = (
                    None
                )
            module.disable_observer()  # type: ignore[operator]


def _restore_buffer(module: nn.Module, name: str, buffer: Tensor, saved: Tensor) -> None:
    if not buffer.is_quantized and not torch.equal(buffer, saved):
        buffer.data = saved
    if getattr(module, name, None) is not buffer:
        setattr(module, name, buffer)
