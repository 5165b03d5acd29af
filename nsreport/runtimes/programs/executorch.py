"""Runs a `.pte`. Its delegates cannot be watched."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import TreeSpec

from nsreport.errors import SpecError, first_line
from nsreport.graph.nests import map_tensors
from nsreport.inputs.parameters import Parameters
from nsreport.runtimes.programs.pte_signature import InputTensor, read_signature
from nsreport.runtimes.programs.runner import ProgramRunner, nested
from nsreport.runtimes.runtime import Exported, needing_extra
from nsreport.wording import listed

# By their ops' namespace, the kernels that ExecuTorch ships and registers only when these are imported.
_KERNELS = {
    b"quantized_decomposed::": "executorch.kernels.quantized",
    b"llama::": "executorch.extension.llm.custom_ops.custom_ops",
}


class ExecuTorchRunner(ProgramRunner):
    why_unwatched = (
        "An ExecuTorch program cannot be watched. "
        "For layers, give the PT2E model that it was lowered from as "
        "`--candidate`, and the program as `--shipped`."
    )

    def __init__(self, model: Exported, role: str, parameters: Parameters) -> None:
        super().__init__(model, role, parameters)
        is_file = isinstance(model.source, Path)
        self._name = f"`{model.source}`" if is_file else f"The {role}"
        advice = "Install the release of executorch that fits your torch."
        with needing_extra(f"{self._name} is an ExecuTorch program", "executorch", advice):
            from executorch.runtime import Runtime
        self._bytes: bytes = model.source.read_bytes() if is_file else model.source
        self._runtime = Runtime.get()
        for module in (module for namespace, module in _KERNELS.items() if namespace in self._bytes):
            with suppress(ImportError):  # loading the method then says that a kernel is missing
                import_module(module)
        methods = sorted(self._program().method_names)
        if "forward" not in methods and len(methods) != 1:
            raise SpecError(
                f"{self._name} has no method `forward`, only {listed(methods, 8)}. "
                "Give a function of a batch that executes the one to measure."
            )
        self._method = "forward" if "forward" in methods else methods[0]
        self._signature = read_signature(self._bytes, self._method)

    @property
    def call_spec(self) -> TreeSpec:
        return self._signature.call

    def load(self) -> Callable[[list[Any]], Any]:
        try:
            method = self._program().load_method(self._method)
        except RuntimeError as error:
            raise SpecError(
                f"{self._name} cannot be loaded ({first_line(error)}). It may need a backend, a kernel or a "
                "`.ptd` file that this ExecuTorch lacks; the runtime's log names it."
            ) from error

        def run(inputs: list[Any]) -> Any:
            given = [*map(_laid_out, inputs, self._signature.inputs), *inputs[len(self._signature.inputs) :]]
            # The next call writes over the outputs' memory.
            return nested(map_tensors(Tensor.clone, list(method.execute(given))), self._signature.result)

        return run

    def explain(self, inputs: Sequence[Any]) -> str:
        wanted = [each for each in self._signature.inputs if each]
        shapes = (f"{each.dtype} {'' if each.is_fixed else 'up to '}{list(each.sizes)}" for each in wanted)
        return (
            f"The program takes {', '.join(shapes)}. Give batches of that shape, with no short last batch, "
            "or export with `dynamic_shapes`."
        )

    def _program(self) -> Any:
        try:
            return self._runtime.load_program(self._bytes)
        except RuntimeError as error:
            raise SpecError(
                f"{self._name} is cut short, or is no ExecuTorch program ({first_line(error)}). "
                "Export it again."
            ) from error


def _laid_out(value: Any, wanted: InputTensor | None) -> Any:
    """A copy in the program's memory order: it reads any other order as its own, with no error."""
    if not isinstance(value, Tensor) or wanted is None or value.ndim != len(wanted.dim_order):
        return value
    order = wanted.dim_order
    packed = value.detach().permute(order).contiguous().clone()
    return packed.permute(sorted(range(len(order)), key=order.__getitem__))
