"""Runs a package that AOTInductor compiled. Its kernels cannot be watched."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, treespec_loads

from nsreport.errors import SpecError, first_line
from nsreport.inputs.parameters import Parameters
from nsreport.runtimes.programs.runner import ProgramRunner, nested, result_spec
from nsreport.runtimes.runtime import Exported


class AotInductorRunner(ProgramRunner):
    why_unwatched = (
        "A package that AOTInductor compiled cannot be watched. "
        "For layers, give the model that it was compiled from as "
        "`--candidate`, and the package as `--shipped`."
    )

    def __init__(self, model: Exported, role: str, parameters: Parameters) -> None:
        super().__init__(model, role, parameters)
        self._path = model.source
        self._call_spec: TreeSpec
        # Unchecked, a package reads a batch of another shape out of its bounds.
        os.environ.setdefault("AOTI_RUNTIME_CHECK_INPUTS", "1")

    @property
    def call_spec(self) -> TreeSpec:
        return self._call_spec

    def load(self) -> Callable[[list[Any]], Any]:
        try:
            from torch._inductor import aoti_load_package

            loader = aoti_load_package(os.fspath(self._path)).loader
        except (ImportError, RuntimeError) as error:
            raise SpecError(
                f"`{self._path}` cannot be loaded ({first_line(error)}). "
                f"Compile it for this kind of CPU, with torch {torch.__version__}."
            ) from error
        call, result = loader.get_call_spec()
        self._call_spec, spec = treespec_loads(call), result_spec(result)

        def run(inputs: list[Any]) -> Any:
            tensors = [each.detach().clone() for each in inputs if isinstance(each, Tensor)]
            try:
                return nested(loader.run([each.clone() for each in tensors]), spec)
            except RuntimeError:  # it checks the strides too, and most are compiled for contiguous inputs
                if all(each.is_contiguous() for each in tensors):
                    raise
                return nested(loader.run([each.contiguous() for each in tensors]), spec)

        return run

    def explain(self, inputs: Sequence[Any]) -> str:
        return (
            "A package takes only the shapes, dtypes and strides that it was compiled for. Give batches like "
            "its example, with no short last batch, or export with `dynamic_shapes`."
        )
