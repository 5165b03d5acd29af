"""A model under measurement: called the same way every time, and left as it was found."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.errors import runs_the_model
from nsreport.graph.ops import Scope
from nsreport.inputs.batch import Batch
from nsreport.inputs.seeding import seed_all, seeded
from nsreport.runtimes.torch import modules
from nsreport.runtimes.torch.quantization import readers
from nsreport.runtimes.torch.state.copies import copied, held_by
from nsreport.runtimes.torch.state.keeper import State, modules_in, owners_of_state
from nsreport.runtimes.torch.state.snapshot import Snapshot
from nsreport.runtimes.torch.state.writes import DispatchWatch, FunctionWatch
from nsreport.runtimes.torch.tracing.compiled import compilation

_MODE_DEPENDENT = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


class TorchModel:
    """Use it as a context manager. The model is never copied: a copy would repack its weights."""

    def __init__(self, model: Callable[..., Any], role: str, seed: int = 0) -> None:
        self.model, self.role, self.seed = model, role, seed
        self.scopes: dict[nn.Module, Scope] = {}
        self.modules: dict[str, nn.Module] = {}
        self.tensor_names: dict[int, str] = {}
        self.input_dtype: torch.dtype | None = None
        self.notes: dict[str, None] = {}
        self.needs_grad = False  # it takes a gradient in its forward, and does not turn autograd on itself
        self.takes_fast_path = True  # False if nn.Transformer's fused path crashes on it
        self.first_values: dict[str, Tensor] | None = None  # a few from its first plain call
        self.state = State([])
        self._settled: set[nn.Module] = set()
        self._restore = ExitStack()

    def __enter__(self) -> "TorchModel":
        self._restore.enter_context(seeded(self.seed))
        self._restore.enter_context(compilation(is_on=False))  # or torch.compile would compile the tracer
        root = getattr(self.model, "__self__", self.model)
        owners = owners_of_state(self.model)
        if isinstance(root, nn.Module):
            self._name(root)
        else:
            for module in modules_in(owners):
                self._settle(module)
        self.state = State(owners)
        return self

    def __exit__(self, *error: object) -> None:
        with self._restore:
            self.state.close()

    @property
    def scripted(self) -> bool:
        return isinstance(self.model, torch.jit.ScriptModule)

    @property
    def has_fast_path(self) -> bool:
        """Whether a plain call may now take nn.Transformer's fused path."""
        is_on = torch.backends.mha.get_fastpath_enabled()
        return is_on and any(isinstance(module, nn.MultiheadAttention) for module in self._settled)

    @property
    def weight_dtype(self) -> torch.dtype:
        """The dtype of the first floating-point parameter."""
        parameters = (p for module in self.scopes for p in module.parameters(recurse=False))
        return next((p.dtype for p in parameters if p.is_floating_point()), torch.float32)

    def adopt(self, root: nn.Module) -> None:
        """Names and settles a module tree. A plain function's modules come here when it first calls them."""
        self._name(root)
        self.state.watch(root)

    def prepare(self, batch: Batch, *, as_constants: bool = False) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A copy of the batch, which the model may overwrite or grow. Seeds the pass that follows."""
        seed_all(self.seed)

        def copy(tensor: Tensor) -> Tensor:
            cast = self.input_dtype if tensor.is_floating_point() else None
            fresh = tensor.detach().to(cast or tensor.dtype, copy=True)
            return fresh.requires_grad_() if tensor.requires_grad and not as_constants else fresh

        args, kwargs = copied((tuple(batch.args), dict(batch.kwargs)), copy, self.state.watch)
        return args, kwargs

    def call(self, batch: Batch, *, keep_state: bool = False) -> Any:
        """A plain call, with no tracer. With `keep_state`, later calls go on from its state."""
        args, kwargs = self.prepare(batch)
        with self.in_state(keep=keep_state):
            with torch.set_grad_enabled(self.needs_grad), self._watching_writes():
                result = self.invoke(args, kwargs)
            return self.taken_out(result)

    def call_compiled(self, batch: Batch) -> Any:
        """With nothing watching, since that would be compiled too. Eager calls have found its state."""
        args, kwargs = self.prepare(batch)
        with self.in_state():
            with torch.set_grad_enabled(self.needs_grad), compilation(is_on=True):
                result = self.invoke(args, kwargs)
            return self.taken_out(result)

    @runs_the_model
    def invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.model(*args, **kwargs)

    @contextmanager
    def in_state(self, *, keep: bool = False) -> Iterator[None]:
        """For one call, the state that plain calls on the batches before this one leave."""
        with self.state.lent(keep=keep):
            yield
        if self.state.was_changed:
            note = (
                f"The {self.role} keeps state between calls, so each batch started from the state that the "
                "batches before it leave. Error that the state carries over counts as the local error and "
                "the share of the layer that reads it."
            )
            self.notes[note] = None

    def taken_out(self, result: Any, *, grad: bool = False) -> Any:
        """The result, safe from the rewinding of the state, and without its history unless `grad`."""
        parts = held_by(result)
        has_history = not grad and any(isinstance(part, Tensor) and part.requires_grad for part in parts)
        if not has_history and not any(map(self.state.is_rewound, parts)):
            return result

        def take(tensor: Tensor) -> Tensor:
            taken = tensor if grad else tensor.detach()
            return taken.clone() if self.state.is_rewound(tensor) else taken

        with torch.set_grad_enabled(grad):
            return copied(result, take, lambda _: None)

    def needs_cast(self, batch: Batch) -> bool:
        tensors = [part for part in held_by((batch.args, dict(batch.kwargs))) if isinstance(part, Tensor)]
        return any(tensor.is_floating_point() and tensor.dtype != self.weight_dtype for tensor in tensors)

    def _watching_writes(self) -> AbstractContextManager[Any]:
        is_hidden = self.has_fast_path or any(isinstance(k, torch.jit.ScriptModule) for k in self._settled)
        return (DispatchWatch if is_hidden else FunctionWatch)(self.state.before_write)

    def _name(self, root: nn.Module) -> None:
        prefix = f"{modules.class_name(root)}{len(self.scopes)}" if self.scopes else ""
        self._adopt(root, prefix, Scope(prefix, modules.class_name(root), modules.is_leaf(root)))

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
        if module in self._settled:
            return
        self._settled.add(module)
        readers.settle(module)
        # The flag is set directly: eval() raises on exported models, and users override it.
        if getattr(module, "training", False):
            module.training = False
            self._restore.callback(setattr, module, "training", True)
            if isinstance(module, _MODE_DEPENDENT) and not modules.own_class(module).__module__.startswith(
                "torch.ao"
            ):
                self.notes[f"The {self.role} was in training mode, and was measured in eval mode."] = None
        fake: Any = dict(module.named_children()).get("weight_fake_quant")
        if getattr(fake, "is_per_channel", False) and fake.scale.numel() == 1 and fake.observer_enabled[0]:
            # It cannot run before it has seen the weight, which takes no data.
            self._restore.callback(Snapshot([fake]).restore)
            fake(module.weight.detach())  # type: ignore[operator]
        if modules.derives_from(module, "FakeQuantizeBase"):
            if getattr(module, "observer_enabled", [False])[0]:
                self.notes[f"The {self.role}'s observers were live, and were turned off to measure it."] = (
                    None
                )
            self._restore.callback(Snapshot([module]).restore)
            module.disable_observer()  # type: ignore[operator]
