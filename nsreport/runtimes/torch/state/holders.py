"""Reads and writes what a Python object holds, whatever kind of object it is."""

import random
import sys
from collections import OrderedDict, UserDict, UserList, deque
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache, partial
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn.modules.lazy import LazyModuleMixin

from nsreport.runtimes.torch.quantization.readers import rewrites_caches

SCALARS = (bool, int, float, complex, str, bytes, type(None))
CONTAINERS = (dict, list, set, deque)
GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
_PLAIN = {dict, OrderedDict, set}
_OPEN = (*CONTAINERS, tuple, nn.Module, Tensor, SimpleNamespace, UserDict, UserList, partial)
# Their loggers, queues, threads and graphs are no part of a model's state.
_CLOSED_PACKAGES = (sys.stdlib_module_names | {"torch", "numpy"}) - {"__main__"}


def reachable(roots: Iterable[Any], seen: dict[int, Any], closed: tuple[type, ...] = ()) -> Iterator[Any]:
    """The roots and all that they hold, once each, without scalars. `seen` has those to pass over, by id."""
    pending = list(roots)
    while pending:
        value = pending.pop()
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) in _PLAIN and not value:  # most are a module's empty tables of hooks
            yield value
            continue
        if isinstance(value, fx.GraphModule):
            _ = value.code  # a lazy one compiles itself now, and not in a call that is then undone
        yield value
        if is_open(value) and not isinstance(value, closed):
            pending += _parts(value)


def is_open(value: object) -> bool:
    """Whether the object is looked into."""
    kind: type = type(value)
    return _is_open_class(kind)


@lru_cache(maxsize=1024)
def _is_open_class(kind: type) -> bool:
    if issubclass(kind, (type, Enum, LazyModuleMixin)):  # a lazy module's first call cannot be undone
        return False
    if rewrites_caches(kind):
        return False
    return issubclass(kind, _OPEN) or str(kind.__module__).partition(".")[0] not in _CLOSED_PACKAGES


def _parts(value: Any) -> list[Any]:
    parts = list(value.values() if isinstance(value, dict) else value) if _is_collection(value) else []
    if isinstance(attributes := getattr(value, "__dict__", None), dict):
        parts.append(attributes)
    if isinstance(value, partial):
        parts += [value.func, value.args, value.keywords]
    if isinstance(value, torch.jit.ScriptModule):
        parts += value.children()
    return [*parts, *hidden_attributes(value).values()]


def _is_collection(value: Any) -> bool:
    return isinstance(value, (*CONTAINERS, tuple))


def hidden_attributes(value: Any) -> dict[str, Any]:
    """Those that no `__dict__` holds: slots, and the attributes of a TorchScript module."""
    if isinstance(value, torch.jit.ScriptModule):
        compiled: Any = value._c
        declared = torch._C.ConcreteModuleType.from_jit_type(compiled._type()).get_attributes()  # type: ignore[attr-defined]
        names = [name for name, (kind, _) in declared.items() if "__torch__" not in str(kind)]
        return {name: compiled.getattr(name) for name in names if name != "training"}
    return {name: getattr(value, name) for name in _slots(value) if hasattr(value, name)}


def set_hidden_attributes(value: Any, attributes: dict[str, Any]) -> None:
    if isinstance(value, torch.jit.ScriptModule):
        for name, item in attributes.items():
            value._c.setattr(name, item)
        return
    for name in hidden_attributes(value).keys() - attributes.keys():
        object.__delattr__(value, name)
    for name, item in attributes.items():
        object.__setattr__(value, name, item)


def has_hidden_attributes(value: Any) -> bool:
    return isinstance(value, torch.jit.ScriptModule) or bool(_slots(value))


def _slots(value: object) -> tuple[str, ...]:
    kind: type = type(value)
    return _slots_of_class(kind)


@lru_cache(maxsize=1024)
def _slots_of_class(kind: type) -> tuple[str, ...]:
    declaring = [vars(cls) for cls in kind.__mro__ if "__slots__" in vars(cls) and cls is not partial]
    return tuple(
        name for members in declaring for name, m in members.items() if isinstance(m, MemberDescriptorType)
    )


def contents(container: Any) -> list[Any]:
    """A mapping's keys and then its values, or a collection's items."""
    return [*container.keys(), *container.values()] if isinstance(container, dict) else list(container)


def refill(container: Any, items: list[Any]) -> None:
    """Undoes any change since `contents` gave these items."""
    container.clear()
    if isinstance(container, dict):
        half = len(items) // 2
        for key, item in zip(items[:half], items[half:], strict=True):
            container[key] = item
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def is_same(left: Any, right: Any) -> bool:
    """The same object, or equal plain data. Two tensors are the same only if they are one."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if type(left) in (list, tuple, dict):
        return len(left) == len(right) and all(map(is_same, contents(left), contents(right)))
    return isinstance(left, (*SCALARS, torch.device)) and bool(left == right)
