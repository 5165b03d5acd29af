"""One op as it runs, and what a pass does there. Every runtime that can be a reference hands these over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.errors import runs_the_model
from nsreport.graph.nests import tensors_in
from nsreport.graph.ops import Key, Scope
from nsreport.report.schema import Source

# Module path -> the kind of the one op that the module is taken as.
Opaque = Mapping[str, str]


@dataclass(slots=True)
class Call:
    key: Key
    kinds: tuple[str, ...]
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    scope: Scope
    visit: object = None
    source: Source | None = None
    module: nn.Module | None = None  # set if the call is a whole module

    def tensors(self) -> list[torch.Tensor]:
        """Those among the arguments, in the order that an operand's `position` counts."""
        return tensors_in((self.args, self.kwargs))


class Listener:
    """What a pass does at each op. Its own tensor work is not intercepted."""

    wants_sources = False

    @runs_the_model
    def execute(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def standing_for(self, tensor: Tensor) -> Tensor:
        """What `execute` gives an op in place of this tensor."""
        return tensor

    def before(self, call: Call) -> None:
        pass

    def after(self, call: Call, result: Any) -> Any:
        return result

    def inside(self, call: Call, result: Any) -> None:
        """An op within an opaque module."""

    def returned(self, result: Any) -> None:
        """The model's result, while its tensors are still those that the ops gave."""
